"""The user's own reward, environment and hooks: finding them, and checking them early."""

import ast
import importlib
import inspect
import runpy
import traceback
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from freqai_ppo.errors import UserError
from freqai_ppo.files import user_file
from freqai_ppo.hashing import digest
from freqai_ppo.market.candles import Inputs, Market
from freqai_ppo.market.env import MarketEnv
from freqai_ppo.market.prices import Costs, Prices
from freqai_ppo.market.reward_spec import RewardSpec
from freqai_ppo.walkforward.hooks import Hook
from freqai_ppo.workers.sharing import dumps

# These mark the lines of an environment that were written for the stock learner's actions.
_STOCK_WORDS = ("Actions.", "Positions.", "ActionRLEnv")
_DIGITS = 8  # of the largest sampled reward, that count in a fingerprint


def reward_of(model: type[Any]) -> RewardSpec:
    """Return a model's reward or environment, once it is known to run, with its digest."""
    function = model.reward
    env = model.MyRLEnv
    if not (inspect.isclass(env) and issubclass(env, MarketEnv)):
        raise UserError(
            f"{model.__name__}.MyRLEnv is written for the stock learner, whose actions mean other "
            "things here. Make it a subclass of freqai_ppo.MarketEnv, and compute the reward from "
            f"self.latest: see docs/extending.md.{_stock_lines(_file_of(env))}"
        )
    if function is not None and env is not MarketEnv:
        raise UserError(f"{model.__name__} has both a reward and a MyRLEnv. Delete one.")
    if isinstance(model.reward_columns, str):
        raise UserError(f'reward_columns must be a list: ["{model.reward_columns}"].')
    reward = RewardSpec(function, env, tuple(model.reward_columns))
    if not reward.is_own:
        return RewardSpec()
    # The text shows any edit to the file. The rewards show edits to what it imports.
    return replace(reward, source=digest(source_of(function or env), _rounded(_sampled(reward))))


def source_of(code: Callable[..., Any]) -> str:
    """Return the file that defines a function or class, without its comments and layout."""
    file = _file_of(code)
    return syntax_of(ast.parse(file.read_bytes())) if file else ""


def syntax_of(node: object) -> str:
    """Write out a syntax tree in the same way on every Python.

    `ast.dump` and `ast.unparse` both differ between versions. A new version adds fields, which are
    empty in code that an older one reads, and may cut an f-string's text into other pieces.
    """
    match node:
        case ast.JoinedStr():
            return f"f({''.join(map(_piece_of, node.values))})"
        case ast.AST():
            fields = [
                f"{name}={syntax_of(value)}"
                for name, value in sorted(ast.iter_fields(node))
                if value is not None and value != []
            ]
            return f"{type(node).__name__}({', '.join(fields)})"
        case list():
            return f"[{', '.join(map(syntax_of, node))}]"
    return ascii(node)


def _piece_of(node: ast.expr) -> str:
    """Write out a piece of an f-string, so that neighbouring pieces of text simply join."""
    if isinstance(node, ast.Constant):
        return str(node.value).encode(errors="surrogatepass").hex()
    return f"{{{syntax_of(node)}}}"


def load_hook(name: str, user_data: Path) -> Hook:
    """Return the function that an entry of `rl_config.hooks` names."""
    place, _, function = name.rpartition(":")
    problem = f'rl_config.hooks has "{name}"'
    if not place:
        raise UserError(f'{problem}. Write it as "file.py:function" or "module:function".')
    try:
        if place.endswith(".py"):
            hook = runpy.run_path(str(user_file(place, user_data))).get(function)
        else:
            hook = getattr(importlib.import_module(place), function, None)
    except Exception as error:
        raise UserError(f"{problem}, which cannot be loaded: {error!r}") from error
    if not callable(hook):
        raise UserError(f"{problem}, but {place} has no function {function}.")
    return hook


def _stock_lines(file: Path | None) -> str:
    """Return a list of the lines in a file that use the stock learner's names, or ""."""
    if not (file and file.is_file()):
        return ""
    lines = enumerate(file.read_text("utf-8", errors="replace").splitlines(), 1)
    to_change = [
        f"\n  {file.name}:{number}: {line.strip()}"
        for number, line in lines
        if any(word in line.split("#")[0] for word in _STOCK_WORDS)
    ]
    return f" The lines to change:{''.join(to_change)}" if to_change else ""


def _file_of(code: Callable[..., Any]) -> Path | None:
    """Return the file that defines a function, a partial, a class or its instance.

    `inspect` cannot say, since freqtrade's loader registers no module.
    """
    kind = code if inspect.isclass(code) else type(code)
    for candidate in (code, getattr(code, "func", None), *vars(kind).values()):
        if inspect.isfunction(candidate) and Path(candidate.__code__.co_filename).is_file():
            return Path(candidate.__code__.co_filename)
    return None


def _sampled(reward: RewardSpec) -> np.ndarray:
    """Return the rewards on a made-up market, which shows before any training that they work."""
    rng = np.random.default_rng(0)
    inputs = Inputs(rng.standard_normal((300, 1), np.float32), np.ones(300, bool), 1)
    prices = Prices.from_opens(100 * np.exp(0.01 * rng.standard_normal(300).cumsum()))
    columns = {name: rng.uniform(0.1, 1, 300) for name in reward.columns}
    try:
        dumps(reward)  # as on its way to a worker
        with np.errstate(all="ignore"):
            return reward.sample(Market(inputs, prices, Costs(0.001), 3, columns), "per_candle")
    except Exception as error:
        raise UserError(
            f"Your reward fails on a trial run. Nothing has been trained.\n{traceback.format_exc()}"
        ) from error


def _rounded(rewards: np.ndarray) -> np.ndarray:
    """Drop the last digits, which differ between processors and between builds of NumPy."""
    largest = np.abs(rewards).max(initial=0, where=np.isfinite(rewards)) or 1
    decimals = _DIGITS - int(np.log10(largest))
    return np.round(rewards.astype(float), decimals) + 0.0  # the sum turns -0.0 into 0.0
