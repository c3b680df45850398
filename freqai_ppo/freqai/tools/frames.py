"""A backtest's feature frames, with no training and no exchange."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property

from freqtrade.constants import Config
from freqtrade.data.history import load_data
from freqtrade.freqai.data_kitchen import FreqaiDataKitchen
from freqtrade.optimize.backtesting import Backtesting
from freqtrade.strategy import IStrategy
from pandas import DataFrame

from freqai_ppo.data.pair import PairData
from freqai_ppo.data.window import Split
from freqai_ppo.errors import UserError
from freqai_ppo.freqai.backtest.loader import Loader, splits_of
from freqai_ppo.freqai.model import PPOModel
from freqai_ppo.freqai.tools.offline import plain_errors
from freqai_ppo.freqai.tools.rerun import elsewhere
from freqai_ppo.freqai.tools.unconnected import unconnected


@dataclass(frozen=True)
class Source:
    strategy: IStrategy
    model: PPOModel
    backtesting: Backtesting

    @cached_property
    def candles(self) -> dict[str, DataFrame]:
        """By pair, as `load_bt_data` gives them. Its study of price steps would take seconds."""
        own, config = self.backtesting, self.backtesting.config
        return load_data(
            *(config["datadir"], own.timeframe, own.pairlists.whitelist),
            timerange=own.timerange,
            startup_candles=own.required_startup,
            fail_without_data=True,
            data_format=config["dataformat_ohlcv"],
            candle_type=config["candle_type_def"],
        )

    @cached_property
    def splits(self) -> list[Split]:
        return splits_of(FreqaiDataKitchen(self.strategy.config), self.model.loop.settings)

    def frames(self) -> Iterator[tuple[DataFrame, PairData]]:
        """One pair at a time, each just as its agents would get it."""
        strategy, loop = self.strategy, self.model.loop
        config, loader = loop.settings.training, Loader(strategy, loop)
        for pair in strategy.dp.current_whitelist() if config.shared else self.candles:
            if config.shared:
                loaded = loader.history(pair, self.splits)
            else:
                loaded = loader.for_training(pair, self.candles[pair], self.splits)
            if loaded:
                yield loaded
        loop.lacks.say()


@contextmanager
def frames_of(config: Config) -> Iterator[Source]:
    config = deepcopy(config)
    config["freqai"]["activate_tensorboard"] = False
    with plain_errors(), elsewhere(config) as config, closing(unconnected(config)) as exchange:
        exchange.validate_config(config)
        backtesting = Backtesting(config, exchange)
        backtesting._set_strategy(strategy := backtesting.strategylist[0])
        if not isinstance(model := strategy.freqai, PPOModel):
            raise UserError("This needs --freqaimodel PPOMultiproc: see `freqai-ppo switch`.")
        model.check_strategy(strategy)
        yield Source(strategy, model, backtesting)
