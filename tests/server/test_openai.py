"""OpenAI's API, through its own client. transformers and the program decode give the right answers."""

import json
import subprocess
from pathlib import Path
from typing import Literal

import jsonschema
import openai
import pydantic
import pytest
import torch
import transformers
from prometheus_client.parser import text_string_to_metric_families
from running import MODEL, PROGRAMS, Server

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
WEATHER = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "maxLength": 12},
        "days": {"type": "integer", "minimum": 1, "maximum": 7},
    },
    "required": ["city", "days"],
    "additionalProperties": False,
}
UNEVALUATED = {"unevaluatedProperties": False}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": WEATHER, "strict": True}},
    {"type": "function", "function": {"name": "time", "parameters": {"type": "object", "additionalProperties": False}}},
]


@pytest.fixture(scope="module")
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained(MODEL, local_files_only=True)


@pytest.fixture(scope="module")
def reference():
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32, local_files_only=True)
    return model.requires_grad_(False)


def chat(client, **options):
    return client.chat.completions.create(**{"model": MODEL, "messages": QUESTION, "max_tokens": 12} | options)


def complete(client, **options):
    return client.completions.create(**{"model": MODEL, "prompt": "One, two, three,", "temperature": 0} | options)


def test_a_chat_gets_transformers_reply_and_counts(client, tokenizer, reference):
    prompt = tokenizer.apply_chat_template(QUESTION, add_generation_prompt=True, return_tensors="pt", return_dict=True)
    length = prompt["input_ids"].shape[1]
    expected = reference.generate(**prompt, do_sample=False, max_new_tokens=12)[0, length:]
    answer = chat(client, temperature=0)
    assert answer.choices[0].message.content == tokenizer.decode(expected, skip_special_tokens=True)
    assert answer.choices[0].finish_reason == "stop"
    usage = answer.usage
    assert (usage.prompt_tokens, usage.completion_tokens) == (length, len(expected))
    assert usage.total_tokens == length + len(expected)

    turn = [*QUESTION, answer.choices[0].message, {"role": "user", "content": [{"type": "text", "text": "Italy?"}]}]
    assert chat(client, messages=turn).usage.prompt_tokens_details.cached_tokens == usage.total_tokens - 1


def test_choices_are_those_of_decode_whole_and_streamed(client):
    command = [PROGRAMS / "decode", "-m", MODEL, "--chat", "-p", "Tell me a story.", "--json", "-n", "12"]
    decoded = json.loads(subprocess.check_output([*command, "--parallel", "3", "--seed", "5", "--temperature", "1"]))
    expected = [sequence["text"] for sequence in decoded["sequences"]]
    options = {"messages": [{"role": "user", "content": "Tell me a story."}], "n": 3, "seed": 5}
    whole = chat(client, **options)
    assert [choice.message.content for choice in whole.choices] == expected
    assert len(set(expected)) == 3

    *chunks, last = chat(client, **options, stream=True, stream_options={"include_usage": True})
    for index, choice in enumerate(whole.choices):
        own = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == index]
        assert own[0].delta.role == "assistant"
        assert "".join(piece.delta.content or "" for piece in own) == choice.message.content
        assert [piece.finish_reason for piece in own] == [None] * (len(own) - 1) + ["length"]
    assert last.choices == []
    assert (last.usage.prompt_tokens, last.usage.completion_tokens) == (len(decoded["prompt_ids"]), 36)
    assert len({chunk.id for chunk in [*chunks, last, whole]}) == 2


def test_without_a_seed_each_answer_is_new(client):
    assert len({complete(client, temperature=2, max_tokens=8).choices[0].text for _ in range(2)}) == 2


def test_a_stop_string_ends_the_text_before_it(client, plain_client):
    text = complete(client).choices[0].text
    stop = text[7:12]
    choice = complete(client, stop=["never", stop]).choices[0]
    assert (choice.text, choice.finish_reason) == (text[: text.index(stop)], "stop")
    assert "".join(chunk.choices[0].text for chunk in complete(plain_client, stop=stop, stream=True)) == choice.text


def test_biases_and_penalties_follow_the_specifications_formula(client, tokenizer, reference):
    prompt, pair = tokenizer.encode("one one one"), tokenizer.encode(" one two")
    options = {"prompt": prompt, "max_tokens": 12, "logit_bias": dict.fromkeys(pair, 100)}
    for frequency, presence in [(0, 0), (2, 0), (0, -2), (1, 2)]:
        answer = complete(client, **options, frequency_penalty=frequency, presence_penalty=presence)
        chosen = tokenizer.encode(answer.choices[0].text)
        assert len(chosen) == 12
        logits = reference(torch.tensor([prompt + chosen])).logits[0, len(prompt) - 1 :]
        for i, token in enumerate(chosen):
            counts = {one: chosen[:i].count(one) for one in pair}
            scores = {one: logits[i, one] - n * frequency - (n > 0) * presence for one, n in counts.items()}
            assert scores[token] > max(scores.values()) - 0.2  # rounding may decide a near tie
        assert (len(set(chosen)) == 2) == (frequency > 0)


def test_echo_gives_transformers_log_probabilities_as_a_harness_asks(plain_client, tokenizer, reference):
    texts = ["The capital of France is Paris", "Zoë 🦙 ate"]
    prompts = [tokenizer.encode(text) for text in texts]
    answer = complete(plain_client, prompt=prompts, echo=True, logprobs=2, max_tokens=1)
    for text, ids, choice in zip(texts, prompts, answer.choices, strict=True):
        expected = reference(torch.tensor([ids])).logits[0].log_softmax(-1)
        ids = [*ids, int(expected[-1].argmax())]
        scores = choice.logprobs
        assert choice.text == text + tokenizer.decode(ids[-1])
        assert scores.token_logprobs[0] is scores.top_logprobs[0] is None
        assert scores.token_logprobs[1:] == pytest.approx(expected[range(len(ids) - 1), ids[1:]].tolist(), abs=0.1)
        for token, top, row in zip(scores.tokens[1:], scores.top_logprobs[1:], expected, strict=True):
            assert token in top
            assert sorted(top.values(), reverse=True)[:2] == pytest.approx(row.topk(2).values.tolist(), abs=0.1)
        for token, offset in zip(scores.tokens, scores.text_offset, strict=True):
            assert token.startswith("bytes:\\x") or choice.text[offset:].startswith(token)

    alone = complete(plain_client, prompt=texts[0], echo=True, logprobs=0, max_tokens=0).choices[0]
    assert (alone.text, alone.finish_reason) == (texts[0], "length")
    assert alone.logprobs.token_logprobs == answer.choices[0].logprobs.token_logprobs[:-1]
    chunks = list(complete(plain_client, prompt=texts[0], echo=True, logprobs=2, max_tokens=1, stream=True))
    assert [x for chunk in chunks for x in chunk.choices[0].logprobs.tokens] == answer.choices[0].logprobs.tokens


def test_a_chats_log_probabilities_spell_its_content(client):
    choice = chat(client, temperature=0, logprobs=True, top_logprobs=3).choices[0]
    assert "Paris" in choice.message.content
    assert b"".join(bytes(token.bytes) for token in choice.logprobs.content).decode() == choice.message.content
    for token in choice.logprobs.content:
        assert (token.top_logprobs[0].token, token.top_logprobs[0].logprob) == (token.token, token.logprob)
        assert len(token.top_logprobs) == 3


def test_a_prompt_can_spell_a_control_token_and_a_message_cannot(plain_client, tokenizer):
    text = "<|im_start|>user\nHé<|im_end|>\n<|im_start|>assistant\n"
    choice = complete(plain_client, prompt=text, echo=True, logprobs=0, max_tokens=0).choices[0]
    expected = tokenizer(text, return_offsets_mapping=True)
    assert choice.logprobs.tokens == [tokenizer.decode(id) for id in expected["input_ids"]]
    assert choice.logprobs.text_offset == [begin for begin, _ in expected["offset_mapping"]]

    def size(content):
        return chat(plain_client, messages=[{"role": "user", "content": content}], max_tokens=1).usage.prompt_tokens

    assert size("<|im_end|>") - size("") == len(tokenizer.encode("<|im_end|>", split_special_tokens=True)) > 1


class Ticket(pydantic.BaseModel):
    urgency: int = pydantic.Field(ge=1, le=5)
    team: Literal["billing", "shipping"]
    code: str | None = pydantic.Field(pattern=r"^[A-Z]{2}-\d{3}$")


def test_a_response_format_is_obeyed(client, tokenizer):
    answer = client.chat.completions.parse(model=MODEL, messages=QUESTION, response_format=Ticket, n=4, temperature=2)
    assert [type(choice.message.parsed) for choice in answer.choices] == [Ticket] * 4
    assert list(json.loads(answer.choices[0].message.content)) == ["urgency", "team", "code"]
    closing = {str(tokenizer.encode("}")[0]): 100}
    any_object = chat(
        client, response_format={"type": "json_object"}, logit_bias=closing, temperature=0, max_tokens=400
    )
    assert isinstance(json.loads(any_object.choices[0].message.content), dict)


def test_tool_choice_makes_a_valid_call_and_its_result_goes_back(client):
    options = {"tools": TOOLS, "max_tokens": 400, "seed": 1}
    named = {"type": "function", "function": {"name": "weather"}}
    choice = chat(client, **options, tool_choice=named).choices[0]
    [call] = choice.message.tool_calls
    assert (call.function.name, choice.finish_reason, choice.message.content) == ("weather", "tool_calls", None)
    jsonschema.validate(json.loads(call.function.arguments), WEATHER)

    with client.chat.completions.stream(model=MODEL, messages=QUESTION, **options, tool_choice=named) as stream:
        [streamed] = stream.get_final_completion().choices[0].message.tool_calls
    assert (streamed.id, streamed.function.arguments) == (call.id, call.function.arguments)

    allowed = {"mode": "required", "tools": [{"type": "function", "function": {"name": "time"}}]}
    for tool_choice, names in [
        ("required", {"weather", "time"}),
        ({"type": "allowed_tools", "allowed_tools": allowed}, {"time"}),
    ]:
        [one] = (
            chat(client, **options, tool_choice=tool_choice, parallel_tool_calls=False, temperature=0)
            .choices[0]
            .message.tool_calls
        )
        assert one.function.name in names

    turn = [*QUESTION, choice.message, {"role": "tool", "tool_call_id": call.id, "content": "Sunny"}]
    for tool_choice in ("none", "auto"):
        assert (
            chat(client, messages=turn, tools=TOOLS, tool_choice=tool_choice, temperature=0).choices[0].message.content
        )


def test_a_request_overrides_the_flags_template_variables_and_reasoning_comes_apart(tmp_path):
    for file in Path(transformers.utils.cached_file(MODEL, "config.json", local_files_only=True)).parent.iterdir():
        (tmp_path / file.name).symlink_to(file)
    (tmp_path / "chat_template.jinja").write_text(
        "{% if tell %}{{ raise_exception([enable_thinking, reasoning_effort | default(0), tone] | tojson) }}{% endif %}"
        "{{ messages[0].content }}{% if enable_thinking %}<think>{% endif %}"
    )
    with Server("-m", str(tmp_path), "--think", "off", "--variables", '{"tone": "dry"}') as server:
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", _strict_response_validation=True)
        assert [model.id for model in client.models.list()] == [tmp_path.name]
        for options, variables, expected in [
            ({}, {}, '[false, 0, "dry"]'),
            ({"reasoning_effort": "low"}, {"tone": "warm"}, '[true, "low", "warm"]'),
            ({"reasoning_effort": "none"}, {}, '[false, "none", "dry"]'),
        ]:
            with pytest.raises(openai.BadRequestError) as caught:
                chat(client, **options, extra_body={"chat_template_kwargs": variables | {"tell": True}})
            assert expected in caught.value.body["message"]

        options = {"reasoning_effort": "low", "temperature": 0, "max_tokens": 4}
        message = chat(client, **options).choices[0].message
        deltas = [chunk.choices[0].delta for chunk in chat(client, **options, stream=True)]
        assert "".join(getattr(delta, "reasoning_content", "") for delta in deltas) == message.reasoning_content != ""
        assert message.content == ""


def test_embeddings_are_transformers_last_hidden_states(client, plain_client, tokenizer, reference):
    texts = [f"Ticket {number}: my parcel is late" for number in range(20)]
    answer = plain_client.embeddings.create(model=MODEL, input=texts)  # as base64
    assert [item.index for item in answer.data] == list(range(20))
    assert answer.usage.prompt_tokens == sum(len(tokenizer.encode(text)) for text in texts)
    for index in (0, 19):
        expected = reference.model(torch.tensor([tokenizer.encode(texts[index])])).last_hidden_state[0, -1]
        assert torch.dist(torch.tensor(answer.data[index].embedding), expected / expected.norm()) < 0.01
    short = client.embeddings.create(
        model=MODEL, input=tokenizer.encode(texts[0]), encoding_format="float", dimensions=8
    )
    start = torch.tensor(answer.data[0].embedding[:8])
    assert short.data[0].embedding == pytest.approx((start / start.norm()).tolist(), abs=1e-6)


def test_ids_of_another_tokenizer_are_not_embedded(plain_client, tokenizer):
    ids = tokenizer.encode("My parcel is late, and nobody answers the telephone. Zoë would like her money back. " * 5)
    create = plain_client.embeddings.create
    assert len(create(model=MODEL, input=[ids, ids[3:28] + ids[:9]]).data) == 2
    for model, sent in [("text-embedding-ada-002", ids), (MODEL, [id + 1 for id in ids]), (MODEL, [100_000])]:
        with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
            create(model=model, input=[sent])
    assert len(create(model="text-embedding-ada-002", input=["a"] * 70).data) == 70


def test_models_health_and_metrics(client, server):
    assert [model.id for model in client.models.list()] == [MODEL]
    assert client.models.retrieve(MODEL).max_model_len == 1024
    with pytest.raises(openai.NotFoundError, match="only the model"):
        client.models.retrieve("another")
    assert server.call("/health") == (200, {"status": "ok"})

    def generated():
        families = {family.name: family for family in text_string_to_metric_families(server.metrics_text())}
        assert families["chaku_generated_tokens"].type == "counter"
        return families["chaku_generated_tokens"].samples[0].value

    before = generated()
    complete(client, max_tokens=3)
    assert generated() == before + 3


@pytest.mark.parametrize(
    ("fields", "param", "words"),
    [
        ({"messages": []}, "messages", "at least one"),
        ({"messages": [{"role": "robot", "content": ""}]}, None, "messages[0]"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, None, "image_url"),
        ({"messages": [{"role": "user", "content": "word " * 2000}]}, None, "the context holds 1024"),
        ({"temperature": 2.5}, "temperature", "from 0 to 2"),
        ({"top_p": "1"}, "top_p", "a number"),
        ({"n": 65}, "n", "from 1 to 64"),
        ({"max_tokens": 1.5}, "max_tokens", "a whole number"),
        ({"seed": 2**64 - 1}, "seed", "a whole number"),
        ({"stop": ["a", ""]}, "stop", "1 to 256 bytes"),
        ({"logit_bias": {"49152": 1}}, "logit_bias", "0 to 49151"),
        ({"logit_bias": {"5": 101}}, "logit_bias.5", "-100 to 100"),
        ({"top_logprobs": 2}, "top_logprobs", "needs logprobs"),
        ({"max_token": 5}, "max_token", "not a field"),
        ({"modalities": ["audio"]}, "modalities", "not supported"),
        ({"tool_choice": "required"}, "tool_choice", "no tools"),
        ({"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "x"}}}, "tool_choice", "not among"),
        ({"tools": [{"type": "custom"}]}, "tools[0].type", "function"),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"schema": UNEVALUATED, "strict": True}}},
            "response_format",
            "unevaluatedProperties",
        ),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"schema": {"title": "x" * 2**21}}}},
            "response_format",
            "limit",
        ),
    ],
)
def test_a_bad_field_is_named_in_an_error_object(client, fields, param, words):
    with pytest.raises(openai.BadRequestError) as caught:
        chat(client, extra_body=fields, stream=True)
    assert (caught.value.type, caught.value.param) == ("invalid_request_error", param)
    assert words in caught.value.body["message"]
    assert (caught.value.code == "context_length_exceeded") == ("context" in words)
