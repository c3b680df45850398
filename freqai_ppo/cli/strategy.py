"""The commands that get a strategy ready: `switch` and `doctor`."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from freqai_ppo.cli.example import EXAMPLE
from freqai_ppo.cli.output import print_result
from freqai_ppo.cli.places import overriding
from freqai_ppo.errors import UserError
from freqai_ppo.files import write_atomically
from freqai_ppo.freqai.tools.command_line import backtest_config, parsed, undated_config
from freqai_ppo.freqai.tools.diagnostic import Diagnostic, log_as_notes
from freqai_ppo.freqai.tools.doctor import examine
from freqai_ppo.freqai.tools.switch import (
    MODEL,
    SwitchPlan,
    lacks_model,
    load_strategy,
    plan_switch,
    suggested_timerange,
    unknown_to_agent,
)
from freqai_ppo.text import command_line, listed, printable

# By its key in JSON, the title of each part of what `switch` prints
_TITLES = {
    "wrote": "Wrote, and changed none of your files:",
    "replaced": "Replaced:",
    "exits": "Turned off, since the agent makes the exits. The stop-loss stays:",
    "unknown": "Kept. The agent does not learn these, and the summary says what they cost:",
    "lost": "NOT CARRIED OVER:",
    "commands": "Next:",
}
_LEVEL_WIDTH = 9  # the doctor's first column


def doctor(arguments: Namespace) -> int:
    """Print the outcome of each check once, and return the backtest's exit status."""
    output = sys.stdout  # the checks turn it off, to drop what the strategy prints
    printed = set()

    def say(diagnostic: Diagnostic) -> None:
        if diagnostic in printed:
            return
        printed.add(diagnostic)
        lines = (line.strip() for line in diagnostic.text.splitlines())
        text = ("\n" + " " * _LEVEL_WIDTH).join(lines)
        print(diagnostic.level.ljust(_LEVEL_WIDTH) + text, file=output, flush=True)

    return examine(backtest_config(arguments.freqtrade), say)


def switch(arguments: Namespace) -> None:
    """Write the files that run a strategy with our agent, and print what has changed."""
    flags = parsed(arguments.freqtrade)
    config = undated_config(arguments.freqtrade)
    with log_as_notes(lambda note: print(note.text, file=sys.stderr)):
        original = load_strategy(config)
        plan = plan_switch(original, config, flags)
        files = {path: text.encode() for path, text in plan.files.items()}
        if lacks_model(config, plan.overlay["freqaimodel"]):
            model_file = f"freqaimodels/{MODEL}.py"
            files[config["user_data_dir"] / model_file] = (EXAMPLE / model_file).read_bytes()
        config_flags = ["-c", _shown(plan.config), *_flag("--userdir", flags["user_data_dir"])]
        data_flags = _flag("--datadir", flags["datadir"])
        _write_all(files, force=arguments.force)

        # Loading the new files shows that they work, and what they keep.
        switched = load_strategy(undated_config([*config_flags, *data_flags, "-s", plan.name]))
        timerange, download_flags = suggested_timerange(switched)
        result = {
            "wrote": [_shown(path) for path in files],
            "replaced": plan.replaced,
            "exits": plan.exits,
            "unknown": unknown_to_agent(switched),
            "lost": [*plan.lost, *_obstacles(plan, Path(switched.__file__))],
            "commands": _next_commands(plan, config_flags, flags, timerange, download_flags),
        }
    sections = [_section(_TITLES[key], entries) for key, entries in result.items() if entries]
    print_result(
        arguments,
        lambda: "\n\n".join(sections),
        lambda: {"version": 1, "strategy": plan.name, **result},
    )


def _write_all(files: dict[Path, bytes], *, force: bool) -> None:
    """Write all these files, or none if one would replace something else without `force`."""
    existing = [path for path in files if path.exists() or path.is_symlink()]
    differing = [
        _shown(path) for path in existing if not path.is_file() or path.read_bytes() != files[path]
    ]
    if differing and not force:
        raise UserError(
            f"Nothing was written, since {listed(differing)} would be overwritten. "
            "Move that away, or pass --force."
        )
    for path, content in files.items():
        write_atomically(path, content)


def _obstacles(plan: SwitchPlan, loaded: Path) -> Iterator[str]:
    """Yield what keeps the new files from taking effect. `loaded` is the file freqtrade chose."""
    variables = overriding(plan.overlay)
    if variables:
        yield f"The environment overrides the new config. First unset {', '.join(variables)}."
    if loaded.resolve() not in {path.resolve() for path in plan.files}:
        yield f"freqtrade first finds another {plan.name}, in {loaded}. Rename that class."


def _next_commands(
    plan: SwitchPlan,
    config_flags: list[str],
    flags: dict[str, Any],
    timerange: str,
    download_flags: list[str],
) -> list[str]:
    """Return the command lines from a download to a dry run. The user's own timerange wins."""
    common = [*config_flags, *_flag("--datadir", flags["datadir"])]
    dated = [*common, "--timerange", flags["timerange"] or timerange]
    # The config's own database may hold another bot's trades.
    database = plan.config.with_name(f"{plan.name}.dryrun.sqlite")
    commands = [
        ["freqai-ppo", "doctor", *dated],
        ["freqtrade", "backtesting", *dated],
        ["freqtrade", "trade", *common, "--dry-run", "--db-url", f"sqlite:///{_shown(database)}"],
    ]
    if download_flags and not flags["timerange"]:
        commands.insert(0, ["freqtrade", "download-data", *common, *download_flags])
    return [command_line(words) for words in commands]


def _flag(name: str, value: object) -> list[str]:
    return [name, str(value)] if value else []


def _shown(path: Path) -> str:
    """Return a path from the working folder if it lies within, and else from the root."""
    path = path.absolute()
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _section(title: str, entries: list[str]) -> str:
    lines = (line for entry in entries for line in entry.split("\n"))
    return "\n".join([title, *(f"  {printable(line)}" for line in lines)])
