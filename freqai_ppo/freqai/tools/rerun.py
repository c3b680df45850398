"""A backtest's folds for our own commands, from the real candles or from a placebo's."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from freqtrade.constants import Config
from freqtrade.data.history import get_datahandler
from freqtrade.enums import CandleType
from freqtrade.exchange import Exchange
from freqtrade.strategy import IStrategy
from pandas import DataFrame

from freqai_ppo.controls.coin import Coin, marked
from freqai_ppo.controls.experiment import Experiment
from freqai_ppo.data.schedule import times_of
from freqai_ppo.data.window import Fold
from freqai_ppo.errors import UserError
from freqai_ppo.freqai.config import folders_of
from freqai_ppo.freqai.internals import exchange_of
from freqai_ppo.freqai.market import TRADED, funding_series, stored_candles
from freqai_ppo.freqai.model import PPOModel
from freqai_ppo.freqai.tools.command_line import plain_errors
from freqai_ppo.freqai.tools.open_backtest import elsewhere, start_backtest
from freqai_ppo.freqai.wallet import wallet_of
from freqai_ppo.market.candles import seconds_of
from freqai_ppo.storage.store import ReadOnlyStore

_FOLLOWING = (CandleType.MARK, CandleType.INDEX)  # series that follow the traded price

PairSeries = dict[tuple[str, CandleType], DataFrame]  # by timeframe and candle type


@dataclass(frozen=True)
class Loaded:
    """A backtest that is loaded and ready to train, on the user's own exchange."""

    strategy: IStrategy
    model: PPOModel
    folds: list[Fold]
    firsts: dict[str, int]  # by pair, the Unix time of the first candle that the backtester keeps

    def close(self) -> None:
        """Stop the workers, and disconnect."""
        self.model.shutdown()
        exchange_of(self.strategy).close()


def loaded(config: Config, exchange: Exchange | None = None) -> Loaded:
    """Load a backtest's folds, with the exchange's real fees, so that its agents are the same."""
    with plain_errors():
        backtest = start_backtest(config, exchange)
        if backtest.model.frozen:
            raise UserError("This trains agents of its own. Take out rl_config.frozen.")
        return Loaded(backtest.strategy, backtest.model, backtest.folds, backtest.firsts)


@contextmanager
def experiment_of(config: Config) -> Iterator[Experiment]:
    """Yield a backtest that `placebo` and `power` can run again, and that stores nothing."""
    stored = ReadOnlyStore(folders_of(config).models, bot=False)
    with elsewhere(config) as config, closing(loaded(config)) as real:

        def tossed(seed: int) -> list[Fold]:
            datadir = folders_of(config).models / "tossed"
            _write_tossed(real.strategy, seed, datadir)
            return loaded(config | {"datadir": datadir}, exchange_of(real.strategy)).folds

        loop = replace(real.model.loop, store=None, hooks=())
        wallet = wallet_of(real.strategy)
        yield Experiment(loop, real.model.fitter(), wallet, real.firsts, real.folds, tossed, stored)


def _write_tossed(strategy: IStrategy, seed: int, datadir: Path) -> None:
    """Write a data folder in which a coin toss sets each candle's direction, in every series."""
    by_pair = _declared_series(strategy)
    spans = [times_of(candles) for series in by_pair.values() for candles in series.values()]
    first = min(times[0] for times in spans)
    last = max(times[-1] for times in spans)
    coin = Coin(seed, seconds_of(strategy.timeframe), first, last)
    handler = get_datahandler(datadir, strategy.config.get("dataformat_ohlcv"))
    (datadir / "futures").mkdir(parents=True, exist_ok=True)
    for pair, series in by_pair.items():
        for (timeframe, kind), candles in _tossed(series, coin).items():
            handler.ohlcv_store(pair, timeframe, candles, kind)


def _declared_series(strategy: IStrategy) -> dict[str, PairSeries]:
    """Return, by pair, every stored series that the strategy declares, the finest first."""
    traded = [(strategy.timeframe, strategy.config["candle_type_def"]), *funding_series(strategy)]
    wanted = set(strategy.gather_informative_pairs())
    for pair in strategy.dp.current_whitelist():
        wanted.update((pair, timeframe, kind) for timeframe, kind in traded)
    by_pair: dict[str, PairSeries] = defaultdict(dict)
    for pair, timeframe, kind in sorted(wanted, key=lambda series: seconds_of(series[1])):
        candles = stored_candles(strategy, pair, timeframe, kind)
        if len(candles):
            by_pair[pair][timeframe, kind] = candles
    return by_pair


def _tossed(series: PairSeries, coin: Coin) -> PairSeries:
    """Toss a pair's finest traded series, and derive its others. Funding rates stay as they are."""
    finest = next((candles for (_, kind), candles in series.items() if kind in TRADED), None)
    base = None if finest is None else coin.tossed(finest)
    tossed = dict(series)
    for (timeframe, kind), candles in series.items():
        if base is not None and kind in TRADED:
            tossed[timeframe, kind] = coin.summed(base, candles, seconds_of(timeframe))
        elif kind in _FOLLOWING:
            following = coin.tossed(candles) if base is None else marked(base, candles)
            tossed[timeframe, kind] = following
    return tossed
