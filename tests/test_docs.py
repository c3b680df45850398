"""The manual holds together: its generated pages are current, and its links lead somewhere."""

import re

import pytest

from docs import generate
from freqai_ppo.report.glossary import GLOSSARY
from tests.docs import DOCS

ROOT = DOCS.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.glob("*.md"))]
SOURCE_FOLDERS = ("freqai_ppo", "freqaimodels", "strategies", "harness", "benchmarks")


def prose_of(page):
    """Return a page's text without its code blocks."""
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text("utf-8"))


def anchors_of(page):
    """Return the anchors that GitHub makes of a page's headings."""
    anchors = set()
    for heading in re.findall(r"(?m)^#+ (.*)", prose_of(page)):
        first = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        anchor = first
        repeats = 0
        while anchor in anchors:
            repeats += 1
            anchor = f"{first}-{repeats}"
        anchors.add(anchor)
    return anchors


def links_of(page):
    """Return the targets of a page's links and pictures, but for those on the web."""
    prose = prose_of(page)
    targets = re.findall(r"\]\(([^)\s]+)\)", prose) + re.findall(r'src="([^"]+)"', prose)
    return [target for target in targets if "://" not in target]


def leads_somewhere(target, start):
    """Return whether a link from the file `start` names a file, and a heading in it."""
    name, _, anchor = target.partition("#")
    path = start.parent / name if name else start
    return path.exists() and (not anchor or anchor in anchors_of(path))


def test_the_generated_pages_are_current():
    for name, text in generate.pages().items():
        assert (DOCS / name).read_text("utf-8") == text, "Run make docs."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    assert [link for link in links_of(page) if not leads_somewhere(link, page)] == []


def test_a_link_to_a_missing_file_or_heading_is_caught(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# Your `fit`, again\n# Method\n# Method\n```sh\n# comment\n```\n"
        "[a](#your-fit-again) [b](page.md#method-1) [c](#comment) [d](gone.md) [e](#method-2)"
    )
    broken = [link for link in links_of(page) if not leads_somewhere(link, page)]
    assert broken == ["#comment", "gone.md", "#method-2"]


def test_the_readme_lists_every_page():
    table = (ROOT / "README.md").read_text("utf-8").partition("## The manual")[2]
    assert set(re.findall(r"\(docs/(\w+\.md)\)", table)) == {
        path.name for path in DOCS.glob("*.md")
    }


def test_the_glossary_explains_the_reports_words_as_the_report_does():
    rows = re.findall(
        r"(?m)^\| \[?([^|\]]+)(?:\]\(\S+\))? \| (.*) \|$", prose_of(DOCS / "glossary.md")
    )
    meanings = {word: meaning.replace("`", "") for word, meaning in rows}
    for word, meaning in GLOSSARY.items():
        assert meanings[word].startswith(meaning.replace("`", "")), word


def test_every_page_that_the_source_names_exists():
    missing = [
        f"{path.relative_to(ROOT)}: {target}"
        for folder in SOURCE_FOLDERS
        for path in sorted((ROOT / folder).rglob("*"))
        if path.suffix in (".py", ".jinja")
        for target in re.findall(r"docs/\w+\.md(?:#[\w-]+)?", path.read_text("utf-8"))
        if not leads_somewhere(target, ROOT / "README.md")
    ]
    assert missing == []
