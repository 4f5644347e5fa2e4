"""The page by keyboard, with an input method, on a phone, and as axe-core judges it."""

import pytest
from axe_playwright_python.sync_playwright import Axe
from chat_page import PHONE, saying, serve
from playwright.sync_api import expect


def test_a_chat_needs_no_mouse(visit, server):
    chat = visit(server.url)
    keyboard = chat.page.keyboard
    expect(chat.draft).to_be_focused()
    for key in ["a", "Shift+Enter", "b", "Enter"]:
        keyboard.press(key)
    expect(chat.page.get_by_role("status")).to_contain_text("Title")
    assert chat.sent[0]["messages"] == [{"role": "user", "content": "a\nb"}]

    for name in ["Probabilities", "Regenerate", "Edit"]:
        keyboard.press("Shift+Tab")
        expect(chat.button(name).last).to_be_focused()
    keyboard.press("Enter")
    expect(chat.page.get_by_label("Edit the message")).to_be_focused()
    keyboard.press("Escape")
    expect(chat.button("Edit").last).to_be_focused()
    keyboard.press("Tab")
    keyboard.press("Enter")
    chat.wait()
    assert len(chat.sent) == 2
    expect(chat.draft).to_be_focused()  # as the button that had the focus is gone


def test_the_enter_that_ends_a_composition_sends_nothing(visit, server):
    chat = visit(server.url)
    devtools = chat.page.context.new_cdp_session(chat.page)
    devtools.send("Input.imeSetComposition", {"text": "にほん", "selectionStart": 3, "selectionEnd": 3})
    devtools.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter", "windowsVirtualKeyCode": 13})
    devtools.send("Input.insertText", {"text": "日本"})
    # Safari's order: the composition has ended already.
    devtools.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter", "windowsVirtualKeyCode": 229})
    expect(chat.draft).to_have_value("日本")
    chat.page.keyboard.press("Enter")
    expect(chat.answers).to_contain_text("Title")
    assert [body["messages"][0]["content"] for body in chat.sent] == ["日本"]


def test_a_phone_shows_the_whole_name_of_the_model_beside_the_figure_of_the_cache(visit, tmp_path):
    names = ["HuggingFaceTB/SmolLM2-135M-Instruct", "one/same", "two/same"]
    others = [flag for name in names[1:] for flag in ("-m", str(tmp_path), "--alias", name)]
    with serve(tmp_path, saying("Hello"), "--alias", names[0], *others) as several:
        chat = visit(several.url, **PHONE)
        chat.ask("Hello")
        expect(chat.page.locator("#cache")).to_contain_text("KV cache")
        choice = chat.page.get_by_label("Model")
        expect(choice.locator("option")).to_have_text(["SmolLM2-135M-Instruct", *names[1:]])
        assert chat.sent[0]["model"] == names[0]
        shown = choice.bounding_box()["width"]
        choice.evaluate("list => { list.style.minWidth = 'max-content'; }")
        assert shown == choice.bounding_box()["width"]


@pytest.mark.parametrize(("scheme", "device"), [("light", {}), ("dark", PHONE)])
def test_axe_finds_nothing_and_nothing_scrolls_sideways(visit, server, scheme, device):
    chat = visit(server.url, color_scheme=scheme, **device)
    chat.ask("W" * 60)
    chat.ask("Again")
    chat.ask("long " * 200)
    chat.draft.fill("")
    chat.button("Probabilities").last.click()
    chat.page.get_by_role("listbox").get_by_role("option").first.click()
    chat.replies.first.get_by_text("Reasoning").click()
    chat.button("Edit").nth(2).click()
    chat.button("Settings").click()
    chat.page.set_viewport_size({"width": chat.page.viewport_size["width"], "height": 2400})  # so all is in view

    results = Axe().run(chat.page, options={"preload": False})
    assert results.violations_count == 0, results.generate_report()
    assert "color-contrast" in [rule["id"] for rule in results.response["passes"]]
    assert chat.page.locator("html, #scroller").evaluate_all("all => all.every((e) => e.scrollWidth <= e.clientWidth)")
    red = chat.page.evaluate("Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0])")
    assert (red > 128) == (scheme == "light")
