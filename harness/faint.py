"""Generated markets of several pairs, with edges as faint as real ones."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.signal import lfilter

from freqai_ppo.data.pair import MarketSpec, PairData
from freqai_ppo.data.window import Panel, Split
from freqai_ppo.market.candles import YEAR, seconds_of
from freqai_ppo.market.ledger import UNREWARDED, simulate
from freqai_ppo.market.prices import Costs, Prices
from freqai_ppo.market.table import EXPOSURE, dead_band, walk
from harness.planted import WEIGHTS

START = pd.Timestamp("2020-01-01", tz="UTC")
FEE = 0.0005
TREND = 120  # candles
LOOKBACKS = (42, 120, 300)  # candles


@dataclass(frozen=True)
class FaintMarket:
    """An agent learns from the first `known` candles, and is scored on the rest."""

    features: NDArray  # (candles, pairs, columns)
    returns: NDArray  # (candles, pairs), the simple return that each candle's action earns
    drift: NDArray  # (candles, pairs), its expectation
    names: tuple[str, ...]
    timeframe: str
    known: int

    @cached_property
    def panel(self) -> Panel:
        step = pd.Timedelta(seconds=seconds_of(self.timeframe))
        dates = pd.date_range(START, periods=len(self.returns), freq=step, unit="s")
        growth = np.pad(np.log1p(self.returns[:-UNREWARDED]), ((UNREWARDED, 0), (0, 0)))
        costs = Costs(FEE, stoploss=-0.2)
        pairs = [
            PairData(
                MarketSpec(f"G{n:02}/USDT:USDT", self.timeframe, "futures", costs, 3),
                self.names,
                self.features[:, n].astype(np.float32),
                dates,
                Prices.from_opens(opens),
            )
            for n, opens in enumerate(100 * np.exp(growth.cumsum(axis=0)).T)
        ]
        return Panel(*pairs, shared=True)

    @property
    def split(self) -> Split:
        dates = self.panel.pairs[0].dates
        return Split(dates[0].to_pydatetime(), dates[self.known].to_pydatetime())

    def share(self, policy, scaling) -> float:
        """Of the best dead band's expected profit, on the later candles."""
        width = self.panel.pairs[0].width
        return self.share_by(lambda features: policy.table(scaling.inputs(features, width)))

    def share_by(self, table_of) -> float:
        """Likewise, for a function from a pair's features to an action table."""
        later = (data.cut(self.known, len(data.dates)) for data in self.panel)
        ledgers = [
            simulate(table_of(each.features), each.prices, each.spec.costs, each.spec.levels)
            for each in later
        ]
        return self.share_of(np.column_stack([ledger.exposure for ledger in ledgers]))

    def share_of(self, exposure: NDArray) -> float:
        """`exposure` is (later candles that earn, pairs)."""
        return self._profit(exposure) / self._best

    @cached_property
    def _best(self) -> float:
        drift = self.drift[self.known : -UNREWARDED]
        profits = []
        for enter, leave in product(
            FEE * np.array([0, 0.1, 0.2, 0.3, 0.45, 0.7, 1]), (-1, -0.5, 0)
        ):
            tables = [dead_band(of_pair, enter, leave * enter) for of_pair in drift.T]
            profits.append(self._profit(EXPOSURE[np.column_stack([walk(t) for t in tables])]))
        return max(profits)

    def _profit(self, exposure: NDArray) -> float:
        turnover = np.abs(np.diff(exposure, axis=0, prepend=0, append=0)).sum()
        return float((exposure * self.drift[self.known : -UNREWARDED]).sum() - FEE * turnover)


def faint_market(
    seed: int,
    *,
    timeframe: str = "4h",
    pairs: int = 12,
    columns: int = 20,
    sharpe: float = 2.0,
    half_life: float = 3.0,
    opposed: bool = False,
    years: tuple[float, float] = (3, 2),
    turn: tuple[float, float] = (0, 1),
) -> FaintMarket:
    """`%-strong`, `%-middle` and `%-weak` set the drift, 3:2:1, and `%-vol` the volatility.

    `sharpe` is the yearly one of trading one pair on the drift's sign, before fees. Half-lives are
    in days. If `opposed`, every second pair drifts the other way, and `%-kind` says which.
    `turn` is a number of years, and the factor by which the drift is multiplied from then on.
    """
    rng = np.random.default_rng(seed)
    a_year = YEAR / seconds_of(timeframe)
    known, later = (round(a_year * part) for part in years)
    shape = (known + later, pairs)
    days = [*[half_life] * 3, 10, *np.geomspace(0.2, 20, columns - 4)]
    features = np.stack([_lingering(rng, shape, d * a_year / 365) for d in days], axis=2)
    names = ["strong", "middle", "weak", "vol", *(f"noise{n}" for n in range(columns - 4))]
    signal = features[..., :3] @ WEIGHTS
    if opposed:
        features[..., -1] = (-1) ** np.arange(pairs)
        names[-1] = "kind"
        signal *= features[..., -1]
    yearly = np.linspace(0.5, 1, pairs) if pairs > 1 else 0.75
    volatility = yearly / np.sqrt(a_year) * np.exp(0.35 * features[..., 3])
    # The sign earns the mean of |signal| times the mean volatility, and risks its root mean square.
    drift = sharpe / np.sqrt(a_year * 2 / np.pi) * np.exp(0.35**2 / 2) * volatility * signal
    drift[round(a_year * turn[0]) :] *= turn[1]
    noise = _together(rng, shape, 0.6) / np.sqrt(rng.chisquare(4, (shape[0], 1)) / 2)  # t(4)
    returns = drift + np.clip(volatility * noise, -0.6, 0.6)
    return FaintMarket(features, returns, drift, tuple(f"%-{n}" for n in names), timeframe, known)


def trending_market(seed: int, *, sharpe: float = 2.0) -> FaintMarket:
    """Five independent pairs at 4h, each of which drifts the way that it has lately gone."""
    rng = np.random.default_rng(seed)
    a_year = 6 * 365
    volatility = 0.012
    lead = max(LOOKBACKS)
    returns = volatility * rng.standard_normal((lead + 5 * a_year, 5))
    drift, level = np.zeros((2, *returns.shape))  # the level is the log of a candle's close
    for row in range(1, len(returns)):
        level[row] = level[row - 1] + np.log1p(returns[row - 1])
        way = np.sign(level[row] - level[max(row - TREND, 0)])
        drift[row] = sharpe / np.sqrt(a_year) * volatility * way
        returns[row] += drift[row]
    closes = pd.DataFrame(level)
    columns = {}
    for period in LOOKBACKS:
        columns[f"%-momentum{period}"] = closes.diff(period)
        columns[f"%-gap{period}"] = closes - closes.rolling(period).mean()
    features = np.stack(list(columns.values()), axis=2)[lead:]
    return FaintMarket(features, returns[lead:], drift[lead:], tuple(columns), "4h", 3 * a_year)


def empty_market(seed: int, *, drift: float = 0, **options) -> FaintMarket:
    """The faint market with no edge, and with features made from its prices.

    `drift` is the yearly Sharpe ratio of holding a pair.
    """
    market = faint_market(seed, sharpe=0, columns=4, **options)
    steady = drift * market.returns.std(axis=0) / np.sqrt(YEAR / seconds_of(market.timeframe))
    means = np.broadcast_to(steady, market.returns.shape)
    return priced(replace(market, returns=market.returns + steady, drift=means))


def with_rule(market: FaintMarket, kind: str, seed: int) -> FaintMarket:
    """A faint market with `%-rule`, which is long or short while a signal is past a dead band.

    A "true" rule follows the drift's signal, and the features that made it become noise. A
    "reversed" one goes against it, and an "idle" one follows noise that lasts as long.
    """
    rng = np.random.default_rng([seed, 1])
    features = market.features.copy()
    half_life = 3 * 86400 / seconds_of(market.timeframe)
    noise = np.stack([_lingering(rng, market.returns.shape, half_life) for _ in range(3)], axis=2)
    signal = (noise if kind == "idle" else features[..., :3]) @ WEIGHTS
    if kind == "true":
        features[..., :3] = noise
    sides = np.column_stack([EXPOSURE[walk(dead_band(each, 0.5, 0))] for each in signal.T])
    rule = -sides if kind == "reversed" else sides
    return replace(market, features=np.dstack([features, rule]), names=(*market.names, "%-rule"))


def priced(market: FaintMarket) -> FaintMarket:
    """With features that are made from each pair's own prices, and from the first pair's."""
    closes = pd.DataFrame(np.cumprod(1 + market.returns, axis=0)).shift()
    by_pair = [price_features(closes[pair]) for pair in closes]
    frames = [pd.concat([each, by_pair[0].add_suffix("_first")], axis=1) for each in by_pair]
    return replace(market, features=np.stack(frames, axis=1), names=tuple(frames[0]))


def price_features(closes):
    """Sound ones, and the price level that so many strategies have."""
    returns = np.log(closes).diff()
    features = {"%-return": returns, "%-level": closes}
    for period in (6, 12, 48, 168):
        window = closes.rolling(period)
        features[f"%-momentum{period}"] = np.log(closes).diff(period)
        features[f"%-range{period}"] = (closes - window.min()) / (
            window.max() - window.min() + 1e-9
        )
        features[f"%-volatility{period}"] = returns.abs().rolling(period).mean()
    return pd.DataFrame(features)


def _together(rng: np.random.Generator, shape: tuple[int, int], correlation: float) -> NDArray:
    common = rng.standard_normal((shape[0], 1))
    separate = rng.standard_normal(shape)
    return np.sqrt(correlation) * common + np.sqrt(1 - correlation) * separate


def _lingering(rng: np.random.Generator, shape: tuple[int, int], half_life: float) -> NDArray:
    """Unit AR(1) series, which correlate 0.4 between pairs. `half_life` is in candles."""
    persistence = 0.5 ** (1 / half_life)
    shocks = _together(rng, shape, 0.4)
    shocks[1:] *= np.sqrt(1 - persistence**2)
    return lfilter([1], [1, -persistence], shocks, axis=0)
