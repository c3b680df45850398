"""The source of a subclass that gives another model's strategy to our agent."""

import keyword
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from freqtrade.strategy import IStrategy

from freqai_ppo.errors import UserError
from freqai_ppo.files import relative
from freqai_ppo.freqai.checks.old_labels import CALLBACKS, DECIDING, SIGNALS, TARGETS, OldLabels
from freqai_ppo.freqai.checks.source import TEMPLATES, code_of, place_of_member
from freqai_ppo.freqai.market import rules_of
from freqai_ppo.freqai.strategy import AgentStrategy
from freqai_ppo.text import listed

# Where a strategy is silent, AgentStrategy's defaults would else change these.
_AS_BEFORE = ("can_short", "startup_candle_count")
_FOR_EXITS = {"use_exit_signal": True, "exit_profit_only": False}
_OTHER_EXITS = {"minimal_roi": {}, "trailing_stop": False}
_SWITCHES = {"custom_stoploss": "use_custom_stoploss", "custom_roi": "use_custom_roi"}
_BESIDE = """
    def {name}(self, dataframe, metadata):
        # Yours runs first, for the other columns that it makes.
        dataframe = super().{name}(dataframe, metadata)
        return AgentStrategy.{name}(self, dataframe, metadata)"""
_ZEROS = """
    def populate_indicators(self, dataframe, metadata):
        # Your code reads these of the old model. They are zero, as before its first training.
        old = {names}
        return super().populate_indicators(dataframe.assign(**dict.fromkeys(old, 0.0)), metadata)"""


@dataclass
class Subclass:
    name: str
    orders: dict[str, Any]
    source: str = ""
    attributes: dict[str, Any] = field(default_factory=dict)  # that a config would override
    replaced: list[str] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)  # what cannot be carried over


def subclass_of(strategy: IStrategy, folder: Path) -> Subclass:
    """For a file in that folder."""
    theirs, old = strategy.get_strategy_name(), OldLabels(strategy)
    new = Subclass(f"{theirs}PPO", strategy.order_types)
    dropped = [name for name in DECIDING if old.uses(name)]
    running = ["populate_indicators", *(name for name in CALLBACKS if name not in dropped)]
    ours, methods = _signals(strategy, old, running, new)
    if zeros := old.read_by(*running, *methods):
        new.replaced.append(f"the old model's {listed(zeros, 8)}, which your code reads, by zeros")
    _callbacks(old, dropped, new)
    for name, value in _FOR_EXITS.items():
        if getattr(strategy, name) != value:
            new.attributes[name] = value
            new.replaced.append(f"{name}, now {value}: the agent makes its own exits")
    if not ("order_types" in vars(strategy) or _sets(strategy, "order_types")):  # nor the config
        new.orders = AgentStrategy.order_types
        new.replaced.append("freqtrade's default limit orders, by market orders, as in training")
    for code in code_of(strategy, TARGETS):
        if features := [name for name in code.writes() if name.startswith("%")]:
            new.lost.append(
                f"{listed(features)}: made among the targets. Move that to "
                f"feature_engineering_standard, unless it looks ahead:\n  {code.place(code.tree)}"
            )

    kept = {name: getattr(strategy, name) for name in _AS_BEFORE if not _sets(strategy, name)}
    lines = [
        *_imports(Path(strategy.__file__), theirs, folder),
        f"\n\nclass {new.name}({theirs}, AgentStrategy):",
        f'    """{theirs}, with the targets and signals of a PPO agent."""',
        *_paragraph("", [f"{name} = AgentStrategy.{name}" for name in ours]),
        *_paragraph("", [f"{name} = {value!r}" for name, value in (kept | new.attributes).items()]),
        *_paragraph(
            "These read the old model's columns. Once one is mended, delete its line.",
            [f"{name} = AgentStrategy.{name}" for name in dropped],
        ),
        *_paragraph(
            "The agent trains without these exits. Turn them off to trade as its summary says:",
            [
                f"# {name} = {off!r}"
                for name, off in _OTHER_EXITS.items()
                if _is_own(strategy, name)
            ],
        ),
        *([_ZEROS.format(names=zeros)] if zeros else []),
        *(_BESIDE.format(name=name) for name in methods),
    ]
    new.source = "\n".join(lines) + "\n"
    return new


def _signals(
    strategy: IStrategy, old: OldLabels, running: list[str], new: Subclass
) -> tuple[list[str], list[str]]:
    """The methods that become ours, and those of them that must still run first."""
    ours: list[str] = []
    beside: list[str] = []
    wanted = {use.name for code in code_of(strategy, *running[1:]) for use in code.reads()}
    for name in (TARGETS, *reversed(SIGNALS)):
        place = place_of_member(strategy, name)
        # An AgentStrategy's own rules are on top of ours already.
        if isinstance(strategy, AgentStrategy) and not (
            (name == TARGETS and place) or old.uses(name)
        ):
            continue
        if name != TARGETS and old.made_beside(name) & wanted:
            beside.insert(0, name)
            wanted |= {use.name for code in code_of(strategy, name) for use in code.reads()}
        else:
            ours.append(name)
        if place:
            new.replaced.append(f"{name} ({place.file.name}:{place.line})")
    new.replaced.sort()
    return sorted(ours), beside


def _callbacks(old: OldLabels, dropped: list[str], new: Subclass) -> None:
    for name in CALLBACKS:
        if uses := old.uses(name):
            fate = "so it is turned off" if name in dropped else "and now finds zeros"
            columns = listed(sorted({use.name for use in uses}))
            why = f"{name} reads {columns}, from the old model, {fate}:"
        elif uses := old.tag_uses(name):
            why = f"{name} looks for a tag of the old signals. Entry tags are now the verdict:"
        else:
            continue
        new.lost.append("\n  ".join([why, *dict.fromkeys(str(use.place) for use in uses)]))
        if name in dropped and name in _SWITCHES:
            new.attributes[_SWITCHES[name]] = False


def _sets(strategy: IStrategy, name: str) -> bool:
    own = (base for base in type(strategy).__mro__ if base not in IStrategy.__mro__)
    return any(name in vars(base) for base in own)


def _is_own(strategy: IStrategy, name: str) -> bool:
    """In use, and by no config or parameter file, which would win over the subclass."""
    tuned = {"roi", "trailing"} & set(strategy._ft_params_from_file)
    return name in rules_of(strategy) and not (tuned or name in strategy.config["original_config"])


def _paragraph(comment: str, lines: list[str]) -> list[str]:
    return (
        ["", *(f"    {line}" for line in [f"# {comment}"] * bool(comment) + lines)] if lines else []
    )


def _imports(file: Path, name: str, folder: Path) -> list[str]:
    """freqtrade lets a strategy import from its own folder."""
    module, ours = file.stem, "from freqai_ppo import AgentStrategy"
    if file.parent.resolve() == TEMPLATES.resolve():
        return [f"from freqtrade.templates.{module} import {name}", "", ours]
    loaded = getattr(sys.modules.get(module), "__file__", "")
    if "." in module or (module in sys.modules and Path(loaded or "").resolve() != file.resolve()):
        raise UserError(
            f"Python cannot import {file.name} by that name, so no subclass can be written. "
            f"Rename it, as to {name}.py."
        )
    plain = module.isidentifier() and not keyword.iskeyword(module)
    here = file.parent.resolve() == folder.resolve()
    path = f"sys.path.insert(0, str(Path(__file__).parent / {relative(file.parent, folder)!r}))"
    if plain and here:
        return [f"from {module} import {name}", "", ours]
    return [
        *(["import sys"] * (not here)),
        "from importlib import import_module",
        *(["from pathlib import Path"] * (not here)),
        *("", ours, ""),
        *([path] * (not here)),
        f"{name} = import_module({module!r}).{name}",
    ]
