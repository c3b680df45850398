"""`freqai-ppo switch`."""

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
from freqai_ppo.freqai.tools.diagnostic import log_as_notes
from freqai_ppo.freqai.tools.offline import parsed, undated_config
from freqai_ppo.freqai.tools.switch import (
    MODEL,
    Switch,
    dates_for,
    lacks_model,
    load_strategy,
    switch_of,
    unknown_to_agent,
)
from freqai_ppo.text import command_line, listed, printable

_TITLES = {
    "wrote": "Wrote, and changed none of your files:",
    "replaced": "Replaced:",
    "unknown": "Kept, but unknown to the agent, so trades will differ from its summary:",
    "lost": "NOT CARRIED OVER:",
    "commands": "Next:",
}


def switch(arguments: Namespace) -> None:
    flags, config = parsed(arguments.freqtrade), undated_config(arguments.freqtrade)
    with log_as_notes(lambda note: print(note.text, file=sys.stderr)):
        plan = switch_of(theirs := load_strategy(config), config, flags)
        files = {path: text.encode() for path, text in plan.files.items()}
        if lacks_model(config, plan.overlay["freqaimodel"]):
            model = f"freqaimodels/{MODEL}.py"
            files[config["user_data_dir"] / model] = (EXAMPLE / model).read_bytes()
        where = ["-c", _shown(plan.config), *_flag("--userdir", flags["user_data_dir"])]
        commands = _commands(plan, where, flags, *dates_for(theirs))
        _write(files, force=arguments.force)
        ours = load_strategy(undated_config([*where, "-s", plan.name]))
        result = {
            "wrote": list(map(_shown, files)),
            "replaced": plan.replaced,
            "unknown": unknown_to_agent(ours),
            "lost": [*plan.lost, *_shadowed(plan, Path(ours.__file__))],
            "commands": commands,
        }
    text = "\n\n".join(_section(_TITLES[key], own) for key, own in result.items() if own)
    print_result(arguments, lambda: text, lambda: {"version": 1, "strategy": plan.name, **result})


def _write(files: dict[Path, bytes], *, force: bool) -> None:
    there = (path for path in files if path.exists() or path.is_symlink())
    others = [path for path in there if not path.is_file() or path.read_bytes() != files[path]]
    if others and not force:
        raise UserError(
            f"Nothing was written, since {listed(list(map(_shown, others)))} would be overwritten. "
            "Move that away, or pass --force."
        )
    for path, content in files.items():
        write_atomically(path, content)


def _shadowed(plan: Switch, loaded: Path) -> Iterator[str]:
    """What would keep the new files from taking effect."""
    if names := overriding(plan.overlay):
        yield f"The environment overrides the new config. First unset {', '.join(names)}."
    if loaded.resolve() not in {path.resolve() for path in plan.files}:
        yield f"freqtrade first finds another {plan.name}, in {loaded}. Rename that class."


def _commands(
    plan: Switch, where: list[str], flags: dict[str, Any], dates: str, missing: list[str]
) -> list[str]:
    where = [*where, *_flag("--datadir", flags["datadir"])]
    dated = [*where, "--timerange", flags["timerange"] or dates]
    # The config's own database may hold another bot's trades.
    database = f"sqlite:///{_shown(plan.config.with_name(f'{plan.name}.dryrun.sqlite'))}"
    commands = [
        ["freqai-ppo", "doctor", *dated],
        ["freqtrade", "backtesting", *dated],
        ["freqtrade", "trade", *where, "--dry-run", "--db-url", database],
    ]
    if missing and not flags["timerange"]:
        commands.insert(0, ["freqtrade", "download-data", *where, *missing])
    return list(map(command_line, commands))


def _flag(name: str, value: object) -> list[str]:
    return [name, str(value)] if value else []


def _shown(path: Path) -> str:
    path = path.absolute()
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _section(title: str, entries: list[str]) -> str:
    lines = (line for entry in entries for line in entry.split("\n"))
    return "\n".join([title, *(f"  {printable(line)}" for line in lines)])
