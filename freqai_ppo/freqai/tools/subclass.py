"""The source of a subclass that gives another model's strategy to our agent."""

import keyword
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from freqtrade.strategy import IStrategy

from freqai_ppo.errors import UserError
from freqai_ppo.files import relative
from freqai_ppo.freqai.market import strategy_exits
from freqai_ppo.freqai.strategy import AgentStrategy
from freqai_ppo.freqai.tools.old_model import OldModel
from freqai_ppo.freqai.users_code import (
    CALLBACKS,
    DECIDING,
    SIGNALS,
    TARGETS,
    TEMPLATES,
    Use,
    is_users,
    place_of_member,
)
from freqai_ppo.text import listed, wrapped

# Where a strategy does not set these, AgentStrategy's defaults would change them.
_KEPT_ATTRIBUTES = ("can_short", "startup_candle_count")
_NEEDED_FOR_EXITS = {"use_exit_signal": True, "exit_profit_only": False}
_MOST_LINES = 12  # of source, for one finding
_EXIT_CALLBACKS = ("custom_exit", "custom_sell")
# Callbacks that an attribute turns on
_ENABLED_BY = {"custom_stoploss": "use_custom_stoploss", "custom_roi": "use_custom_roi"}

_CHAINED_METHOD = """
    def {name}(self, dataframe, metadata):
        # Yours runs first, for the other columns that it makes.
        dataframe = super().{name}(dataframe, metadata)
        return AgentStrategy.{name}(self, dataframe, metadata)"""
_ZEROING_METHOD = """
    def populate_indicators(self, dataframe, metadata):
        # Your code reads these of the old model. They are zero, as before its first training.
        old = {names}
        return super().populate_indicators(dataframe.assign(**dict.fromkeys(old, 0.0)), metadata)"""


@dataclass
class Subclass:
    """What a subclass changes in the user's strategy, and what the user is told of that."""

    name: str
    orders: dict[str, Any]  # its `order_types`
    base: str = "AgentStrategy"  # our class that it derives from
    summary: str = "with the targets and signals of a PPO agent"  # for its docstring
    body: str = ""  # further source, of its class and after it
    overridden: list[str] = field(default_factory=list)  # methods that become AgentStrategy's
    chained: list[str] = field(default_factory=list)  # the user's runs first, then AgentStrategy's
    disabled: list[str] = field(default_factory=list)  # callbacks that read the old model
    zeroed: list[str] = field(default_factory=list)  # the old model's columns that are still read
    attributes: dict[str, Any] = field(default_factory=dict)  # that a config would override
    # The old exits that are turned off: settings with their new values, and callbacks
    exit_settings: dict[str, Any] = field(default_factory=dict)
    exit_callbacks: list[str] = field(default_factory=list)
    replaced: list[str] = field(default_factory=list)  # a line for each change
    lost: list[str] = field(default_factory=list)  # an entry for what cannot be carried over


def subclass_name(strategy: IStrategy) -> str:
    """Return the name of the subclass that is written for a strategy."""
    return f"{strategy.get_strategy_name()}PPO"


def subclass_of(strategy: IStrategy) -> Subclass:
    """Work out what a subclass must change, so that the agent makes this strategy's signals."""
    old = OldModel(strategy)
    subclass = Subclass(subclass_name(strategy), strategy.order_types)
    subclass.disabled = [name for name in DECIDING if old.uses(name)]
    _turn_off_exits(subclass, strategy)
    unused = [*subclass.disabled, *subclass.exit_callbacks]
    callbacks = [name for name in CALLBACKS if name not in unused]

    _replace_signals(subclass, strategy, old, callbacks)
    subclass.zeroed = old.needed_by(subclass.chained, callbacks)
    if subclass.zeroed:
        columns = listed(subclass.zeroed, 8)
        subclass.replaced.append(f"the old model's {columns}, which your code reads, by zeros")
    _report_callbacks(subclass, old)
    _replace_settings(subclass, strategy)
    _report_conditions(subclass, old)
    _report_features_among_targets(subclass, strategy, old)
    return subclass


def _turn_off_exits(subclass: Subclass, strategy: IStrategy) -> None:
    """Leave the exits to the agent, which has learnt to hold a trade until it chooses to leave."""
    exits = strategy_exits(strategy)
    if exits and exits.roi:
        subclass.exit_settings["minimal_roi"] = {}
    if exits and exits.trailing:
        subclass.exit_settings["trailing_stop"] = False
    turn_off_exit_callbacks(subclass, strategy)


def turn_off_exit_callbacks(subclass: Subclass, strategy: IStrategy) -> None:
    """Turn off `custom_roi` and `custom_exit`, unless they are off for reading the old model."""
    if strategy.use_custom_roi and "custom_roi" not in subclass.disabled:
        subclass.exit_settings["use_custom_roi"] = False
    subclass.exit_callbacks = [
        name
        for name in _EXIT_CALLBACKS
        if is_users(getattr(strategy, name, IStrategy)) and name not in subclass.disabled
    ]


def _replace_signals(
    subclass: Subclass, strategy: IStrategy, old: OldModel, callbacks: list[str]
) -> None:
    """Override the targets and signals, but chain a method that makes a column which is read."""
    needed_columns = _columns_read(old, *callbacks)
    # Exits come before entries, since a chained exit method may read what the entry method makes.
    for name in (TARGETS, *reversed(SIGNALS)):
        place = place_of_member(strategy, name)
        is_for_old_model = place if name == TARGETS else old.uses(name)
        if isinstance(strategy, AgentStrategy) and not is_for_old_model:
            continue  # its rules are on top of ours already
        if name != TARGETS and old.made_beside(name) & needed_columns:
            subclass.chained.insert(0, name)
            needed_columns |= _columns_read(old, name)
        else:
            subclass.overridden.append(name)
        if place:
            subclass.replaced.append(f"{name} ({place.file.name}:{place.line})")
    subclass.overridden.sort()
    subclass.replaced.sort()


def _columns_read(old: OldModel, *methods: str) -> set[str]:
    return {use.name for method in methods for use in old.reads(method)}


def _report_callbacks(subclass: Subclass, old: OldModel) -> None:
    """List each callback that reads the old model's columns or tags, with its lines of source."""
    for name in CALLBACKS:
        if name in subclass.exit_callbacks:
            continue
        uses = old.uses(name)
        if uses:
            fate = "so it is turned off" if name in subclass.disabled else "and now finds zeros"
            columns = listed(sorted({use.name for use in uses}))
            heading = f"{name} reads {columns}, from the old model, {fate}:"
        else:
            uses = old.tag_uses(name) if _replaces_entries(subclass) else []
            heading = f"{name} looks for a tag of the old signals. Entry tags are now the verdict:"
        if uses:
            subclass.lost.append(_with_places(heading, uses))
        if name in subclass.disabled and name in _ENABLED_BY:
            subclass.attributes[_ENABLED_BY[name]] = False


def _replace_settings(subclass: Subclass, strategy: IStrategy) -> None:
    """Let the agent's exits count, and use market orders."""
    for name, value in _NEEDED_FOR_EXITS.items():
        if getattr(strategy, name) != value:
            subclass.attributes[name] = value
            subclass.replaced.append(f"{name}, now {value}: the agent makes its own exits")
    use_market_orders(subclass, strategy)


def use_market_orders(subclass: Subclass, strategy: IStrategy) -> None:
    """Replace freqtrade's default order types, but none that the user has chosen."""
    config_sets_orders = "order_types" in vars(strategy)  # freqtrade puts them on the instance
    if not (config_sets_orders or _class_sets(strategy, "order_types")):
        subclass.orders = AgentStrategy.order_types
        subclass.replaced.append(
            "freqtrade's default limit orders, by market orders, as in training"
        )


def _report_conditions(subclass: Subclass, old: OldModel) -> None:
    """List the conditions of the old entries that would hold for any model."""
    uses = old.other_conditions() if _replaces_entries(subclass) else []
    if uses:
        columns = listed(sorted({use.name for use in uses}), 8)
        heading = (
            f"Your entry conditions on {columns}, which do not depend on the old model. To keep "
            "one, add it as a filter or a voter: see docs/switching.md."
        )
        subclass.lost.append(_with_places(heading, uses))


def _report_features_among_targets(subclass: Subclass, strategy: IStrategy, old: OldModel) -> None:
    """List the features that are lost because `set_freqai_targets` made them."""
    features = [name for name in old.made_among_targets if name.startswith("%")]
    if features:
        subclass.lost.append(
            f"{listed(features)}: made among the targets. Move that to "
            "feature_engineering_standard, unless it looks ahead:\n"
            f"  {place_of_member(strategy, TARGETS)}"
        )


def _replaces_entries(subclass: Subclass) -> bool:
    return SIGNALS[0] in (*subclass.overridden, *subclass.chained)


def _with_places(heading: str, uses: list[Use]) -> str:
    """Return a heading, and below it the first few lines of source of these uses."""
    places = list(dict.fromkeys(str(use.place) for use in uses))
    if len(places) > _MOST_LINES:
        places[_MOST_LINES:] = [f"and {len(places) - _MOST_LINES} more lines"]
    return "\n  ".join(["\n".join(wrapped(heading)), *places])


def source_of(subclass: Subclass, strategy: IStrategy, folder: Path) -> str:
    """Return the subclass's Python source, for a file in this folder."""
    parent = strategy.get_strategy_name()
    kept = {
        name: getattr(strategy, name)
        for name in _KEPT_ATTRIBUTES
        if not _class_sets(strategy, name)
    }
    attributes = [f"{name} = {value!r}" for name, value in (kept | subclass.attributes).items()]
    exits = [f"{name} = {off!r}" for name, off in subclass.exit_settings.items()]
    exits += [f"{name} = {subclass.base}.{name}" for name in subclass.exit_callbacks]
    lines = [
        *_imports(Path(strategy.__file__), parent, subclass.base, folder),
        f"\n\nclass {subclass.name}({parent}, {subclass.base}):",
        f'    """{parent}, {subclass.summary}."""',
        *_paragraph([f"{name} = AgentStrategy.{name}" for name in subclass.overridden]),
        *_paragraph(attributes),
        *_paragraph(
            [f"{name} = AgentStrategy.{name}" for name in subclass.disabled],
            "These read the old model's columns. Once one is mended, delete its line.",
        ),
        *_paragraph(exits, "The agent makes the exits. To get one of yours back, delete its line."),
    ]
    if subclass.zeroed:
        lines.append(_ZEROING_METHOD.format(names=subclass.zeroed))
    lines += [_CHAINED_METHOD.format(name=name) for name in subclass.chained]
    return "\n".join(lines) + "\n" + subclass.body


def _class_sets(strategy: IStrategy, name: str) -> bool:
    """Say whether the strategy's class, or a base that is not freqtrade's, sets an attribute."""
    bases = (base for base in type(strategy).__mro__ if base not in IStrategy.__mro__)
    return any(name in vars(base) for base in bases)


def _paragraph(lines: list[str], comment: str = "") -> list[str]:
    """Return lines of a class's body after a blank one, or nothing if there are none."""
    if not lines:
        return []
    if comment:
        lines = [f"# {comment}", *lines]
    return ["", *(f"    {line}" for line in lines)]


def _imports(file: Path, name: str, base: str, folder: Path) -> list[str]:
    """Return the lines by which a file in `folder` imports ours, and the class `name` of `file`."""
    module = file.stem
    ours = f"from freqai_ppo import {base}"
    if file.parent.resolve() == TEMPLATES.resolve():
        return [f"from freqtrade.templates.{module} import {name}", "", ours]
    if "." in module or _is_shadowed(file):
        raise UserError(
            f"Python cannot import {file.name} by that name, so no subclass can be written. "
            f"Rename it, as to {name}.py."
        )

    by_text = f"{name} = import_module({module!r}).{name}"
    # freqtrade lets a strategy import from its own folder, and from no other.
    if file.parent.resolve() != folder.resolve():
        return [
            "import sys",
            "from importlib import import_module",
            "from pathlib import Path",
            "",
            ours,
            "",
            f"sys.path.insert(0, str(Path(__file__).parent / {relative(file.parent, folder)!r}))",
            by_text,
        ]
    if module.isidentifier() and not keyword.iskeyword(module):
        return [f"from {module} import {name}", "", ours]
    return ["from importlib import import_module", "", ours, "", by_text]


def _is_shadowed(file: Path) -> bool:
    """Say whether importing this file's name would give another module, such as `random`."""
    if file.stem not in sys.modules:
        return False
    loaded = getattr(sys.modules[file.stem], "__file__", None) or ""  # a built-in has none
    return Path(loaded).resolve() != file.resolve()
