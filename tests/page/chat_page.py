"""The page in a real browser, and the servers behind it. `run` loads this as a plugin of pytest."""

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
from playwright.sync_api import Browser, Locator, Page, Playwright, expect, sync_playwright
from running import PATIENCE, Server
from scripted import ASKED, write_model

PHONE = {"viewport": {"width": 360, "height": 700}, "is_mobile": True, "has_touch": True}
ANSWER = ["# Title\n\n", "Some **bold", "** text:\n\n", "- one\n- two\n\n", "```py\n", f"print({'1 + ' * 40}1)\n```"]
REASONED = ["<think>", "Let me ", "see.", "</think>", *ANSWER]

expect.set_options(timeout=1000 * PATIENCE)


def saying(*tokens: str) -> dict[str, list[str]]:
    """The script of a model whose every reply is these tokens."""
    return {last: [token] for last, token in zip([ASKED, *tokens], tokens, strict=False)}


def serve(folder: Path, script: dict[str, list[str]], *flags: str, **options: Any) -> Server:
    write_model(folder, script, **options)
    return Server("-m", str(folder), "--threads", "1", *flags)


def launch(playwright: Playwright) -> Browser:
    """Names under .test lead to this machine, where the browser treats them as remote. No other name leads anywhere."""
    rules = "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    path = shutil.which("chromium-headless-shell")
    return playwright.chromium.launch(executable_path=path, args=[rules, "--no-proxy-server", "--disable-gpu"])


class ChatPage:
    """Finds the controls by their roles and labels, as a user does."""

    def __init__(self, page: Page) -> None:
        self.page = page
        self.draft = page.get_by_role("textbox", name="Message", exact=True)
        self.error = page.get_by_role("alert")
        self.questions = page.locator(".user .body")
        self.replies = page.locator(".assistant")
        self.answers = page.locator(".assistant .body > .markdown")
        self.sent: list[dict[str, Any]] = []  # the bodies of its POSTs
        self.faults: list[str] = []  # uncaught errors, and what the content security policy has blocked
        page.on("request", lambda request: self.sent.extend([request.post_data_json] if request.post_data else []))
        page.on("pageerror", lambda error: self.faults.append(str(error)))
        page.on(
            "console", lambda said: self.faults.extend([] if "Failed to load resource" in said.text else [said.text])
        )

    def button(self, name: str) -> Locator:
        return self.page.get_by_role("button", name=name, exact=True)

    def begin(self, text: str) -> None:
        self.draft.fill(text)
        self.button("Send").click()

    def wait(self) -> None:
        expect(self.button("Send")).to_be_visible()

    def ask(self, text: str) -> None:
        self.begin(text)
        self.wait()

    def set(self, settings: dict[str, str]) -> None:
        self.button("Settings").click()
        for label, value in settings.items():
            self.page.get_by_label(label, exact=True).fill(value)
        self.button("Settings").click()


@pytest.fixture(scope="session")
def browser() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield launch(playwright)


@pytest.fixture
def visit(browser: Browser) -> Iterator[Callable[..., ChatPage]]:
    """Opens an address in a new profile. The test fails if that page has had a fault."""
    opened: list[ChatPage] = []

    def open_page(url: str, **options: Any) -> ChatPage:
        page = browser.new_page(**options)
        page.set_default_timeout(1000 * PATIENCE)
        opened.append(ChatPage(page))
        page.goto(url)
        expect(page.locator("#cache:visible, #key-form:visible, #error:visible").first).to_be_visible()
        return opened[-1]

    yield open_page
    for chat in opened:
        chat.page.close()
    assert [fault for chat in opened for fault in chat.faults] == []


@pytest.fixture(scope="session")
def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    """Its model reasons, and then answers in Markdown."""
    with serve(tmp_path_factory.mktemp("reasoner"), saying(*REASONED), context=512) as running:
        yield running
