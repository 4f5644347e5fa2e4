"""How the page is served, and which origins may use the API. tests/page has the page itself, in a browser."""

from pathlib import Path

import pytest
from running import Server

PAGE = Path(__file__).resolve().parents[2] / "examples/server/page"
TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


@pytest.fixture(scope="module")
def locked(agent_flags):
    with Server(*agent_flags, "--api-key", "sesame") as running:
        yield running


def test_each_file_is_served_whole_without_a_key_and_under_a_strict_policy(locked):
    assert f"open {locked.url}/\n" in locked.log()
    for file in PAGE.iterdir():
        with locked.send("/" + file.name.removesuffix("index.html")).getresponse() as response:
            assert response.read() == file.read_bytes()
        assert response.headers.get_content_type() == TYPES[file.suffix]
        assert response.headers["X-Content-Type-Options"] == "nosniff"
        policy = dict(rule.split(maxsplit=1) for rule in response.headers["Content-Security-Policy"].split(";"))
        assert policy.pop("require-trusted-types-for") == "'script'"
        assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
        assert set(policy.values()) == {"'self'", "'none'"}
    assert [locked.call(path)[0] for path in ("/main.js/", "/../main.cpp", "/v1")] == [404] * 3
    assert locked.call("/", {})[0] == 405


def test_a_rebound_name_gets_no_page(agent_server):
    assert agent_server.call("/", None, {"Host": "rebound.test"})[0] == 403


@pytest.mark.parametrize(
    ("origin", "host", "site", "without_key", "with_key"),
    [
        ("http://localhost:8080", "localhost:8080", None, 200, 200),
        ("http://[::1]:8080", "[::1]:8080", "same-origin", 200, 200),
        ("http://localhost:3000", "localhost:8080", None, 403, 403),
        ("http://localhost", "localhost:8080", None, 403, 403),
        ("http://localhost.other.test", "localhost", None, 403, 403),
        ("null", "localhost", "same-origin", 403, 403),
        ("http://box.test:8080", "box.test:8080", None, 403, 200),
        # Behind a proxy, which drops the port or sends its own Host.
        ("http://[::1]:8000", "[::1]", None, 200, 200),
        ("http://localhost:3000", "localhost", "same-site", 403, 403),
        ("https://box.test", "127.0.0.1:8080", "same-origin", 200, 200),
        ("https://other.test", "127.0.0.1:8080", "cross-site", 403, 403),
        ("http://rebound.test", "127.0.0.1:8080", "same-origin", 403, 200),
    ],
)
def test_only_the_servers_own_page_may_use_the_api(agent_server, locked, origin, host, site, without_key, with_key):
    headers = {"Origin": origin, "Host": host, "x-api-key": "sesame"} | ({"Sec-Fetch-Site": site} if site else {})
    statuses = [one.call("/tokenize", {"prompt": "a"}, headers)[0] for one in (agent_server, locked)]
    assert statuses == [without_key, with_key]
