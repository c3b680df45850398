"""Training on generated markets, as the product does, and printing tables."""

import argparse
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from freqai_ppo.agent.agent import Agent
from freqai_ppo.config.settings import ImportanceSettings, TrainConfig
from freqai_ppo.data.columns import Naming
from freqai_ppo.data.window import MarketSpec, PairData, Window, make_window
from freqai_ppo.importance.evaluator import Evaluator
from freqai_ppo.market.prices import Costs, Prices
from freqai_ppo.training.trainer import choose_best, start_run
from freqai_ppo.workers.pool import Pool

START = pd.Timestamp("2024-01-01", tz="UTC")
PAIR = "GEN/USDT:USDT"
FIRST_SEED = 1000  # defaults were chosen on seeds below this
CANDLES = Path(
    os.environ.get("FREQAI_PPO_CANDLES", Path(__file__).parents[2] / "shared" / "candles")
)
DEFAULTS = TrainConfig()


@dataclass(frozen=True)
class Trained:
    agent: Agent
    window: Window

    @property
    def evaluator(self):
        naming = Naming(timeframes=["1h"], periods=range(1, 100))
        columns = [naming.parse(name, PAIR) for name in self.agent.features]
        return Evaluator(columns, ImportanceSettings())

    def validated(self):
        window = self.window
        return self.evaluator.validated(self.agent, window.validation, window.training.features)

    def simulate(self, rows):
        market = self.window.spec.market(rows, self.agent.scaling)
        return market.simulate(self.agent.policy.table(market.inputs))


def hour(candle):
    return START + pd.Timedelta(hours=candle)


def rows_from(features, opens, names=None):
    names = tuple(names or (f"%-f{i}" for i in range(features.shape[1])))
    dates = pd.date_range(START, periods=len(opens), freq="h", unit="s")
    return PairData(names, np.asarray(features, np.float32), dates, Prices.from_opens(opens))


def spec_for(fee=0.0005, actions=3, levels=0):
    return MarketSpec(PAIR, "1h", "futures", Costs(fee, stoploss=-0.2), actions, levels)


def train(pool, rows, stop, learning=DEFAULTS, *, first=0, spec=None, before=None):
    spec = spec or spec_for(levels=learning.levels)
    window = make_window(rows, hour(first), hour(stop), spec, learning)
    run = start_run(pool, window, learning, before=before)
    return Trained(choose_best(run, run.outcomes()), window)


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
    if unknown := set(names) - set(known):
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
