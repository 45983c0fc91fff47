import html
import re

import pytest
from markdown_it import MarkdownIt

from nightbench.formats.markdown import escape

# GitHub looks for these in the rendered text.
LINKED = r"(?i)@\w|#\d|GH-\d|://|www\.|:\w+:"


@pytest.mark.parametrize(
    "text",
    [
        "Thanks @ann, @lab/team and ann@example.org",
        "Fixes #123, GH-123, gh-4 and owner/repo#1 at owner/repo@a1b2c3d",
        "See https://example.org/a_b or www.example.org :tada:",
        "&#64;ann <b>x</b> [a](b) ![c](d) `e` $f$ ~g~",
        *("- item", "+ item", "1. item", "2) item", "---", "# title", "> quote"),
    ],
)
def test_users_text_is_shown_as_it_is_and_links_nothing(text):
    (paragraph,) = re.fullmatch("<p>([^<]*)</p>\n", MarkdownIt().render(escape(text))).groups()
    assert not re.search(LINKED, html.unescape(paragraph))
    assert html.unescape(paragraph).replace("\u200b", "") == text


@pytest.mark.parametrize(
    "text", ["+12%", "-3.5%", "1.5 s", "12:30:45", "test.py::Suite::work", "-"]
)
def test_figures_and_names_get_no_hidden_character(text):
    assert escape(text).lstrip("\\") == text
