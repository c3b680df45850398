"""What a user of another FreqAI model has: freqtrade's example strategies, and their config."""

import json
import shlex
from pathlib import Path

import freqtrade

from freqai_ppo.config.fields import merged
from harness.user_dir import BTC, ETH

TEMPLATES = Path(freqtrade.__file__).parent / "templates"
# The stock learner's contract: raw prices, a filler target, and five actions.
RL_STRATEGY = """
from freqtrade.templates.FreqaiExampleStrategy import FreqaiExampleStrategy


class FiveActions(FreqaiExampleStrategy):
    def feature_engineering_standard(self, dataframe, **kwargs):
        prices = {f"%-raw_{name}": dataframe[name] for name in ("open", "high", "low", "close")}
        return dataframe.assign(**prices)

    def set_freqai_targets(self, dataframe, **kwargs):
        dataframe["&-action"] = 0
        return dataframe

    def populate_entry_trend(self, df, metadata):
        for action, side in ((1, "long"), (3, "short")):
            chosen = (df["do_predict"] == 1) & (df["&-action"] == action)
            df.loc[chosen, [f"enter_{side}", "enter_tag"]] = 1, side
        return df

    def populate_exit_trend(self, df, metadata):
        for action, side in ((2, "long"), (4, "short")):
            df.loc[(df["do_predict"] == 1) & (df["&-action"] == action), f"exit_{side}"] = 1
        return df
"""
RL_CONFIG = {
    "train_cycles": 25,
    "add_state_info": True,
    "max_trade_duration_candles": 300,
    "max_training_drawdown_pct": 0.02,
    "cpu_count": 8,
    "model_type": "PPO",
    "policy_type": "MlpPolicy",
    "model_reward_parameters": {"rr": 1, "profit_aim": 0.025},
}


def stock_config(*changes):
    """The values of freqtrade's example, on hourly candles."""
    config = {
        "trading_mode": "futures",
        "margin_mode": "isolated",
        "max_open_trades": 5,
        "stake_currency": "USDT",
        "stake_amount": 200,
        "dry_run": True,
        "timeframe": "1h",
        "initial_state": "running",
        "exchange": {"name": "binance", "pair_whitelist": [BTC]},
        "entry_pricing": {"price_side": "same", "use_order_book": True, "order_book_top": 1},
        "exit_pricing": {"price_side": "other", "use_order_book": True, "order_book_top": 1},
        "pairlists": [{"method": "StaticPairList"}],
        "freqai": {
            "enabled": True,
            "identifier": "unique-id",
            "train_period_days": 15,
            "backtest_period_days": 7,
            "live_retrain_hours": 0,
            "feature_parameters": {
                "include_timeframes": ["1h"],
                "include_corr_pairlist": [ETH],
                "indicator_periods_candles": [10, 20],
                "include_shifted_candles": 2,
                "label_period_candles": 20,
                "DI_threshold": 0.9,
                "weight_factor": 0.9,
                "use_SVM_to_remove_outliers": True,
            },
            "data_split_parameters": {"test_size": 0.33, "random_state": 1},
            "model_training_parameters": {},
        },
    }
    return merged(config, *changes)


def switch(user, *arguments):
    """Its result, with each command as words, by its name."""
    text = user.ours("switch", "-c", "config.json", "--format", "json", *arguments)
    result = json.loads(text[text.index("{\n") :])
    return result | {"commands": {c[1]: c[1:] for c in map(shlex.split, result["commands"])}}
