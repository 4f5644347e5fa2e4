"""Embedding models get the vectors that sentence-transformers gave the generator."""

import json

import numpy
import pytest
from running import PROGRAMS, Server


@pytest.mark.parametrize("name", ["prompt", "unpooled_prompt", "cut", "messages", "dense"])
def test_the_models_prompt_is_used_unless_the_request_names_another(name):
    folder = PROGRAMS.parent / "generated/embedders" / name
    answer = json.loads((folder / "answer.json").read_text())
    with Server("-m", str(folder), "--cache", "f32") as server:
        calls = [call for call in answer["calls"] if "prompt" not in call]
        assert calls
        for call in calls:
            fields = {"prompt_name": call.get("prompt_name"), "dimensions": call.get("truncate_dim")}
            status, result = server.call("/v1/embeddings", {"input": answer["texts"]} | fields)
            assert status == 200, result
            expected = numpy.array(call["vectors"])
            expected /= numpy.linalg.norm(expected, axis=1, keepdims=True)
            assert numpy.abs([item["embedding"] for item in result["data"]] - expected).max() < 1e-4
        status, result = server.call("/v1/embeddings", {"input": "a", "prompt_name": "nonesuch"})
        assert status == 400
        assert "nonesuch" in result["error"]["message"]
