from urllib.parse import unquote, urlsplit

import pytest
from pages import PAGES, ROOT, anchors_of, links_of


def is_broken(page, link):
    url = urlsplit(link)
    if url.scheme:
        return False
    target = (ROOT / page).parent / unquote(url.path) if url.path else ROOT / page
    return not target.exists() or (url.fragment != "" and unquote(url.fragment) not in anchors_of(str(target)))


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_each_relative_link_leads_to_a_file_and_its_heading(page):
    assert [link for link in links_of(page) if is_broken(page, link)] == []


def test_the_readme_links_to_every_page():
    assert set(PAGES[1:]) - {urlsplit(link).path for link in links_of("README.md")} == set()
