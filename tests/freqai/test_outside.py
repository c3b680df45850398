"""Contracts with freqtrade, the exchanges and other systems, where no command need run."""

import re
import socket
from contextlib import closing
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace

import freqtrade
import pandas as pd
import pytest
from freqtrade import exchange as exchanges
from freqtrade.enums import CandleType, RunMode

from freqai_ppo import AgentStrategy
from freqai_ppo.config.keys import notes_on_unused
from freqai_ppo.config.settings import read_settings
from freqai_ppo.errors import UserError
from freqai_ppo.freqai.config import NEWEST_TESTED, untested_release
from freqai_ppo.freqai.deletion import ANALYSES
from freqai_ppo.freqai.leverage import leverage_of, leverage_varies
from freqai_ppo.freqai.market import check_warm_up, spec_of
from freqai_ppo.freqai.rules import unknown_rules
from freqai_ppo.freqai.tools.doctor_data import check_exchange_limits
from freqai_ppo.freqai.tools.unconnected import unconnected
from freqai_ppo.replay.limits import LIMITS
from harness.user_dir import BTC, ETH
from tests.docs import manual


def strategy_of(members=None, exchange="binance", periods=(12,), freqai=None, **config):
    features = {"include_timeframes": ["5m"], "indicator_periods_candles": list(periods)}
    usual = {
        "trading_mode": "futures",
        "candle_type_def": CandleType.FUTURES,
        "timeframe": "1h",
        "stake_currency": "USDT",
        "exchange": {"name": exchange, "pair_whitelist": [BTC]},
        "freqai": {"train_period_days": 50, "feature_parameters": features} | (freqai or {}),
    }
    resolved = {"exit_profit_only": False, "use_exit_signal": True}  # as freqtrade's loader does
    resolved["ignore_roi_if_entry_signal"] = False
    return type("Own", (AgentStrategy,), resolved | (members or {}))(usual | config)


def settings_of(strategy):
    return read_settings(strategy.config["freqai"])


def by_candles(self, pair, **_):
    return 1.0 if self.dp.get_analyzed_dataframe(pair, "1h")[0].empty else 10.0


@pytest.mark.parametrize(
    ("leverage", "varies"),
    [
        (lambda self, **_: 3.0, False),
        (lambda self, pair, max_leverage, **_: min({ETH: 2}[pair], max_leverage), False),
        (by_candles, True),
        (lambda self, current_time, **_: 1 + current_time.hour, True),
        (lambda self, entry_tag, **_: 5 if entry_tag == "edge" else 1, True),
    ],
)
def test_a_leverage_that_changes_is_named_before_any_training(leverage, varies):
    strategy = strategy_of({"leverage": leverage})
    assert leverage_varies(strategy, [BTC]) == varies
    assert ("leverage that changes" in str(unknown_rules(strategy))) == varies


def test_a_running_bot_trains_at_its_backtests_leverage():
    strategy = strategy_of({"leverage": by_candles})
    strategy.dp = SimpleNamespace(get_analyzed_dataframe=lambda *_: (pd.DataFrame([1]), None))
    assert (strategy.leverage(BTC), leverage_of(BTC, strategy, 100)) == (10, 1)


def test_settings_that_change_trading_are_named():
    sized = strategy_of(freqai={"rl_config": {"sizing": {}}})
    assert unknown_rules(sized) is None
    sized.position_adjustment_enable = False  # as a config overrides it
    assert "position_adjustment_enable: false" in unknown_rules(sized)
    assert "position_stacking" in unknown_rules(strategy_of(position_stacking=True))
    adding = {"position_adjustment_enable": True, "adjust_trade_position": lambda *_: 10}
    assert "adjust_trade_position" in unknown_rules(strategy_of(adding))


@pytest.mark.parametrize(
    ("mode", "fee", "warned"),
    [(RunMode.LIVE, 0, True), (RunMode.LIVE, 0.002, False), (RunMode.DRY_RUN, 0.0001, False)],
)
def test_a_live_bot_warns_of_a_fee_below_the_exchanges(caplog, mode, fee, warned):
    strategy = strategy_of(trading_mode="spot", fee=fee)
    exchange = SimpleNamespace(name="Binance", get_fee=lambda *_, **__: 0.001)
    strategy.dp = SimpleNamespace(runmode=mode, _exchange=exchange)
    for pair in ("A/X", "B/X"):
        assert spec_of(pair, strategy, settings_of(strategy)).costs.fee == fee
    assert caplog.text.count("and Binance lists 0.001") == warned


def test_a_period_that_a_bots_frame_cannot_hold_is_refused():
    def check(period, calls, page=300, target=None):
        strategy = strategy_of(periods=[period])
        strategy.config["freqai"]["rl_config"] = {"volatility_target": target}
        okx = {"name": "OKX", "ohlcv_candle_limit": lambda *_: page}
        exchange = SimpleNamespace(**okx, required_candle_call_count=calls)
        strategy.dp = SimpleNamespace(_exchange=exchange)
        check_warm_up(strategy)

    check(298, 1)
    check(400, 2)
    with pytest.raises(UserError, match=r"299 candles of 5m.*startup_candle_count to 401"):
        check(400, 1)
    check(10, 1, page=122, target=0.4)
    with pytest.raises(UserError, match=r"volatility_target needs 121 candles.*begin with 120"):
        check(10, 1, page=121, target=0.4)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("binance", []),
        ("gateio", ["note .* last 10,000 candles.* 34.0 days of 5m, and a window asks for 50"]),
        ("bitget", ["note bitget serves about 33 days of funding"]),
        ("hyperliquid", ["note .*5,000 candles"]),
    ],
)
def test_the_doctor_applies_the_exchanges_limits(name, expected):
    strategy = strategy_of(exchange=name)
    lines = [f"{f.level} {f.text}" for f in check_exchange_limits(strategy, settings_of(strategy))]
    assert len(lines) == len(expected)
    assert all(map(re.match, expected, lines))


@pytest.mark.parametrize("name", LIMITS)
def test_the_doctors_exchange_gives_a_market_without_any_request(name, tmp_path, monkeypatch):
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda *_, **__: pytest.fail("It asked the exchange.")
    )
    pair, mode = ("BTC/USDT", "spot") if name == "kraken" else (BTC, "futures")
    config = {"datadir": tmp_path, "runmode": RunMode.BACKTEST, "stake_amount": 100}
    strategy = strategy_of({"leverage": lambda *_, **__: 5}, name, trading_mode=mode, **config)
    strategy.config["exchange"]["pair_whitelist"] = [pair]
    strategy.config["freqai"]["feature_parameters"]["include_corr_pairlist"] = ["ETH/USDT:USDT"]
    with closing(unconnected(strategy.config)) as exchange:
        assert pair in exchange.get_markets()
        with pytest.raises(UserError, match="This command reaches no exchange"):
            exchange._api.fetch("http://127.0.0.1:1/tickers")
        strategy.dp = SimpleNamespace(
            runmode=RunMode.BACKTEST, _exchange=exchange, current_whitelist=lambda: [pair]
        )
        assert spec_of(pair, strategy, settings_of(strategy)).costs.leverage == (
            1 if mode == "spot" else 5
        )


def test_the_key_that_freqtrade_reads_lets_kraken_run_and_the_other_spelling_draws_a_line():
    strategy = strategy_of(exchange="kraken", freqai={"override_exchange_checks": True})
    assert [f.level for f in check_exchange_limits(strategy, settings_of(strategy))] == ["note"]
    old = {"train_period_days": 50, "override_exchange_check": True}
    assert not read_settings(old).freqai.override_exchange_checks
    assert "freqtrade reads override_exchange_checks" in notes_on_unused(old)[0]


@pytest.mark.parametrize("kind", [property, cached_property])
def test_an_attribute_that_we_would_set_may_be_a_property(kind):
    values = {
        "can_short": False,
        "timeframe": "4h",
        "position_adjustment_enable": False,
        "plot_config": {"main_plot": {}},
    }
    members = {name: kind(lambda self, name=name: self.later[name]) for name in values}
    strategy = strategy_of(members, freqai={"rl_config": {"sizing": {}, "trade_when": "record"}})
    strategy.later = values  # as in a subclass's own __init__, after ours
    assert {name: getattr(strategy, name) for name in values} == values


@pytest.mark.parametrize(
    ("members", "config", "sides"),
    [
        ({}, {}, ["other", "other"]),
        ({}, {"order_types": {"entry": "limit", "exit": "market"}}, ["same", "other"]),
        (
            {"order_types": property(lambda _: {"entry": "limit"})},
            {"order_types": {"entry": "market"}},
            ["same", "same"],
        ),
    ],
)
def test_only_a_market_order_changes_the_price_side(members, config, sides):
    pricing = {f"{kind}_pricing": {"price_side": "same"} for kind in ("entry", "exit")}
    strategy = strategy_of(members, **pricing, **config)
    strategy.ft_set_special_params_from_file()
    assert [block["price_side"] for block in pricing.values()] == sides


def test_the_docs_table_is_the_one_that_is_applied_and_agrees_with_freqtrade():
    text = manual().lower()
    for name, limits in LIMITS.items():
        cells = re.search(rf"^\| {name} \| (\d.*)", text, re.M)[1].replace(",", "").split("|")[:4]
        matches = [re.search(r"\d+", cell) for cell in cells]
        numbers = [int(match[0]) if match else None for match in matches]
        funding_page = None if "spot only" in cells[2] else limits.funding_page
        assert numbers == [limits.page, limits.candles, funding_page, limits.funding_days]
        exchange = getattr(exchanges, name.title())
        has_history = exchange.combine_ft_has(include_futures=True)["ohlcv_has_history"]
        assert has_history == (limits.refuses or not limits.candles)


def test_each_tool_that_deletes_the_models_is_known():
    tools = (Path(freqtrade.__file__).parent / "optimize" / "analysis").glob("*.py")
    deleting = [f"{path.stem}-analysis" for path in tools if "rmtree" in path.read_text("utf-8")]
    assert sorted(deleting) == sorted(ANALYSES)


def test_only_a_newer_freqtrade_draws_a_line():
    assert not any(map(untested_release, ("2026.9", NEWEST_TESTED, f"{NEWEST_TESTED}.1")))
    for release in ("2099.1", "2099.1-dev-1a2b3c"):
        assert f"not on {release}" in untested_release(release)
