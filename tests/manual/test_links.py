"""Every link in the manual leads to a file, and to a heading that the file has."""

import re

import pytest

from tests.project.projects import CHECKOUT

PAGES = [CHECKOUT / "README.md", CHECKOUT / "benchmarks/README.md", *CHECKOUT.glob("docs/*.md")]


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(encoding="utf-8"), flags=re.M | re.S)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def leads_somewhere(page, name, anchor):
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: str(page.relative_to(CHECKOUT)))
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    assert [link for link in links if not leads_somewhere(page, *link)] == []


def test_the_code_points_to_headings_that_exist():
    files = [*CHECKOUT.glob("src/**/*.py"), *CHECKOUT.glob("conf/**/*.yaml")]
    text = "".join(file.read_text(encoding="utf-8") for file in files)
    links = set(re.findall(r"(docs/[\w-]+\.md)#?([\w-]*)", text))
    assert links
    assert [link for link in links if not leads_somewhere(CHECKOUT / "README.md", *link)] == []


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\]\(docs/([\w-]+\.md)", prose(CHECKOUT / "README.md")))
    assert linked == {page.name for page in CHECKOUT.glob("docs/*.md")}
