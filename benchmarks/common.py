"""Training on generated markets, as the product does, and printing tables."""

import argparse
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import joblib
from threadpoolctl import threadpool_limits

from freqai_ppo.agent.agent import Agent
from freqai_ppo.data.window import Window
from freqai_ppo.workers.pool import Pool
from harness.arrays import config_of, ledger_of, trained, window_from, with_importance

FIRST_SEED = 1000  # defaults were chosen on seeds below this
CANDLES = Path(
    os.environ.get("FREQAI_PPO_CANDLES", Path(__file__).parents[2] / "shared" / "candles")
)
BATCHED = config_of(rollouts="batched")
DEFAULTS = config_of()


@dataclass(frozen=True)
class Trained:
    agent: Agent
    window: Window

    def validated(self):
        return with_importance(self.agent, self.window).record

    def simulate(self, data):
        return ledger_of(self.agent, data)


def train(pool, data, stop, config=DEFAULTS, *, first=0, before=None):
    data = replace(data, spec=replace(data.spec, levels=config.levels))
    window = window_from(data, stop, config, first)
    return Trained(trained(pool, window, before), window)


def each(function: Callable, items: Iterable) -> list:
    """Two at a time, so that the workers have work while this process measures."""
    with ThreadPoolExecutor(2) as threads:
        return list(threads.map(function, items))


def show(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [header, ["---"] * len(header), *rows]
    print(
        f"\n{title}\n", *(f"| {' | '.join(map(str, row))} |" for row in lines), sep="\n", flush=True
    )


def main(*parts: Callable[[Pool], None]) -> None:
    """Run the parts that the command line names, or all of them."""
    known = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", help=f"any of: {', '.join(known)}")
    names = parser.parse_args().parts or list(known)
    unknown = set(names) - set(known)
    if unknown:
        parser.error(f"no such part: {', '.join(unknown)}")
    threadpool_limits(1)
    pool = Pool(joblib.cpu_count())
    try:
        for name in names:
            known[name](pool)
    finally:
        pool.close()


def require_candles() -> None:
    if not CANDLES.is_dir():
        raise SystemExit("This needs real candles: set FREQAI_PPO_CANDLES to a folder of them.")
