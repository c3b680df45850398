"""What `switch` writes for a strategy that does not use FreqAI: its features, and its block."""

import math
from typing import Any

from freqtrade.strategy import IStrategy

from freqai_ppo.config.fields import lookup, merged
from freqai_ppo.config.keys import WHITELIST
from freqai_ppo.freqai.rule_strategy import RULE, RULE_SIDE
from freqai_ppo.freqai.rules import rules_of
from freqai_ppo.freqai.strategy import AgentStrategy
from freqai_ppo.freqai.tools.subclass import (
    Subclass,
    subclass_name,
    turn_off_exit_callbacks,
    use_market_orders,
)
from freqai_ppo.freqai.users_code import FEATURE_METHODS, TARGETS, is_users
from freqai_ppo.market.candles import DAY, seconds_of
from freqai_ppo.text import joined

_PERIODS = [6, 18, 42, 120, 360]
_WARM_UP = 400  # candles, for those
_WINDOW = 1000  # candles that a window trades, within these days
_WINDOW_DAYS = (30, 180)
_MOST_HISTORY = 100_000  # candles of each pair
_YEARS_OF_HISTORY = 10  # from which that limit would cut nothing off

_FEATURES = f'''
    def feature_engineering_expand_all(self, dataframe, period, **kwargs):
        # Each is in units of the pair's own volatility or range, so one agent can learn from all.
        close = dataframe["close"]
        usual = close.pct_change().rolling(180).std()
        dataframe["%-momentum"] = ratio(close.pct_change(period), usual * period**0.5)
        low = dataframe["low"].rolling(period).min()
        high = dataframe["high"].rolling(period).max()
        dataframe["%-range_position"] = ratio(2 * close - high - low, high - low)
        return dataframe

    def feature_engineering_standard(self, dataframe, **kwargs):
        # The side that your strategy would hold. rl_config.voters names it.
        dataframe["{RULE}"] = dataframe["{RULE_SIDE}"]
        moves = dataframe["close"].pct_change().abs()
        for name, values in (("volatility", moves), ("volume", dataframe["volume"])):
            dataframe[f"%-{{name}}"] = ratio(values.rolling(18).mean(), values.rolling(180).mean())
        return dataframe


def ratio(top, bottom):
    """Divide, with zero where the market stood still: a NaN would close the open trade."""
    return (top / bottom).mask(bottom == 0, 0.0)
'''


def is_plain(strategy: IStrategy) -> bool:
    """Say whether a strategy is written neither for our model nor for another of FreqAI's."""
    methods = (getattr(strategy, name) for name in (*FEATURE_METHODS, TARGETS))
    return not (isinstance(strategy, AgentStrategy) or any(map(is_users, methods)))


def rule_subclass(strategy: IStrategy) -> Subclass:
    """Work out the subclass in which a plain strategy votes beside the agents."""
    subclass = Subclass(
        name=subclass_name(strategy),
        orders=strategy.order_types,
        base="RuleStrategy",
        summary="as a rule that votes beside PPO agents",
        body=_FEATURES,
    )
    subclass.attributes["startup_candle_count"] = max(strategy.startup_candle_count, _WARM_UP)
    subclass.replaced.append(
        f"your entries and exits, by a vote. Your strategy is the voter {RULE}: the side that\n"
        "  its signals, stop-loss, ROI table and trailing stop would hold. The vote keeps its "
        "stop-loss."
    )
    turn_off_exit_callbacks(subclass, strategy)
    use_market_orders(subclass, strategy)
    # The backtester fills a limit order at the open, as it does a market order.
    unknown = [name for name in rules_of(strategy) if name != "limit orders"]
    if unknown:
        subclass.lost.append(
            f"Your rule's side and its own result leave out {joined(unknown)},\n"
            "  so they can differ from your own backtest."
        )
    return subclass


def freqai_block(strategy: IStrategy) -> dict[str, Any]:
    """Return the `freqai` keys that a plain strategy needs, and that its config lacks."""
    candle_days = seconds_of(strategy.timeframe) / DAY
    fewest, most = _WINDOW_DAYS
    days = min(max(round(_WINDOW * candle_days), fewest), most)
    written = lookup(strategy.config, "original_config.freqai") or {}
    history = max(math.ceil(_MOST_HISTORY * candle_days), written.get("train_period_days", 0))
    defaults = {
        "identifier": subclass_name(strategy),
        "train_period_days": days,
        "backtest_period_days": days,
        "feature_parameters": {
            "include_timeframes": [strategy.timeframe],
            "include_corr_pairlist": [],
            "indicator_periods_candles": _PERIODS,
        },
        "data_split_parameters": {"test_size": 0.25},
        "model_training_parameters": {"seed": 0},
        "rl_config": {
            "train_on": WHITELIST,
            "history_days": "all" if history > 365 * _YEARS_OF_HISTORY else history,
        },
    }
    voters = lookup(written, "rl_config.voters") or []
    if isinstance(voters, list) and RULE not in voters:  # anything but a list gets the usual error
        voters = [RULE, *voters]
    return merged(_lacking(defaults, written), {"enabled": True, "rl_config": {"voters": voters}})


def _lacking(block: dict[str, Any], written: dict[str, Any]) -> dict[str, Any]:
    """Return a block without the values that the user has written."""
    return {
        key: _lacking(value, written.get(key) or {}) if isinstance(value, dict) else value
        for key, value in block.items()
        if isinstance(value, dict) or written.get(key) is None
    }
