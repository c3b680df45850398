"""freqtrade's private names, each tried on the installed freqtrade."""

import ast
import inspect
import re
import shutil
from contextlib import closing
from copy import copy, deepcopy
from pathlib import Path

import ccxt
import pandas as pd
import pytest
import time_machine
from freqtrade.configuration import TimeRange
from freqtrade.data.history import get_datahandler
from freqtrade.enums import CandleType, RunMode
from freqtrade.exceptions import TemporaryError
from freqtrade.exchange import Binance, Exchange
from freqtrade.freqai.data_kitchen import FreqaiDataKitchen
from freqtrade.freqai.RL.BaseReinforcementLearningModel import BaseReinforcementLearningModel
from freqtrade.optimize.backtesting import Backtesting
from freqtrade.resolvers import StrategyResolver
from freqtrade.strategy import IStrategy

from freqai_ppo.freqai import internals
from freqai_ppo.replay.faults import Serving
from harness.stock import stock_config
from harness.user_dir import FIRST_CANDLE

SERIES = ("BTC/USDT", "1h", CandleType.SPOT)
STRATEGY = """
from freqtrade.strategy import IStrategy, informative

class Plain(IStrategy):
    timeframe = "1h"
    stoploss = -0.1

    def bot_start(self):
        self.pairs_at_start = self.dp.current_whitelist()

    @informative("1h", "ETH/USDT")
    def populate_indicators_eth(self, dataframe, metadata):
        return dataframe

    def populate_indicators(self, dataframe, metadata):
        return dataframe

    def populate_entry_trend(self, dataframe, metadata):
        return dataframe

    def populate_exit_trend(self, dataframe, metadata):
        return dataframe
"""


@pytest.fixture(scope="module")
def config(tmp_path_factory, exchange, candles):
    user_data = tmp_path_factory.mktemp("internals")
    (user_data / "strategies").mkdir()
    (user_data / "strategies" / "plain.py").write_text(STRATEGY)
    changes = {
        "trading_mode": "spot",
        "margin_mode": "",
        "exchange": {"pair_whitelist": ["BTC/USDT"], "key": "my key"},
        "freqai": {"enabled": False},
        "strategy_list": ["Plain"],
        "runmode": RunMode.BACKTEST,
        "user_data_dir": user_data,
        "datadir": shutil.copytree(candles, user_data / "data"),
        "candle_type_def": CandleType.SPOT,
        "dry_run_wallet": 1000,
        "tradable_balance_ratio": 1,
    }
    return stock_config(exchange.config, changes)


@pytest.fixture(scope="module")
def backtesting(config):
    backtesting = Backtesting(deepcopy(config))
    internals.start_strategy(backtesting, backtesting.strategylist[0])
    yield backtesting
    backtesting.exchange.close()
    Backtesting.cleanup()


@pytest.fixture
def strategy(backtesting):
    return backtesting.strategylist[0]


def test_a_started_strategy_has_run_bot_start_with_the_backtesters_data(backtesting, strategy):
    assert strategy.pairs_at_start == ["BTC/USDT"]
    assert strategy.wallets is backtesting.wallets


def test_a_strategy_leads_to_the_backtesters_exchange_and_config(backtesting, strategy):
    assert internals.exchange_of(strategy) is backtesting.exchange
    assert internals.backtester_config(strategy) is backtesting.config
    assert strategy.config is not backtesting.config


def test_a_detached_copy_shares_none_of_a_bots_caches(config):
    strategy = StrategyResolver.load_strategy(
        deepcopy(config) | {"strategy": "Plain", "runmode": RunMode.DRY_RUN}
    )
    caches = [
        name
        for name in dir(strategy)
        if re.fullmatch("_.*cache.*", name) and not inspect.ismethod(getattr(strategy, name))
    ]
    detached = copy(strategy)
    internals.detach_caches(detached)
    changed = [
        name
        for name, value in vars(detached).items()
        if not hasattr(strategy, name) or value is not getattr(strategy, name)
    ]
    assert sorted(changed) == caches


def test_a_class_is_found_by_its_name_and_not_made(config):
    folder = config["user_data_dir"] / "strategies"
    assert issubclass(internals.find_class(StrategyResolver, folder, "Plain"), IStrategy)
    assert internals.find_class(StrategyResolver, folder, "Missing") is None


def test_a_series_file_is_the_one_that_freqtrade_writes_and_its_holes_stay_open(tmp_path, candles):
    written = pd.read_feather(candles / "BTC_USDT-1h.feather").iloc[[0, 1, 5, 6]]
    handler = get_datahandler(tmp_path, "feather")
    assert internals.read_candle_file(handler, SERIES).empty
    handler.ohlcv_store("BTC/USDT", "1h", written, CandleType.SPOT)
    assert list(tmp_path.iterdir()) == [internals.candle_file(handler, tmp_path, SERIES)]
    for span in (None, TimeRange.parse_timerange("20231201-20240201")):
        read = internals.read_candle_file(handler, SERIES, span)
        assert read["close"].tolist() == written["close"].tolist()


def fetch(connection, since_ms):
    request = internals.fetch_candle_page(connection, SERIES, since_ms)
    return connection.loop.run_until_complete(request)


def test_one_page_is_fetched_from_its_date_on_or_else_the_newest(backtesting, candles):
    stored = pd.read_feather(candles / "BTC_USDT-1h.feather")
    page = fetch(backtesting.exchange, int(1000 * FIRST_CANDLE.timestamp()))
    assert [row[4] for row in page] == stored["close"].head(1000).tolist()
    assert fetch(backtesting.exchange, None)[-1][4] == stored["close"].iat[-1]


def test_a_page_that_fails_is_not_asked_for_again(backtesting, exchange, monkeypatch):
    monkeypatch.setattr(exchange, "serving", Serving(busy_every=2))
    fetch(backtesting.exchange, None)
    with pytest.raises(TemporaryError):  # a retry would have been served
        fetch(backtesting.exchange, None)


def test_a_candle_that_is_handed_over_gives_the_frame_that_a_fetch_does(config, candles):
    stored = pd.read_feather(candles / "BTC_USDT-1h.feather")
    small = deepcopy(config) | {"startup_candle_count": 2}
    small["exchange"]["_ft_has_params"] = {"ohlcv_candle_limit": 10}
    with (
        time_machine.travel(stored["date"][50].timestamp() + 1, tick=False) as clock,
        closing(Exchange(deepcopy(small))) as fetching,
        closing(Exchange(deepcopy(small))) as handed,
    ):
        handed.refresh_latest_ohlcv([SERIES])
        fetching.refresh_latest_ohlcv([SERIES])
        for row in range(50, 56):
            clock.shift(3600)
            internals.add_candle(handed, SERIES, stored.iloc[[row]])
            assert not handed._now_is_time_to_refresh(*SERIES)
            frames = (each.refresh_latest_ohlcv([SERIES])[SERIES] for each in (handed, fetching))
            pd.testing.assert_frame_equal(*frames)
        assert len(handed.klines(SERIES)) == 12


def test_the_two_clients_hold_the_keys_and_markets_can_be_set_by_hand(config):
    market = {"id": "AB", "symbol": "A/B", "base": "A", "quote": "B", "spot": True, "taker": 0.003}
    with closing(Binance(deepcopy(config) | {"dry_run": False}, validate=False)) as connection:
        assert type(internals.ccxt_client(connection)) is ccxt.binance
        async_client = internals.async_ccxt_client(connection)
        assert inspect.iscoroutinefunction(async_client.fetch_ohlcv)
        assert async_client.apiKey == "my key"

        internals.set_markets(connection, [market])
        assert list(connection.markets) == ["A/B"]
        assert connection.get_fee("A/B", taker_or_maker="taker") == 0.003


def test_freqais_model_calls_the_private_methods_that_we_say_it_does():
    inits = (vars(base)["__init__"] for base in BaseReinforcementLearningModel.__mro__[:2])
    assert {name for init in inits for name in init.__code__.co_names} >= set(
        internals.CALLED_PRIVATE_METHODS
    )


def is_private(name):
    return name.startswith("_") and not name.startswith("__")


def private_names_of(*classes):
    """Those that the classes define, or set on their instances."""
    bases = {base for each in classes for base in each.__mro__ if "freqtrade" in base.__module__}
    names = {name for base in bases for name in vars(base)}
    for base in bases:
        names.update(re.findall(r"self\.(\w+)(?::[^=\n]+)? = ", inspect.getsource(base)))
    return set(filter(is_private, names))


# By a part of a base's name in our source, the private names that a class of ours inherits
INHERITED = {
    "IStrategy": private_names_of(IStrategy),
    "BaseReinforcementLearningModel": private_names_of(BaseReinforcementLearningModel),
    "FreqaiDataKitchen": private_names_of(FreqaiDataKitchen),
    "xchange": private_names_of(Exchange),
}
NAMED_TUPLES = {"_replace", "_asdict", "_fields", "_make"}


def private_uses(source):
    """The private names that a module takes from others, or inherits from freqtrade and uses."""
    uses = set()
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Attribute(value=ast.Name(id="self" | "cls" | "os")):  # os._exit is documented
                pass
            case ast.Attribute(attr=name):
                uses.add(name)
            case ast.Call(
                func=ast.Name(id="getattr" | "setattr" | "hasattr"),
                args=[_, ast.Constant(value=name), *_],
            ):
                uses.add(name)
            case ast.ImportFrom(module=module, names=names):
                uses.update(module.split("."), (alias.name for alias in names))
            case ast.ClassDef(bases=bases):
                words = set(re.findall(r"(?:self\.|def )(\w+)", ast.unparse(node)))
                for part, inherited in INHERITED.items():
                    if any(part in ast.unparse(base) for base in bases):
                        uses |= words & inherited
    return set(filter(is_private, uses)) - NAMED_TUPLES


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("strategy.dp._exchange", {"_exchange"}),
        ("getattr(exchange, '_api', None)", {"_api"}),
        ("from freqtrade.misc import _hidden", {"_hidden"}),
        ("class Ours(exchange_class):\n def f(self): self._markets = self._mine", {"_markets"}),
        (
            "class Ours(IStrategy):\n def _analyze_ticker_internal(self): ...",
            {"_analyze_ticker_internal"},
        ),
        ("class Ours:\n def f(self): return self._config._replace()", set()),
    ],
)
def test_the_search_for_private_names_finds_each_way_to_use_one(source, names):
    assert private_uses(source) == names


def test_no_other_file_uses_a_private_name_that_is_not_its_own():
    allowed = Path(internals.__file__)
    uses = {
        str(path.relative_to(allowed.parent)): private_uses(path.read_text("utf-8"))
        for path in allowed.parent.rglob("*.py")
        if path != allowed
    }
    assert {file: names for file, names in uses.items() if names} == {}
