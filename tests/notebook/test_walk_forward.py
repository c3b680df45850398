"""`walk_forward` on plain DataFrames."""

import numpy as np
import pandas as pd
import pytest

from freqai_ppo import walk_forward
from freqai_ppo.errors import UserError
from tests.followers import Follower
from tests.stand_in import SWING, candles_with

FRAME = candles_with(0.004).assign(**{"%-swing": SWING, "%-noise": np.sin(np.arange(1200.0) ** 2)})
SHORT = {"train_period_days": 20, "backtest_period_days": 15, "rl_config": {"trade_when": "always"}}


@pytest.fixture
def walk(tmp_path):
    usual = {"freqai": SHORT, "fee": 0.0001, "model": Follower, "folder": tmp_path / "nb"}
    return lambda frames, *dates, **options: walk_forward(frames, *dates, **usual | options)


def test_the_result_holds_what_following_the_feature_makes(walk, tmp_path):
    result = walk({"A/X": FRAME})
    held = result.positions["A/X"]
    assert (held.index[0], len(held), len(result.agents)) == (FRAME["date"][480], 720, 2)
    assert held.iloc[1:-1].tolist() == SWING[480:-2].tolist()  # from the open after each signal
    opens = FRAME["open"].to_numpy()[481::3]
    gross = SWING[480::3][: len(opens) - 1] @ (np.diff(opens) / opens[:-1])
    assert result.summary["profit_abs"] == pytest.approx(gross - 240 * 0.0002, abs=0.03)
    assert result.track_record["paper_profit"].sum() == pytest.approx(gross - 0.048, abs=0.05)
    opinions = result.importance.loc["indicator", "second_opinion"].to_dict()
    assert opinions == {"swing": "used and informative", "noise": "unused, and noise"}
    assert result.screen.loc["column", "informative"].to_dict() == {
        "%-swing": True,
        "%-noise": False,
    }
    assert "2 windows  2024-01-21 to 2024-02-20  nb@1  DataFrames\n" in repr(result)
    result.save_page(tmp_path / "page.html")
    assert "swing is low at -1: 100% of the push" in (tmp_path / "page.html").read_text("utf-8")


def test_frames_as_users_have_them_give_the_same_positions(walk):
    clean = walk({"A/X": FRAME}).positions
    naive = FRAME.assign(date=FRAME["date"].dt.tz_localize(None)).set_index("date")
    for frames in (
        {"A/X": naive.iloc[::-1]},
        {"A/X": FRAME.assign(date=FRAME["date"].dt.tz_convert("Asia/Tokyo").astype(str))},
        FRAME.assign(pair="A/X").set_axis([7] * 1200),
    ):
        result = walk(frames)
        pd.testing.assert_frame_equal(result.positions, clean)
    assert result.summary["trials"] == 1


def test_a_missing_candle_is_flat_and_another_idea_is_another_trial(walk):
    walk(FRAME)
    result = walk(FRAME.drop([700, 701]))
    assert result.positions["pair"][FRAME["date"][699:706]].tolist() == [1, -1, 0, 0, 1, 1, 1]
    assert result.summary["trials"] == 2


@pytest.mark.parametrize(
    ("exits", "name"),
    [
        ({"minimal_roi": {"0": 0.002}}, "ROI"),
        ({"trailing_stop": True, "trailing_stop_positive": 0.002}, "Trailing stops"),
    ],
)
def test_exits_count_in_validation_and_the_summary_says_what_they_cost(walk, exits, name):
    plain = walk(FRAME)
    result = walk(FRAME, **exits)
    validations = [each.agents[0].record.validation for each in (plain, result)]
    assert validations[0].trades < validations[1].trades
    assert validations[0].log_return > validations[1].log_return
    assert f"{name} closed" in repr(result)
    assert f"Without them, on paper: {plain.summary['profit_total']:+.1%}" in repr(result)
    assert result.summary["trials"] == 2


def test_one_slot_holds_one_pair_at_a_time(walk):
    result = walk({"A": FRAME, "B": FRAME}, max_open_trades=1)
    assert result.paper_positions.abs().sum(axis=1).max() == 1
    assert result.summary["on_paper"]


@pytest.mark.parametrize(
    ("frames", "options", "message"),
    [
        ([FRAME], {}, "a dict that has one for each pair"),
        (FRAME, {"fee": None}, "Pass the fee"),
        (FRAME, {"fee": 5}, "fee is 5. It must be a number from 0 to 0.1"),
        (FRAME, {"stoploss": 0.2}, "a share below 0"),
        (FRAME, {"minimal_roi": {"an hour": 0.1}}, "a profit for whole minutes"),
        (FRAME, {"minimal_roi": {"0": "5%"}}, "a profit, such as 0.05"),
        (FRAME, {"minimal_roi": dict.fromkeys(range(501), 0.1)}, "the limit is 500"),
        (FRAME, {"trailing_stop": True}, "needs a distance"),
        (FRAME, {"trailing_stop_positive": 0.01}, "need trailing_stop=True"),
        (FRAME, {"max_open_trades": 0}, "max_open_trades is 0"),
        (FRAME, {"model": dict}, "a subclass of freqai_ppo.PPOModel"),
        (FRAME, {"can_short": False}, "long and short, not long only"),  # as this fit's agent is
        (FRAME, {"timerange": "2024"}, "Write it like"),
        (FRAME, {"freqai": None}, "No dates are left to trade"),
        (FRAME, {"freqai": {"rl_config": {"agent": 1}}}, "Did you mean agents?"),
        (FRAME.drop(columns="date"), {}, "a `date` column or an index of dates"),
        (FRAME.filter(regex="^[^%]"), {}, "has no features"),
        (FRAME.assign(open="n/a"), {}, "has the open n/a at 2024-01-01 UTC"),
        (pd.concat([FRAME, FRAME.tail(1)]), {}, "the date 2024-02-19 23:00 UTC twice"),
        ({"A": FRAME, "B": FRAME[::4]}, {}, "B has longer candles"),
    ],
)
def test_a_mistake_gets_its_cause_and_nothing_is_stored(walk, tmp_path, frames, options, message):
    with pytest.raises(UserError, match=message):
        walk(frames, **options)
    assert not list(tmp_path.iterdir())


def test_by_default_the_gate_decides_and_a_verdict_is_one_line_above_the_importance(walk, caplog):
    with caplog.at_level("INFO"):
        result = walk(FRAME, freqai=SHORT | {"rl_config": {}})
    assert result.summary["trade_when"] == "record"
    assert not result.positions["pair"].iloc[:48].any()
    assert result.positions["pair"].iloc[-48:].any()
    table = next(text for text in caplog.messages if text.startswith("Feature importance  pair"))
    verdict, blank, heading, *_ = table.splitlines()[1:]
    assert verdict.startswith("  Validated 2024-01-16 to 2024-01-21: edge, as its +")
    assert (blank.strip(), heading.split()[0]) == ("", "indicator")


def test_positions_hold_the_side_times_the_share_of_their_entry(walk):
    rl_config = SHORT["rl_config"] | {"volatility_target": 0.4}
    result = walk(FRAME, freqai=SHORT | {"rl_config": rl_config})
    volatility = np.sqrt((np.log(FRAME["open"]).diff() ** 2).rolling(120).mean() * 24 * 365)
    shares = (0.4 / volatility)[480::3].repeat(3).to_numpy()  # it reverses on every third candle
    for held in (result.positions, result.paper_positions):
        np.testing.assert_allclose(held["pair"][1:-1], (SWING[480:] * shares)[:-2], 1e-6)
    whole = walk(FRAME).track_record["paper_profit"].sum()
    assert result.track_record["paper_profit"].sum() == pytest.approx(whole * shares.mean(), 0.05)
