"""A backtest's folds for our own commands, from the real candles or from a placebo's."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path

from freqtrade.constants import Config
from freqtrade.data.history import get_datahandler
from freqtrade.enums import CandleType
from freqtrade.exchange import Exchange
from freqtrade.optimize.backtesting import Backtesting
from freqtrade.strategy import IStrategy
from pandas import DataFrame

from freqai_ppo.controls.coin import Coin, marked, times_of
from freqai_ppo.controls.subject import Subject
from freqai_ppo.data.window import Fold, trainable
from freqai_ppo.errors import UserError
from freqai_ppo.freqai.backtest.loader import first_signals
from freqai_ppo.freqai.config import folders_of
from freqai_ppo.freqai.market import TRADED, exchange_of, funding_series, stored_candles
from freqai_ppo.freqai.model import PPOModel
from freqai_ppo.freqai.tools.offline import plain_errors
from freqai_ppo.freqai.wallet import wallet_of
from freqai_ppo.market.candles import seconds_of
from freqai_ppo.storage.store import ReadOnlyStore

_FOLLOWING = (CandleType.MARK, CandleType.INDEX)


@dataclass(frozen=True)
class Loaded:
    strategy: IStrategy
    model: PPOModel
    folds: list[Fold]
    firsts: dict[str, int]

    def close(self) -> None:
        self.model.shutdown()
        exchange_of(self.strategy).close()


def loaded(config: Config, exchange: Exchange | None = None) -> Loaded:
    """Through the strategy's own analysis, as far as the training."""
    config = deepcopy(config)
    config["freqai"]["activate_tensorboard"] = False
    with plain_errors():
        backtesting = Backtesting(config, exchange)
        strategy = backtesting.strategylist[0]
        backtesting._set_strategy(strategy)
        model = strategy.freqai
        if not isinstance(model, PPOModel) or model.loop.settings.rl.frozen:
            raise UserError("This needs --freqaimodel PPOMultiproc, and no rl_config.frozen.")
        data = backtesting.load_bt_data()[0]
        training = model.loop.settings.training
        firsts = first_signals(data, strategy, shared=training.shared)
        folds = model.untrained(data, strategy)[0]
        return Loaded(strategy, model, trainable(folds, training), firsts)


@contextmanager
def subject_of(config: Config) -> Iterator[Subject]:
    stored = ReadOnlyStore(folders_of(config).models, bot=False)
    with elsewhere(config) as config, closing(loaded(config)) as real:

        def tossed(seed: int) -> list[Fold]:
            datadir = folders_of(config).models / "tossed"
            _write_tossed(real.strategy, seed, datadir)
            return loaded(config | {"datadir": datadir}, exchange_of(real.strategy)).folds

        loop, wallet = replace(real.model.loop, store=None, hooks=()), wallet_of(real.strategy)
        yield Subject(loop, real.model.fitter(), wallet, real.firsts, real.folds, tossed, stored)


@contextmanager
def elsewhere(config: Config) -> Iterator[Config]:
    """FreqAI writes to its identifier's folder as it starts, so it is given another."""
    (models := Path(config["user_data_dir"]) / "models").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".control-", dir=models) as folder:
        yield config | {"freqai": config["freqai"] | {"identifier": Path(folder).name}}


def _write_tossed(strategy: IStrategy, seed: int, datadir: Path) -> None:
    """Every series that the strategy declares. Funding rates stay as they were."""
    config, whitelist = strategy.config, strategy.dp.current_whitelist()
    own = [(strategy.timeframe, config["candle_type_def"]), *funding_series(strategy)]
    wanted = {
        *strategy.gather_informative_pairs(),
        *((p, *each) for p in whitelist for each in own),
    }
    pairs: dict[str, dict[tuple[str, CandleType], DataFrame]] = defaultdict(dict)
    for pair, timeframe, kind in sorted(wanted, key=lambda series: seconds_of(series[1])):
        if len(candles := stored_candles(strategy, pair, timeframe, kind)):
            pairs[pair][timeframe, kind] = candles
    ends = [times_of(frame)[[0, -1]] for series in pairs.values() for frame in series.values()]
    coin = Coin(
        seed, seconds_of(strategy.timeframe), min(e[0] for e in ends), max(e[1] for e in ends)
    )
    handler = get_datahandler(datadir, config.get("dataformat_ohlcv"))
    (datadir / "futures").mkdir(parents=True, exist_ok=True)
    for pair, series in pairs.items():
        finest = next((frame for (_, kind), frame in series.items() if kind in TRADED), None)
        base = None if finest is None else coin.tossed(finest)
        for (timeframe, kind), candles in series.items():
            new = candles
            if base is not None and kind in TRADED:
                new = coin.summed(base, candles, seconds_of(timeframe))
            elif kind in _FOLLOWING:
                new = coin.tossed(candles) if base is None else marked(base, candles)
            handler.ohlcv_store(pair, timeframe, new, kind)
