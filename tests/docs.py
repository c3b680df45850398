"""The manual as the tests read it, so that they run its examples as they are printed."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def manual():
    """Return the text of every page."""
    return "\n".join(page.read_text("utf-8") for page in sorted(DOCS.glob("*.md")))


def example(name):
    """Return the code block that follows the comment `<!-- name -->`."""
    (code,) = re.findall(rf"(?s)<!-- {name} -->\n```\w+\n(.*?)```", manual())
    return code
