"""What a user does on the page, and what it then shows."""

import math
import os
import re
import socket
import subprocess

import pytest
from chat_page import ANSWER, PHONE, REASONED, saying, serve
from playwright.sync_api import expect
from running import MODEL, PROGRAMS, Server, wait_until
from scripted import ASKED, END, write_model


def serve_endless(folder):
    """Its model is slow enough to be watched, and would take minutes to fill its context."""
    return serve(folder, {ASKED: ["on "], "on ": ["on "]}, "--speculate", "0", layers=200)


@pytest.fixture(scope="module")
def endless(tmp_path_factory):
    with serve_endless(tmp_path_factory.mktemp("endless")) as running:
        yield running


def contents(body):
    return [message["content"] for message in body["messages"]]


def test_a_reply_has_markdown_folded_reasoning_and_figures(visit, server):
    chat = visit(server.url, permissions=["clipboard-read", "clipboard-write"])
    chat.ask("Hello, *you* " * 8)
    expect(chat.questions).to_have_text(["Hello, *you* " * 8])
    expect(chat.answers.get_by_role("heading")).to_have_text("Title")
    expect(chat.answers.locator("strong")).to_have_text("bold")
    expect(chat.answers.get_by_role("listitem")).to_have_text(["one", "two"])
    expect(chat.page.get_by_text("Let me see.")).to_be_hidden()
    chat.replies.get_by_text("Reasoning").click()
    expect(chat.page.get_by_text("Let me see.")).to_be_visible()
    chat.answers.get_by_role("button", name="Copy").click()
    assert chat.page.evaluate("navigator.clipboard.readText()") == ANSWER[-1].removesuffix("\n```")

    before = [server.metric(f"{kind}_tokens_total") for kind in ("prompt", "cached")]
    chat.ask("Again")
    reply = {"role": "assistant", "content": "".join(ANSWER), "reasoning_content": "Let me see."}
    assert chat.sent[1]["messages"][1:] == [reply, {"role": "user", "content": "Again"}]
    prompt, cached = server.metric("prompt_tokens_total") - before[0], server.metric("cached_tokens_total") - before[1]
    assert 0 < cached < prompt
    figures = chat.replies.last.locator(".figures")
    expect(figures).to_contain_text(f"{len(REASONED) + 1} tokens")
    expect(figures).to_contain_text(f"{cached} of {prompt} prompt tokens cached ({100 * cached // prompt}%)")
    expect(chat.page.locator("#cache")).to_contain_text(f"KV cache: {server.metric('cache_used_bytes') / 1024:.3g} KiB")


def test_the_speed_leaves_out_the_wait_for_the_first_token(visit, server):
    chat = visit(server.url)
    # The clock reads 0 at the request, 4 s at the chunk with the role, and 125 ms more at each later chunk.
    measure = """async () => {
      const { newReply, receiveReply } = await import("./reply.js");
      const usage = { completion_tokens: 7 };
      const deltas = [{ role: "assistant" }, { content: "a" }, { content: "b" }];
      const chunks = deltas.map((delta) => ({ choices: [{ delta }] }));
      const events = [...chunks, { choices: [], usage }].map((chunk) => `data: ${JSON.stringify(chunk)}\\n\\n`);
      window.fetch = async () => new Response(`: waiting\\n\\n${events.join("")}data: [DONE]\\n\\n`);
      const times = [0, 4000, 4125, 4250, 4375];
      performance.now = () => times.shift();
      const reply = newReply();
      await receiveReply(reply, {}, null, () => {});
      return [reply.content, reply.firstTokenSeconds, reply.tokensPerSecond];
    }"""
    assert chat.page.evaluate(measure) == ["ab", 4.125, 6 / 0.25]


def test_editing_regenerating_and_clearing_can_each_be_undone(visit, server):
    chat = visit(server.url)
    chat.ask("First")
    chat.ask("Second")

    def edit(index, text):
        chat.button("Edit").nth(index).click()
        chat.page.get_by_label("Edit the message").fill(text)
        chat.page.keyboard.press("Enter")
        chat.wait()

    edit(1, "My *own* words")
    expect(chat.answers.first.locator("em")).to_have_text("own")
    chat.button("Regenerate").last.click()
    chat.wait()
    assert [contents(body) for body in chat.sent[2:]] == [["First", "My *own* words", "Second"]]
    edit(0, "Changed")
    assert contents(chat.sent[-1]) == ["Changed"]
    chat.button("New chat").click()
    expect(chat.page.get_by_role("article")).to_have_count(0)
    for questions in [["Changed"], *[["First", "Second"]] * 3]:
        chat.button("Undo").click()
        expect(chat.questions).to_have_text(questions, use_inner_text=True)
    expect(chat.answers.first).to_contain_text("Title")
    expect(chat.button("Undo")).to_be_hidden()


def test_settings_are_sent_only_if_given_and_a_reload_keeps_everything(visit, server):
    chat = visit(server.url)
    chat.ask("Hello")
    assert set(chat.sent[0]) == {"model", "messages", "stream", "stream_options", "logprobs", "top_logprobs"}
    numbers = {"Temperature": 0, "Top-p": 0.9, "Top-k": 7, "Min-p": 0.1, "Repetition penalty": 1.1}
    numbers |= {"Presence penalty": -0.5, "Token limit": 6, "Seed": 42}
    chat.set({"System message": "Be brief."} | {label: str(value) for label, value in numbers.items()})
    chat.button("Settings").click()
    chat.page.get_by_label("Reasoning effort").select_option("low")
    chat.page.get_by_label("Record probabilities").uncheck()
    chat.draft.fill("Unsent")
    shown = chat.page.locator("#messages").inner_text()

    chat.page.reload()
    expect(chat.page.locator("#messages")).to_have_text(shown, use_inner_text=True)
    chat.button("Send").click()
    expect(chat.replies.last).to_contain_text("reached its token limit")
    fields = ["temperature", "top_p", "top_k", "min_p", "repetition_penalty", "presence_penalty", "max_tokens", "seed"]
    assert [chat.sent[1][field] for field in fields] == list(numbers.values())
    assert (chat.sent[1]["reasoning_effort"], chat.sent[1]["logprobs"]) == ("low", False)
    assert contents(chat.sent[1]) == ["Be brief.", "Hello", "".join(ANSWER), "Unsent"]

    chat.set({"Temperature": "3"})
    chat.ask("Too hot")
    expect(chat.page.get_by_label("Temperature")).to_be_focused()
    assert len(chat.sent) == 2


def test_a_full_storage_keeps_the_text_if_it_can_and_otherwise_says_so(visit, server):
    chat = visit(server.url)
    fill = """(room) => {
      sessionStorage.setItem("room", "x".repeat(room));
      for (let size = 1 << 23; size >= 1; size /= 2) try { sessionStorage.setItem(size, "x".repeat(size)); } catch {}
      sessionStorage.removeItem("room");
    }"""
    chat.page.evaluate(fill, 900)
    chat.ask("Hello")
    chat.page.reload()
    expect(chat.answers).to_contain_text("Title")
    expect(chat.button("Probabilities")).to_be_hidden()
    chat.ask("More")
    expect(chat.error).to_contain_text("a reload would lose it")


def test_stopping_and_reloading_cancel_the_request_and_keep_what_came(visit, endless):
    chat = visit(endless.url)
    for count, stop in enumerate([chat.button("Stop").click, chat.page.reload], 1):
        cancelled = endless.metric("requests_cancelled_total")
        chat.begin("Go")
        expect(chat.replies.nth(count - 1).locator(".figures")).to_contain_text("tokens/s")
        stop()
        wait_until(lambda: endless.metric("requests_cancelled_total") == cancelled + 1)  # noqa: B023
        expect(chat.replies.locator(".note")).to_have_text(["Stopped."] * count)
        expect(chat.answers.last).to_contain_text("on on")


def test_a_double_click_does_not_press_the_button_that_its_first_click_brings(visit, endless):
    chat = visit(endless.url)
    chat.draft.fill("Go")
    chat.button("Send").dblclick()
    expect(chat.replies.locator(".figures")).to_contain_text("tokens/s")
    chat.draft.fill("Unsent")
    chat.button("Stop").dblclick()
    expect(chat.replies.locator(".note")).to_have_text(["Stopped."])
    chat.button("Edit").first.dblclick()
    expect(chat.page.get_by_label("Edit the message")).to_have_value("Go")
    expect(chat.draft).to_have_value("Unsent")
    assert len(chat.sent) == 1


def test_a_long_prompt_shows_its_progress_and_comes_back_if_it_is_stopped(visit, endless):
    chat = visit(endless.url)
    cancelled = endless.metric("requests_cancelled_total")
    text = "0123456789 " * 1400
    chat.begin(text)
    expect(chat.replies).to_contain_text(re.compile(r"Reading the prompt: [\d,]+ of 15,4\d\d tokens"))
    expect(chat.page.get_by_role("progressbar", name="Prompt")).to_be_visible()
    chat.page.keyboard.press("Escape")
    expect(chat.draft).to_have_value(text)
    wait_until(lambda: endless.metric("requests_cancelled_total") == cancelled + 1)


def test_a_full_context_loses_neither_a_new_message_nor_an_edit(visit, server):
    chat = visit(server.url)
    chat.ask("Hello")
    chat.ask("long " * 200)
    expect(chat.error).to_contain_text("maximum context length is 512 tokens")
    expect(chat.draft).to_have_value("long " * 200)
    expect(chat.questions).to_have_text(["Hello"])

    chat.button("Edit").first.click()
    chat.page.get_by_label("Edit the message").fill("longer " * 200)
    chat.button("Save and send").click()
    chat.wait()
    expect(chat.page.get_by_label("Edit the message")).to_have_value("longer " * 200)
    chat.button("Cancel").click()
    expect(chat.questions).to_have_text(["Hello"])
    expect(chat.answers).to_contain_text("Title")
    chat.ask("Short")
    expect(chat.error).to_be_hidden()


def test_a_server_that_dies_leaves_what_it_wrote(visit, tmp_path):
    with serve_endless(tmp_path) as dying:
        chat = visit(dying.url)
        chat.begin("Go")
        expect(chat.answers).to_contain_text("on on")
    expect(chat.error).to_have_text("The connection was lost before the reply ended.")
    expect(chat.replies.locator(".note")).to_have_text("Cut short by an error.")
    chat.ask("Anyone?")
    expect(chat.error).to_have_text("The server cannot be reached.")
    expect(chat.draft).to_have_value("Anyone?")


def test_models_load_when_they_are_chosen_and_one_that_cannot_chat_says_so(visit, tmp_path):
    write_model(tmp_path / "base", {}, files={"tokenizer_config.json": {}})
    write_model(tmp_path / "other", saying("From the other"))
    name = '<i>"a"  b\\</i>'
    flags = ["-m", str(tmp_path / "base"), "-m", str(tmp_path / "other"), "--alias", name]
    with serve(tmp_path / "first", saying("From the first"), *flags) as several:
        chat = visit(several.url)
        choice, cache = chat.page.get_by_label("Model"), chat.page.locator("#cache")
        expect(choice.locator("option")).to_have_text(["first", "base", name])
        expect(cache).to_have_text("Not loaded yet")
        choice.select_option("base")
        chat.ask("Hello")
        expect(chat.error).to_contain_text("no chat template")
        choice.select_option(name)
        chat.page.reload()
        expect(choice).to_have_value(name)
        chat.button("Send").click()
        expect(chat.answers).to_have_text(["From the other"])
        expect(chat.replies.get_by_role("heading")).to_have_text(name)
        expect(cache).to_contain_text("KV cache")
        choice.select_option("first")
        expect(cache).to_have_text("Not loaded yet")


def test_it_follows_a_server_that_is_restarted_with_another_model(visit, tmp_path):
    with serve(tmp_path / "old", saying("Old")) as old:
        chat = visit(old.url)
    with serve(tmp_path / "new", saying("New"), "--port", str(old.port)):
        chat.ask("Hello")
        expect(chat.replies.get_by_role("heading")).to_have_text("new")
        expect(chat.page.get_by_label("Model")).to_have_value("new")


def test_probabilities_by_keyboard_and_by_touch_with_a_character_split_in_two(visit, tmp_path):
    # "é" is the bytes C3 and A9, each a token. The script's tokens are one nat apart.
    script = {ASKED: ["Caf", "Tea", " Pub\n"], "Caf": ["\xc3", "e"], "\xc3": ["\xa9", "\xa8"], "\xa9": [" now"]}
    with serve(tmp_path, script, step=1.0) as choosy:
        chat = visit(choosy.url, **PHONE)
        chat.set({"Temperature": "0"})
        chat.ask("Where?")
    expect(chat.answers).to_have_text("Café now")
    chat.button("Probabilities").tap()
    tokens = chat.page.get_by_role("listbox", name="Tokens").get_by_role("option")
    expect(tokens).to_have_text(["Caf", "é", " now"])

    def shares(count):
        return [math.exp(-rank) / sum(math.exp(-other) for other in range(count)) for rank in range(count)]

    def expect_rows(table, names):
        rows = chat.page.get_by_role("table", name="Likeliest tokens").nth(table).get_by_role("row")
        for rank, (name, share) in enumerate(zip(names, shares(len(names)), strict=True)):
            shown, _, percent, mark = rows.nth(rank).locator("th, td").all_text_contents()
            assert (shown, mark) == (name, "" if rank else "chosen")
            assert float(percent.removesuffix("%")) == pytest.approx(100 * share, rel=0.005)  # it has three digits

    tokens.first.tap()
    expect_rows(0, ["Caf", "Tea", "␣Pub↵"])
    chat.page.keyboard.press("ArrowRight")
    expect(tokens.nth(1)).to_be_focused()
    expect(tokens.nth(1)).to_have_accessible_name(f"é, {100 * shares(2)[0] ** 2:.3g}%")
    expect_rows(0, [r"bytes:\xc3", "e"])
    expect_rows(1, [r"bytes:\xa9", r"bytes:\xa8"])


def test_no_text_of_a_model_or_a_user_is_markup(visit, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as elsewhere:
        url = f"http://127.0.0.1:{elsewhere.getsockname()[1]}"
        html = f'<img src="{url}/a" onerror="document.title=1"><script>document.title=2</script><style>*{{}}</style>'
        tokens = ["<think>", f"{html} ", "</think>", f"{html}\n\n", f"![b]({url}/b) [c](javascript:document.title=3)"]
        with serve(tmp_path, saying(*tokens, f'\n```"><b>\n{html}\n```')) as hostile:
            chat = visit(hostile.url)
            chat.ask(html + END)
            chat.replies.get_by_text("Reasoning").click()
            expect(chat.page.locator(".reasoning .markdown")).to_have_text(html)
            expect(chat.questions).to_have_text(html + END)
            expect(chat.answers.locator("p").first).to_have_text(html)
            chat.button("Probabilities").click()
            chat.page.get_by_role("option", name="onerror").first.click()
        expect(chat.page.locator("main :is(img, script, style, b, [onerror])")).to_have_count(0)
        links = chat.page.locator("main a").evaluate_all("links => links.map((link) => link.href)")
        assert set(links) == {f"{url}/a", f"{url}/b"}
        assert chat.page.title() == "chaku"
        elsewhere.setblocking(False)
        with pytest.raises(BlockingIOError):
            elsewhere.accept()


def test_the_real_model_shows_the_reply_and_the_probabilities_that_the_api_gives(visit):
    found = subprocess.run([PROGRAMS / "tokenize", "-m", MODEL, "-p", "Hello"], capture_output=True, text=True)
    if "does not exist" in found.stderr and "CHAKU_NO_SKIP" not in os.environ:
        pytest.skip("the small model has not been downloaded")
    with Server("--context", "256", "--threads", "1") as real:
        chat = visit(real.url)
        chat.set({"Seed": "1", "Token limit": "12"})
        chat.ask("What is the capital of France?")
        whole = {key: value for key, value in chat.sent[0].items() if not key.startswith("stream")}
        choice = real.call("/v1/chat/completions", whole)[1]["choices"][0]
    expect(chat.answers).to_have_text(choice["message"]["content"])
    expect(chat.replies).to_contain_text(re.compile(r"[\d.]+ tokens/s · first in [\d.]+ s"))
    chat.button("Probabilities").click()
    titles = chat.page.get_by_role("listbox").get_by_role("option").evaluate_all("all => all.map((one) => one.title)")
    expected = [100 * math.exp(score["logprob"]) for score in choice["logprobs"]["content"]]
    assert [float(title.strip("<>%")) for title in titles] == pytest.approx(expected, abs=0.1)
