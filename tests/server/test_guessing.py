"""serve guesses unless it is told not to, and its answers do not show it."""

import pytest
from running import Server
from scripted import write_model

ROUND = "abcdefgh"


def test_a_reply_that_repeats_itself_takes_fewer_steps_and_is_the_same(tmp_path):
    write_model(tmp_path, {last: [following] for last, following in zip(ROUND, ROUND[1:] + ROUND[0], strict=True)})
    body = {"prompt": 2 * ROUND, "max_tokens": 64, "logprobs": 1}
    choices, steps = [], []
    for flags in ([], ["--speculate", "0"]):
        with Server("-m", str(tmp_path), *flags) as server:
            if "(eigen," in server.log():
                pytest.skip("needs a tuned back end")
            choices.append(server.call("/v1/completions", body)[1]["choices"])
            steps.append(server.metric("steps_total"))
    assert choices[0] == choices[1]
    assert choices[0][0]["text"] == 8 * ROUND
    assert steps[0] < 32
    assert steps[1] == 64
