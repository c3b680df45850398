"""The gate in freqtrade's own bot, beside its backtest's."""

import json

import numpy as np
import pandas as pd
import pytest

from freqai_ppo.replay.folder import candles_of, reverting_prices, write_pair
from harness.bots import CONTRARIAN, bot_trades, run_bot, stored_predictions
from harness.user_dir import BTC, ETH, FIRST_CANDLE

TURN = 24 * 71 + 12  # the candle from which prices trend, and no longer revert
COLUMNS = ["pair", "is_short", "open_date", "close_date", "exit_reason"]


def test_it_opens_and_closes_on_the_backtests_candles_across_a_restart(user):
    user.datadir = user.folder / "candles"
    for seed, pair in enumerate((BTC, ETH)):
        early = reverting_prices(seed, TURN, correlation=0.45)
        later = reverting_prices(seed + 9, 400, correlation=-0.25)
        prices = np.append(early[:-1], later * early[-1] / later[0])
        write_pair(user.datadir, pair, "1h", candles_of(prices, FIRST_CANDLE, "1h", seed))
    freqai = {"train_period_days": 20, "backtest_period_days": 4}
    both = {"exchange": {"pair_whitelist": [BTC, ETH]}, "freqai": freqai}
    settings = {"train_on": "whitelist", "trade_when": "record", "agents": 1, "slippage": 0.0002}
    changes = both, user.write_model(CONTRARIAN), {"stoploss": -0.99}
    user.backtest(*changes, timerange="20240307-20240309", **settings)

    log = "".join(run_bot(user, hours, extremes=True) for hours in (range(1, 70), range(70, 150)))
    assert log.count("INFO - The track record continues the backtest's") == 1
    assert "ERROR" not in log
    bots = json.loads(user.ours("report", "--bot", "--format", "json"))

    whole = user.backtest(*changes, timerange="20240307-20240318", **settings)
    opened, closed = json.loads(user.ours("report", "--format", "json"))["gate"]["changes"]
    assert bots["gate"]["changes"] == [opened, closed]
    assert opened["date"] > "2024-03-10T01"
    for word in ("OPENED", "CLOSED"):
        said = [text[text.index(f"The gate {word}") :][:50] for text in (log, whole)]
        assert said[0] == said[1]
    stored = stored_predictions(user).set_index("date_pred")["&-gate"]
    assert stored.tolist() == user.frame().set_index("date")["&-gate"][stored.index].tolist()

    traded = bot_trades(user)
    booked = user.trades().sort_values(["open_date", "pair"])
    assert traded[COLUMNS].to_numpy().tolist() == booked[COLUMNS].to_numpy().tolist()
    assert traded["close_date"].max() == pd.Timestamp(closed["date"])
    assert traded["exit_reason"].iat[-1] == "gate"
    assert bots["trades"] == len(traded)
    assert bots["profit_abs"] == pytest.approx(traded["close_profit_abs"].sum(), abs=0.02)
