"""freqtrade's backtester, set up as far as the strategy's start: no training, and no trading."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from freqtrade.constants import Config
from freqtrade.data.history import load_data
from freqtrade.exchange import Exchange
from freqtrade.optimize.backtesting import Backtesting
from freqtrade.strategy import IStrategy
from pandas import DataFrame

from freqai_ppo.data.pair import PairData
from freqai_ppo.data.window import Fold, Split, trainable
from freqai_ppo.errors import UserError
from freqai_ppo.freqai.backtest.loader import Frames, PanelLoader, splits_of
from freqai_ppo.freqai.backtest.trimming import check_trimming, first_signals
from freqai_ppo.freqai.internals import start_strategy
from freqai_ppo.freqai.model import PPOModel
from freqai_ppo.freqai.tools.command_line import plain_errors
from freqai_ppo.freqai.tools.unconnected import unconnected


@dataclass(frozen=True)
class OpenBacktest:
    """A started strategy with its model, and the rows that its backtest would load."""

    strategy: IStrategy
    model: PPOModel
    backtesting: Backtesting

    @classmethod
    def start(cls, backtesting: Backtesting, strategy: IStrategy) -> "OpenBacktest":
        """Start one of a backtester's strategies, and refuse it unless it can trade an agent."""
        start_strategy(backtesting, strategy)
        model = strategy.freqai
        if not isinstance(model, PPOModel):
            raise UserError("This needs --freqaimodel PPOMultiproc: see `freqai-ppo switch`.")
        model.check_strategy(strategy)
        return cls(strategy, model, backtesting)

    @cached_property
    def candles(self) -> Frames:
        """By pair, what `load_bt_data` returns, without the seconds that it spends on prices."""
        backtesting = self.backtesting
        config = backtesting.config
        return load_data(
            datadir=config["datadir"],
            timeframe=backtesting.timeframe,
            pairs=backtesting.pairlists.whitelist,
            timerange=backtesting.timerange,
            startup_candles=backtesting.required_startup,
            fail_without_data=True,
            data_format=config["dataformat_ohlcv"],
            candle_type=config["candle_type_def"],
        )

    @cached_property
    def splits(self) -> list[Split]:
        """The dates of each window."""
        return splits_of(self.strategy, self.model.loop.settings)

    @cached_property
    def firsts(self) -> dict[str, int]:
        """By pair, the Unix time of the first candle that the backtester keeps."""
        shared = self.model.loop.settings.training.shared
        return first_signals(self.candles, self.strategy, shared=shared)

    @cached_property
    def folds(self) -> list[Fold]:
        """Every panel with every split for which it has enough rows to train."""
        check_trimming(self.candles, self.strategy)
        loader = self._loader()
        return trainable(loader.folds(loader.panels()), self.model.loop.settings.training)

    def frames(self) -> Iterator[tuple[DataFrame, PairData]]:
        """Yield each pair's feature frame and arrays, just as its agents would get them."""
        return self._loader().pairs()

    def _loader(self) -> PanelLoader:
        return PanelLoader(self.strategy, self.model.loop, self.candles)


def start_backtest(config: Config, exchange: Exchange | None = None) -> OpenBacktest:
    """Start a config's first strategy. Without an `exchange`, freqtrade connects to the user's."""
    config = deepcopy(config)
    config["freqai"]["activate_tensorboard"] = False
    backtesting = Backtesting(config, exchange)
    return OpenBacktest.start(backtesting, backtesting.strategylist[0])


@contextmanager
def open_backtest(config: Config) -> Iterator[OpenBacktest]:
    """Start a config's first strategy with no network, and leave the user's folders alone."""
    with (
        plain_errors(),
        elsewhere(deepcopy(config)) as config,
        closing(unconnected(config)) as exchange,
    ):
        exchange.validate_config(config)
        yield start_backtest(config, exchange)


@contextmanager
def elsewhere(config: Config) -> Iterator[Config]:
    """Yield the config with a temporary identifier, since FreqAI writes files as it starts."""
    models = Path(config["user_data_dir"]) / "models"
    models.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".control-", dir=models) as folder:
        yield config | {"freqai": config["freqai"] | {"identifier": Path(folder).name}}
