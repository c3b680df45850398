"""`load_frames` and `walk_forward` beside freqtrade's own backtester."""

import shutil

import numpy as np
import pandas as pd
import pytest

from freqai_ppo import load_frames, walk_forward
from freqai_ppo.errors import UserError
from harness.user_dir import BTC, ETH, STRATEGY, TIMERANGE
from tests.docs import example
from tests.followers import Follower

EXPANDED = f"""{STRATEGY}
    def feature_engineering_expand_all(self, dataframe, period, metadata, **kwargs):
        return dataframe.assign(**{{"%-change": dataframe["close"].pct_change(period)}})
"""
NOTEBOOK = """
import pandas as pd
from freqai_ppo import load_frames, walk_forward

frames = load_frames("config.json", "{timerange}", datadir="candles")
for pair, frame in frames.items():
    frame.to_parquet("frame.parquet")
    frames[pair] = pd.read_parquet("frame.parquet")
result = walk_forward(frames)
why = result.agents[-1].explain(frames[pair], position=0)
joined = pd.concat(frames.values()).sample(frac=1, random_state=0)
joined.attrs = frames[pair].attrs
pd.testing.assert_frame_equal(walk_forward(joined).paper_positions, result.paper_positions)
pd.to_pickle((result.positions, result.summary, why), "result.pkl")
"""
PAIRS = {
    "stoploss": -0.006,
    "exchange": {"pair_whitelist": [BTC, ETH]},
    "freqai": {"feature_parameters": {"include_corr_pairlist": [BTC]}},
}
SPOT = {"trading_mode": "spot", "margin_mode": "", "exchange": {"pair_whitelist": ["ETH/USDT"]}}


def in_a_notebook(user, code):
    (user.folder / "cells.py").write_text(code)
    user.launch("harness.script", "cells.py")
    return user.wait()


def held(trades, dates, step):
    """From freqtrade's trades. A stop fires within a candle, which was held too."""
    positions = pd.Series(0.0, dates)
    for trade in trades.itertuples():
        last = trade.close_date - step * int(trade.exit_reason != "stop_loss")
        positions[trade.open_date : last] = -1 if trade.is_short else 1
    return positions


@pytest.mark.parametrize(
    ("changes", "rl_config"),
    [(PAIRS, {"train_on": "whitelist", "history_days": "all", "trade_when": "record"}), (SPOT, {})],
    ids=["shared futures with funding and a gate", "spot"],
)
def test_the_positions_are_the_backtests_candle_for_candle(user, changes, rl_config):
    user.datadir = shutil.copytree(user.datadir, user.folder / "candles")
    for path in user.datadir.glob("futures/*funding_rate.feather"):
        pd.read_feather(path).assign(open=0.0007).to_feather(path)
    user.write_strategy(source=EXPANDED)
    user.backtest(changes, agents=1, train_cycles=15, **rl_config)
    in_a_notebook(user, NOTEBOOK.format(timerange=TIMERANGE))
    positions, summary, why = pd.read_pickle(user.folder / "result.pkl")
    for pair in changes["exchange"]["pair_whitelist"]:
        booked = held(user.trades(pair), positions.index, pd.Timedelta("1h"))
        assert booked.diff().abs().sum() > 10
        assert positions[pair].tolist() == booked.tolist()
    assert summary["profit_abs"] == pytest.approx(user.result()["profit_total_abs"], abs=0.05)
    actions = user.frame(ETH).set_index("date")["&-action_if_flat"]["2024-03-20":"2024-03-29"]
    np.testing.assert_array_equal(why.set_index("date")["action"][actions.index], actions)
    assert [path.name for path in user.models.parent.iterdir()] == ["ppo"]


def test_funding_is_lost_in_silence_neither_from_its_file_nor_from_the_frame(local_user):
    datadir = shutil.copytree(local_user.datadir, local_user.folder / "candles")
    for path in datadir.glob("futures/*funding_rate.feather"):
        rates = pd.read_feather(path).query("date >= '2024-02-20 00:00Z'")
        rates.assign(open=0.0007).reset_index(drop=True).to_feather(path)
    local_user.configure()
    frames = load_frames("config.json", TIMERANGE, datadir=datadir)
    (caveat,) = walk_forward(frames, model=Follower, folder="run").summary["caveats"]
    assert caveat.startswith(f"{BTC}: funding is missing before 2024-02-20")
    with pytest.raises(UserError, match=f"{BTC} pays funding, and has lost the columns that"):
        walk_forward({BTC: frames[BTC].filter(regex="^date|^open|%")}, model=Follower)


def test_the_documented_idea_runs(user):
    user.configure(agents=1, train_cycles=2)
    shutil.copy(user.folder / "config.json", user.user_data)
    shutil.copytree(user.datadir, user.user_data / "data" / "binance")
    code = example("idea").replace("20230101-20250101", TIMERANGE)
    assert "1 pair, 2 windows" in in_a_notebook(user, code)
    assert "weekend" in (user.folder / "idea.html").read_text("utf-8")


def test_the_reward_of_the_configs_model_is_not_dropped(local_user):
    model = local_user.write_model("    def reward(step):\n        return step.log_return")
    local_user.configure(model)
    frames = load_frames("config.json", TIMERANGE, datadir=local_user.datadir)
    with pytest.raises(UserError, match=r"Import it, and pass model=Own\."):
        walk_forward(frames)
