from collections.abc import Iterator

import openai
import pytest
from agent_model import write_agent_model
from running import Server


@pytest.fixture(scope="session")
def server() -> Iterator[Server]:
    with Server("--context", "1024") as running:
        yield running
        assert running.process.poll() is None, running.log()


@pytest.fixture(scope="session")
def client(server: Server) -> openai.OpenAI:
    """It checks each answer against the types of OpenAI's specification."""
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0, _strict_response_validation=True)


@pytest.fixture(scope="session")
def plain_client(server: Server) -> openai.OpenAI:
    """For what those types leave out: embeddings in base64, and nulls in a completion's chunks and echoed scores."""
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)


@pytest.fixture(scope="session")
def agent_flags(tmp_path_factory: pytest.TempPathFactory) -> list[str]:
    return write_agent_model(tmp_path_factory.mktemp("agent"))


@pytest.fixture(scope="session")
def agent_server(agent_flags: list[str]) -> Iterator[Server]:
    with Server(*agent_flags) as running:
        yield running
        assert running.process.poll() is None, running.log()
