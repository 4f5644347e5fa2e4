"""Each client, with only the address and the model's name set, calls a tool and gets a structured answer."""

import json
import os

import agents
import instructor
import langchain.agents
import langchain_openai
import litellm
import openai
import pydantic
import pydantic_ai
import pytest
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from running import Server
from scripted import ASKED, TOLD, write_model

QUESTION = "What is the weather in Lima now?"


class Forecast(pydantic.BaseModel):
    city: str
    degrees: int


class Place(pydantic.BaseModel):
    city: str


EXPECTED = Forecast(city="Lima", degrees=19)


def call_of(name, arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """The base URL and the model's name. The script takes the first of its replies that a request allows."""
    flags = os.environ.get("CHAKU_CLIENTS_FLAGS", "").split()
    if not flags:
        answer = EXPECTED.model_dump()
        answers = [json.dumps(answer), call_of("Forecast", answer), call_of("final_result", answer)]
        model = tmp_path_factory.mktemp("scripted")
        write_model(model, {ASKED: [call_of("get_weather", {"city": "Lima"}), *answers], TOLD: answers})
        flags = ["-m", str(model)]
    with Server(*flags) as server:
        yield f"{server.url}/v1", server.call("/v1/models")[1]["data"][0]["id"]


@pytest.fixture
def get_weather():
    """The test fails unless this was called."""
    cities = []

    def get_weather(city: str) -> str:
        """The weather in a city."""
        cities.append(city)
        return "19 degrees"

    yield get_weather
    assert set(cities) == {"Lima"}


def after_the_call(message, get_weather):
    [call] = message.tool_calls
    result = {"role": "tool", "tool_call_id": call.id, "content": get_weather(**json.loads(call.function.arguments))}
    return [{"role": "user", "content": QUESTION}, message, result]


def test_openai(served, get_weather):
    url, model = served
    parse = openai.OpenAI(base_url=url).chat.completions.parse
    tools = [openai.pydantic_function_tool(Place, name="get_weather")]
    message = parse(model=model, messages=[{"role": "user", "content": QUESTION}], tools=tools).choices[0].message
    answer = parse(model=model, messages=after_the_call(message, get_weather), tools=tools, response_format=Forecast)
    assert answer.choices[0].message.parsed == EXPECTED


@pytest.mark.parametrize("name", [None, "gpt-5"])  # by the name, some clients choose more fields to send
def test_openai_agents(served, get_weather, name):
    url, model = served
    chat = agents.OpenAIChatCompletionsModel(name or model, openai.AsyncOpenAI(base_url=url))
    agent = agents.Agent("forecaster", model=chat, tools=[agents.function_tool(get_weather)], output_type=Forecast)
    assert agents.Runner.run_sync(agent, QUESTION).final_output == EXPECTED


@pytest.mark.parametrize("api", ["chat_completions", "responses"])  # the last is its default
def test_openai_agents_with_the_settings_of_its_default_model(served, get_weather, monkeypatch, api):
    monkeypatch.setenv("OPENAI_BASE_URL", served[0])
    agents.set_default_openai_api(api)
    agent = agents.Agent("forecaster", tools=[agents.function_tool(get_weather)], output_type=Forecast)
    assert agent.model_settings.verbosity is not None
    assert agents.Runner.run_sync(agent, QUESTION).final_output == EXPECTED


@pytest.mark.parametrize("streams", [False, True])
def test_pydantic_ai(served, get_weather, streams):
    url, model = served
    chat = OpenAIChatModel(model, provider=OpenAIProvider(base_url=url))
    agent = pydantic_ai.Agent(chat, tools=[get_weather], output_type=Forecast)
    assert (agent.run_stream_sync(QUESTION).get_output() if streams else agent.run_sync(QUESTION).output) == EXPECTED


def test_langchain(served, get_weather):
    url, model = served
    chat = langchain_openai.ChatOpenAI(base_url=url, model=model)
    agent = langchain.agents.create_agent(chat, [get_weather], response_format=Forecast)
    assert agent.invoke({"messages": [{"role": "user", "content": QUESTION}]})["structured_response"] == EXPECTED
    assert chat.with_structured_output(Forecast).invoke("It is 19 degrees in Lima.") == EXPECTED


def test_langchain_embeds_the_text_or_is_told_what_to_set(served):
    url, model = served
    text = "My parcel is late, and nobody answers the telephone. I would like to have my money back."
    expected = openai.OpenAI(base_url=url).embeddings.create(model=model, input=text).data[0].embedding
    assert (
        langchain_openai.OpenAIEmbeddings(base_url=url, check_embedding_ctx_length=False).embed_query(text) == expected
    )
    for name in ({}, {"model": model}):
        try:
            vector = langchain_openai.OpenAIEmbeddings(base_url=url, **name).embed_query(text)
        except openai.BadRequestError as error:
            assert "check_embedding_ctx_length=False" in str(error)
        else:  # Llama 3's vocabulary begins with OpenAI's
            assert vector == pytest.approx(expected, abs=1e-6)


def test_litellm(served, get_weather):
    url, model = served
    options = {"model": f"openai/{model}", "api_base": url}
    tools = [{"type": "function", "function": {"name": "get_weather", "parameters": Place.model_json_schema()}}]
    first = litellm.completion(**options, messages=[{"role": "user", "content": QUESTION}], tools=tools)
    messages = after_the_call(first.choices[0].message, get_weather)
    answer = litellm.completion(**options, messages=messages, tools=tools, response_format=Forecast)
    assert Forecast.model_validate_json(answer.choices[0].message.content) == EXPECTED
    with pytest.raises(litellm.ContextWindowExceededError):
        litellm.completion(**options, messages=[{"role": "user", "content": "word " * 200_000}])


def test_instructor(served):
    """It asks for its answer as the call of a tool, or as JSON."""
    url, model = served
    for mode in ({}, {"mode": instructor.Mode.JSON_SCHEMA}):
        client = instructor.from_openai(openai.OpenAI(base_url=url), **mode)
        messages = [{"role": "user", "content": "It is 19 degrees in Lima."}]
        answer = client.chat.completions.create(model=model, messages=messages, response_model=Forecast)
        assert answer.model_dump() == EXPECTED.model_dump()
