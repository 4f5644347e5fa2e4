"""/tokenize and /detokenize give what transformers does."""

import pytest
import transformers
from running import MODEL

TEXT = "Héllo 🦙,\n  <|im_end|> 007"


@pytest.fixture(scope="module")
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained(MODEL, local_files_only=True)


def test_a_prompt_becomes_its_ids_and_back(server, tokenizer):
    ids = tokenizer.encode(TEXT)
    assert server.call("/tokenize", {"model": "any", "prompt": TEXT}) == (
        200,
        {"count": len(ids), "max_model_len": 1024, "tokens": ids},
    )
    assert server.call("/detokenize", {"model": "any", "tokens": ids}) == (200, {"prompt": TEXT})
    assert server.call("/tokenize", {"prompt": "a b", "return_token_strs": True})[1]["token_strs"] == ["a", " b"]
    assert server.call("/tokenize", {"prompt": ""})[1]["tokens"] == []
    assert server.call("/tokenize", {"prompt": "word " * 2000})[1]["count"] > 1024


@pytest.mark.parametrize("opens", [True, False])
def test_messages_go_through_the_chat_template(server, tokenizer, opens):
    messages = [{"role": "user", "content": "Héllo"}]
    ids = tokenizer.apply_chat_template(messages, add_generation_prompt=opens, return_dict=False)
    assert server.call("/tokenize", {"messages": messages, "add_generation_prompt": opens})[1]["tokens"] == ids


def test_a_message_stays_text(server, tokenizer):
    tokens = server.call("/tokenize", {"messages": [{"role": "user", "content": TEXT}]})[1]["tokens"]
    assert tokens.count(tokenizer.eos_token_id) == 2  # after the system message and this one


@pytest.mark.parametrize(
    ("path", "body", "param"),
    [
        ("/tokenize", {}, "prompt"),
        ("/tokenize", {"prompt": "a", "messages": []}, "prompt"),
        ("/tokenize", {"prompt": [1]}, "prompt"),
        ("/detokenize", {"tokens": [49152]}, "tokens"),
        ("/detokenize", {"tokens": [-1]}, "tokens"),
        ("/detokenize", {"tokens": "a"}, "tokens"),
    ],
)
def test_bad_input_is_refused_by_name(server, path, body, param):
    status, answer = server.call(path, body)
    assert (status, answer["error"]["param"]) == (400, param)
