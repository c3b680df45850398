import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def example(page, name):
    """The code block that follows the comment `<!-- name -->`."""
    text = (DOCS / page).read_text("utf-8")
    return re.search(rf"(?s)<!-- {name} -->\n```\w+\n(.*?)```", text)[1]
