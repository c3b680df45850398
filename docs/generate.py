"""Write the reference pages that come from the code: commands.md and api.md.

`make docs` runs this file, and tests/test_docs.py fails when a page is out of date.
"""

import argparse
import ast
import inspect
import re
import textwrap
from functools import cached_property
from pathlib import Path
from typing import Any, get_type_hints

import freqai_ppo
from freqai_ppo import cli

DOCS = Path(__file__).parent
WIDTH = 100

# For each command and public name, the part of the manual that explains it
COMMAND_GUIDES = {
    "init": "tutorial.md#1-start-from-your-own-strategy",
    "demo": "../README.md#start",
    "switch": "switching.md#one-command",
    "doctor": "switching.md#checking-a-setup",
    "screen": "features.md#the-screen",
    "importance": "features.md#importance-over-a-whole-backtest",
    "offline": "backtests.md#backtesting-offline",
    "runs": "backtests.md#runs-and-their-names",
    "report": "backtests.md#the-summary",
    "compare": "backtests.md#comparing-two-runs",
    "placebo": "checking.md#is-it-luck-or-a-leak",
    "power": "checking.md#would-it-have-found-an-edge",
    "tune": "checking.md#tuning",
    "status": "bot.md#status",
    "replay": "rehearsing.md",
    "export": "bot.md#trading-the-agent-that-you-tested",
}
API_GUIDES = {
    "AgentStrategy": "switching.md#writing-a-strategy-for-this-model",
    "RuleStrategy": "switching.md#a-plain-strategy",
    "load_frames": "extending.md#frames-from-your-strategy",
    "walk_forward": "extending.md#notebooks",
    "Result": "extending.md#the-result",
    "load_agent": "extending.md#asking-a-stored-agent",
    "Agent": "extending.md#asking-a-stored-agent",
    "feature_importance": "extending.md#importance-of-any-policy",
    "PPOModel": "extending.md#a-model-of-your-own",
    "Step": "extending.md#a-vectorised-reward",
    "holding_cost": "extending.md#three-ready-made-rewards",
    "drawdown_penalty": "extending.md#three-ready-made-rewards",
    "differential_sharpe": "extending.md#three-ready-made-rewards",
    "MarketEnv": "extending.md#a-gymnasium-environment",
    "Training": "extending.md#hooks",
}
# Classes that users get from a function, and never import
RETURNED_BY = {"Result": "walk_forward", "Agent": "load_agent"}
# What is listed here is a promise to users. A class's other members may change.
PUBLIC_MEMBERS = {
    "AgentStrategy": "voters populate_indicators populate_entry_trend populate_exit_trend",
    "RuleStrategy": "",
    "Result": "summary positions paper_positions track_record importance screen agents page "
    "save_page",
    "Agent": "features record policy members judged action_table explain observations log_return",
    "PPOModel": "reward reward_columns MyRLEnv callbacks hooks fit",
    "Step": "log_return position turnover duration columns memory",
    "MarketEnv": "latest calculate_reward",
    "Training": "agent record training_frame validation_frame folder reused",
}

COMMANDS_INTRO = """\
# Commands

<!-- Generated from freqai_ppo/cli by `make docs`. -->

Look up what each `freqai-ppo` command takes. `freqai-ppo COMMAND --help` prints the same.
Backtests and bots are started by freqtrade itself, as in [the tutorial](tutorial.md)."""

API_INTRO = """\
# Python API

<!-- Generated from the signatures and docstrings by `make docs`. -->

Look up a function or a class. Import each from `freqai_ppo`, except `Result` and `Agent`, which
functions return to you. [Extending](extending.md) has examples. Names that this manual does not
show may change in any release."""


def pages() -> dict[str, str]:
    """Return the text of each generated page, by its file's name."""
    return {"commands.md": commands_page(), "api.md": api_page()}


def commands_page() -> str:
    """Return the reference of the `freqai-ppo` command, from its argparse parser."""
    # argparse has no public way to list what a parser holds.
    (commands,) = [action for action in cli.parser()._actions if action.nargs == argparse.PARSER]
    overview = [
        (f"[`{entry.dest}`](#{entry.dest})", _sentence(entry.help))
        for entry in commands._choices_actions
    ]
    sections = [_command_section(name, parser) for name, parser in commands.choices.items()]
    return _joined(COMMANDS_INTRO, _table(("Command", "Use it to"), overview), *sections) + "\n"


def _command_section(name: str, parser: argparse.ArgumentParser) -> str:
    arguments = [action for action in parser._actions if action.dest != "help"]
    positionals = [_spelling(action) for action in arguments if not action.option_strings]
    words = ["freqai-ppo", name]
    if len(positionals) < len(arguments) or parser.epilog:
        words.append("[options]")
    usage = " ".join([*words, *positionals])
    rows = [(f"`{_spelling(action)}`", _meaning(action)) for action in arguments]
    return _joined(
        f"## `{name}`",
        f"```text\n{usage}\n```",
        _wrapped(f"{_sentence(parser.description)} See [the guide]({COMMAND_GUIDES[name]})."),
        _table(("Argument", "Meaning"), rows),
        _wrapped(parser.epilog or ""),
    )


def _spelling(action: argparse.Action) -> str:
    """Return an argument as it is typed, such as `-c, --config CONFIG` or `[RUN]`."""
    value = str(action.metavar or action.dest.upper())
    if action.choices and not action.metavar:
        value = "{" + ",".join(action.choices) + "}"
    if action.nargs in ("+", "*", argparse.REMAINDER):
        value += " ..."
    if not action.option_strings:
        return f"[{value}]" if action.nargs in ("?", "*", argparse.REMAINDER) else value
    flags = ", ".join(action.option_strings)
    return flags if action.nargs == 0 else f"{flags} {value}"


def _meaning(action: argparse.Action) -> str:
    return _sentence((action.help or "") % vars(action))


def api_page() -> str:
    """Return the reference of the public functions and classes, from their source."""
    unlisted = set(freqai_ppo.__all__) - set(API_GUIDES)
    if unlisted:
        raise ValueError(f"Add {sorted(unlisted)} to API_GUIDES in docs/generate.py.")
    subjects = {name: _public(name) for name in API_GUIDES}
    overview = [
        (f"[`{name}`](#{name.lower()})", _first_paragraph(subject))
        for name, subject in subjects.items()
    ]
    sections = [_api_section(name, subject) for name, subject in subjects.items()]
    return _joined(API_INTRO, _table(("Name", "In short"), overview), *sections) + "\n"


def _public(name: str) -> Any:
    if name in RETURNED_BY:
        return get_type_hints(getattr(freqai_ppo, RETURNED_BY[name]))["return"]
    return getattr(freqai_ppo, name)


def _api_section(name: str, subject: Any) -> str:
    heading = f"## `{name}`"
    guide = f"See [the guide]({API_GUIDES[name]})."
    if not inspect.isclass(subject):
        return _joined(heading, _signature(subject), _docstring(subject), guide)

    attributes = []
    methods = []
    for member_name in PUBLIC_MEMBERS[name].split():
        member = inspect.getattr_static(subject, member_name, None)
        if inspect.isfunction(member):
            title = f"### `{name}.{member_name}`"
            methods.append(_joined(title, _signature(member), _docstring(member)))
        elif isinstance(member, property | cached_property):
            attributes.append((f"`{member_name}`", _first_paragraph(member)))
        else:
            attributes.append((f"`{member_name}`", _comment_on(subject, member_name)))
    table = _table(("Attribute", "Holds"), attributes)
    return _joined(heading, _docstring(subject), guide, table, *methods)


def _signature(function: Any) -> str:
    """Return a function's signature as a code block, with the annotations as they are written."""
    definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    given = definition.args
    nodes = [*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg]
    annotations = {node.arg: node.annotation for node in nodes if node}

    parts = []
    for name, parameter in inspect.signature(function).parameters.items():
        if name == "self":
            continue
        is_starred = any(part.startswith("*") for part in parts)
        if parameter.kind is parameter.KEYWORD_ONLY and not is_starred:
            parts.append("*")
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        part = f"{stars}{name}: {ast.unparse(annotations[name])}"
        if parameter.default is not parameter.empty:
            part += f" = {getattr(parameter.default, '__name__', None) or repr(parameter.default)}"
        parts.append(part)

    result = ast.unparse(definition.returns)
    line = f"{definition.name}({', '.join(parts)}) -> {result}"
    if len(line) > WIDTH:
        one_a_line = "".join(f"    {part},\n" for part in parts)
        line = f"{definition.name}(\n{one_a_line}) -> {result}"
    # Not "python": ruff formats such blocks, and a bare signature is no statement.
    return f"```text\n{line}\n```"


def _docstring(subject: Any) -> str:
    """Return a docstring as Markdown. Lines of the form `name: meaning` become a list."""
    argument = re.compile(r"^ *(\w+(?:, \w+)*): ", re.MULTILINE)
    paragraphs = []
    for paragraph in inspect.cleandoc(subject.__doc__ or "").split("\n\n"):
        paragraph = re.sub(r"^(Args|Attributes):\n", "", paragraph)
        if not argument.match(paragraph):
            paragraphs.append(_wrapped(paragraph))
            continue
        pieces = argument.split(paragraph)[1:]
        items = [
            _wrapped(f"- `{names}`: {meaning}", indent="  ")
            for names, meaning in zip(pieces[::2], pieces[1::2], strict=True)
        ]
        paragraphs.append("\n".join(items))
    return _joined(*paragraphs)


def _first_paragraph(subject: Any) -> str:
    return " ".join(inspect.cleandoc(subject.__doc__ or "").split("\n\n")[0].split())


def _comment_on(owner: type, attribute: str) -> str:
    """Return the comment beside an attribute's declaration, or else the one above it."""
    pattern = (
        r"^(?P<above>(?: +# .*\n)*)"
        rf" +(?:self\.)?{attribute}(?:: | = )[^#\n]*"
        r"(?:# (?P<beside>.*))?$"
    )
    declaration = re.search(pattern, _without_docstrings(inspect.getsource(owner)), re.MULTILINE)
    if not declaration:
        raise ValueError(f"{owner.__name__} has no {attribute}, which the manual promises.")
    beside = re.sub(r"(type: ignore|noqa)\S*", "", declaration["beside"] or "")
    return _sentence(beside.strip(" #") or declaration["above"].replace("#", ""))


def _without_docstrings(source: str) -> str:
    return re.sub(r'""".*?"""', "", source, flags=re.DOTALL)


def _sentence(text: str | None) -> str:
    """Return a help text or a comment on one line, with a capital and a full stop."""
    text = " ".join((text or "").split())
    if not text:
        return ""
    if not text.startswith("freqtrade"):  # which is always written so
        text = text[0].upper() + text[1:]
    return text.removesuffix(".") + "."


def _wrapped(text: str, indent: str = "") -> str:
    """Return a paragraph in lines of WIDTH, with each page that it names as a link."""
    text = re.sub(r"docs/(\w+\.md)(#[\w-]+)?", r"[\1](\1\2)", " ".join(text.split()))
    return textwrap.fill(
        _escaped(text),
        WIDTH,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _escaped(text: str) -> str:
    """Return text in which Markdown takes no `<identifier>` outside code for an HTML tag."""
    return re.sub(r"`[^`]*`|<", lambda match: "&lt;" if match[0] == "<" else match[0], text)


def _table(header: tuple[str, str], rows: list[tuple[str, str]]) -> str:
    if not rows:
        return ""
    lines = [
        "| " + " | ".join(_escaped(cell).replace("|", r"\|") for cell in row) + " |"
        for row in [header, *rows]
    ]
    lines.insert(1, "|---|---|")
    return "\n".join(lines)


def _joined(*blocks: str) -> str:
    return "\n\n".join(block for block in blocks if block)


if __name__ == "__main__":
    for file_name, page in pages().items():
        (DOCS / file_name).write_text(page, "utf-8")
