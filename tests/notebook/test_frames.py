"""Every public function reads a frame alike: in any order, by pair, and with nothing lost."""

from dataclasses import replace

import gymnasium
import numpy as np
import pandas as pd
import pytest
from stable_baselines3 import PPO

from freqai_ppo import feature_importance, load_agent, walk_forward
from freqai_ppo.data.pair import pair_data
from freqai_ppo.errors import UserError
from freqai_ppo.market.prices import Costs
from freqai_ppo.storage.agent_file import export
from freqai_ppo.walkforward.dictionary import dictionary_of
from harness.arrays import config_of, spec_for, window_from
from tests.followers import Follower
from tests.rules import fit_follower
from tests.stand_in import SWING, candles_with

A = candles_with(0.004).assign(**{"%-swing": SWING, "pair": "A/X"})
B = candles_with(-0.002).assign(**{"%-swing": -SWING, "pair": "B/X"})
B[["open", "high", "low", "close"]] *= 50
BOTH = pd.concat([A, B], ignore_index=True)
SHUFFLED = A.sample(frac=1, random_state=0)
ALWAYS = {"rl_config": {"trade_when": "always"}}
SHORT = {"train_period_days": 20, "backtest_period_days": 15} | ALWAYS
LONG = {"train_period_days": 280, "backtest_period_days": 140} | ALWAYS
WEEKDAYS = pd.bdate_range("2020-01-06", periods=len(A))
SESSIONS = pd.DatetimeIndex(
    [day + pd.Timedelta(hours=9.5 + hour) for day in WEEKDAYS[30:] for hour in range(7)],
    tz="America/New_York",
)[: len(A)]


def follower(width=1, **costs):
    data = pair_data(A, spec_for(), ("%-swing",), width)
    agent = fit_follower(dictionary_of(window_from(data, 800, config_of())))
    return replace(agent, record=replace(agent.record, costs=Costs(0.0, **costs)))


AGENT = follower()


def rule(frame):
    """It looks back a row, so that rows out of order or of another pair would show."""
    return np.where(frame["%-swing"].rolling(2, min_periods=1).sum() > 0, 1, 2)


def swing_value(policy, frame, prices="open", **options):
    return feature_importance(policy, frame, prices=prices, **options).loc["%-swing", "value"]


def following(frame):
    """The log return of following the swing at no cost: a trade for each three candles."""
    opens = frame["open"].to_numpy()
    edges = np.append(opens[1:-1:3], opens[-1])
    return np.log1p(frame["%-swing"].to_numpy()[::3] * np.diff(edges) / edges[:-1]).sum()


@pytest.fixture
def walk(tmp_path):
    usual = {"freqai": SHORT, "fee": 0.0001, "model": Follower, "folder": tmp_path / "nb"}
    return lambda frames, *dates, **options: walk_forward(frames, *dates, **usual | options)


@pytest.fixture(params=["walk_forward", "log_return", "agent's importance", "rule's importance"])
def read(request, walk):
    """Each function that books a frame's prices, as one figure."""
    return {
        "walk_forward": lambda frame: walk(frame, stoploss=-0.01).summary["profit_abs"],
        "log_return": follower(stoploss=-0.01).log_return,
        "agent's importance": lambda frame: swing_value(follower(stoploss=-0.01), frame),
        "rule's importance": lambda frame: swing_value(rule, frame),
    }[request.param]


def test_rows_in_any_order_and_dates_in_any_form_give_the_clean_result(read):
    clean = read(A)
    assert clean > 0.5
    for frame in (
        A[::-1],
        SHUFFLED.reset_index(drop=True),
        SHUFFLED.set_index("date").rename_axis(None),
        SHUFFLED.set_index(["pair", "date"]),
        SHUFFLED.assign(date=SHUFFLED["date"].dt.tz_convert("Asia/Tokyo").astype(str)),
        SHUFFLED.rename(columns={"date": "Date", "high": "High", "low": "LOW"}),
    ):
        assert read(frame) == clean


def test_several_pairs_give_the_same_however_they_are_mixed(read):
    clean = read(BOTH)
    assert clean != read(A)
    assert read(BOTH.sort_values("date")) == clean
    assert read(BOTH[::-1].astype({"pair": pd.CategoricalDtype(["C/X", "B/X", "A/X"])})) == clean


def test_a_log_return_is_the_mean_of_what_each_pairs_trades_make():
    assert AGENT.log_return(SHUFFLED) == pytest.approx(following(A))
    mixed = BOTH.sample(frac=1, random_state=0)
    assert AGENT.log_return(mixed) == pytest.approx((following(A) + following(B)) / 2)


@pytest.mark.parametrize("policy", [AGENT, rule], ids=["agent", "function"])
def test_a_features_value_on_several_pairs_is_its_mean_on_each(policy):
    turned = {"perturbation": lambda values, _: -values, "fraction": 0.5}
    each = [swing_value(policy, frame, **turned) for frame in (A, B)]
    mixed = BOTH.sort_values("date")
    assert swing_value(policy, mixed, **turned) == pytest.approx(np.mean(each))
    assert not {"date", "pair"} & set(feature_importance(policy, mixed).index)


def test_an_agents_answers_come_in_the_frames_own_order():
    mixed = BOTH.sample(frac=1, random_state=0)
    sides = np.where(BOTH["%-swing"] > 0, 1, 2)
    assert AGENT.action_table(mixed)[:, 0].tolist() == sides[mixed.index].tolist()
    held = pd.Series(sides).groupby(BOTH["pair"]).shift(fill_value=0)
    assert AGENT.explain(mixed)["held"].to_dict() == held.to_dict()
    wide = replace(AGENT, conv_width=2)
    seen = wide.observations(mixed, 0)[np.argsort(mixed.index)]
    assert np.sign(seen[1201:, :2]).tolist() == np.c_[-SWING[:-1], -SWING[1:]].tolist()
    assert seen[1200, 0] == 0  # the second pair's first row does not look back on the first pair


@pytest.mark.parametrize("policy", [AGENT, rule], ids=["agent", "function"])
def test_prices_are_matched_to_their_rows_by_label_or_by_date(policy):
    clean = swing_value(policy, A, A["open"].to_numpy())
    longer = pd.concat([A, A.assign(date=A["date"] + pd.Timedelta("100D"))]).set_index("date")
    for frame, prices in (
        (A, SHUFFLED["open"]),
        (SHUFFLED, A["open"]),
        (SHUFFLED, SHUFFLED["open"].to_numpy()),
        (SHUFFLED, longer["open"]),
        (A, SHUFFLED[["date", "open"]].reset_index(drop=True)),
        (A, BOTH.sample(frac=1, random_state=0)),
    ):
        assert swing_value(policy, frame, prices) == clean


def test_a_policys_series_is_matched_by_its_labels():
    def sorting(frame):
        return pd.Series(rule(frame), frame.index).sort_values()

    assert swing_value(sorting, A) == swing_value(rule, A)


def test_a_function_may_read_the_date_and_an_sb3_model_is_not_given_it():
    table = feature_importance(lambda f: f["date"].dt.hour > 11, A, groups={"clock": ["date"]})
    assert table.loc["clock", "reliance"] > 0.1
    model = PPO("MlpPolicy", gymnasium.make("Pendulum-v1"), seed=0, device="cpu")
    inputs = ["%-swing", "high", "low"]
    plain, dated = (
        feature_importance(model, frame) for frame in (A[inputs], SHUFFLED[[*inputs, "date"]])
    )
    pd.testing.assert_frame_equal(dated, plain)


@pytest.mark.parametrize(
    ("column", "price"),
    [("open", -3.0), ("open", 0.0), ("open", np.nan), ("high", np.inf), ("low", 0.0), ("low", "-")],
)
def test_a_bad_price_after_the_last_training_is_refused_with_its_pair_and_date(
    read, tmp_path, column, price
):
    frame = BOTH.assign(**{column: BOTH[column].astype(object).mask(BOTH.index > 2349, price)})
    with pytest.raises(UserError, match=f"B/X has the {column} {price} at 2024-02-17 22:00 UTC"):
        read(frame.sample(frac=1, random_state=0))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (BOTH.assign(pair=BOTH["pair"].mask(BOTH.index > 2396)), "no pair in 3 of its rows.*2397"),
        (BOTH.drop(columns="pair"), "2024-01-01 UTC twice.* `pair` column"),
        (A.assign(date=A["date"].mask(A.index == 7)), "no date in row 7"),
        (A.assign(date="soon"), "dates that cannot be read"),
        (A.rename(columns={"high": "High", "close": "HIGH"}), "2 columns for its high"),
        (A.assign(funding_at_open=np.inf), "A/X has the funding_at_open inf at 2024-01-01"),
    ],
    ids=["no pair", "unnamed pairs", "no date", "text", "two highs", "funding"],
)
def test_rows_that_cannot_be_read_are_refused_by_all(read, frame, message):
    with pytest.raises(UserError, match=message):
        read(frame)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prices": ["n/a"] * len(A)}, "the open n/a at 2024-01-01"),
        ({"prices": A["open"].mask(A.index == 1, np.inf), "fraction": 0.5}, "inf at 2024-01-01 01"),
        ({"prices": A.set_index("date")["open"][:-1]}, "the open nan at 2024-02-19 23:00"),
    ],
)
def test_prices_that_are_passed_apart_are_checked_too(options, message):
    with pytest.raises(UserError, match=message):
        feature_importance(rule, A, **options)


def test_prices_whose_labels_are_off_by_a_row_are_refused():
    with pytest.raises(UserError, match="another index than the frame"):
        feature_importance(rule, A[1:-1], prices=A["open"][2:])


def test_positions_as_floats_are_refused_and_an_exposure_is_booked():
    with pytest.raises(UserError, match=r"gave 2\.0.*astype\(int\)"):
        swing_value(lambda frame: rule(frame).astype(float), A)
    exposure = swing_value(lambda frame: 3.0 - 2 * rule(frame), A)
    assert exposure == pytest.approx(swing_value(rule, A))


def test_a_pair_without_the_agents_features_does_not_dilute_the_mean():
    with pytest.raises(UserError, match=r"B/X has no row with all the features.*%-swing"):
        AGENT.log_return(pd.concat([A, B.drop(columns="%-swing")]))


@pytest.mark.parametrize("name", ["low", "Low"])
def test_a_low_fires_a_stop_even_with_no_high_beside_it(name):
    frame = pd.DataFrame({"open": 100.0, "%-swing": 1.0, name: [100, 100, 95, 100, 100]})
    assert follower(stoploss=-0.01).log_return(frame) == pytest.approx(np.log(0.99))


def test_funding_is_paid_from_the_frames_columns_or_from_a_series():
    frame = A[:5].assign(open=100.0, high=100.0, low=100.0, **{"%-swing": 1.0})
    paid = np.log(0.98)
    assert AGENT.log_return(frame.assign(funding_at_open=[0, 0, 2, 0, 0])) == pytest.approx(paid)
    funding = pd.Series(2.0, frame["date"][2:3])
    assert AGENT.log_return(frame[::-1], funding) == pytest.approx(paid)
    with pytest.raises(UserError, match="one pair's payments"):
        AGENT.log_return(BOTH, funding)
    with pytest.raises(UserError, match="indexed by their dates"):
        AGENT.log_return(frame, funding.to_numpy())


def test_a_missing_candle_is_flat_for_an_agent_and_for_a_function_too():
    frame = A[:9].assign(open=[100.0] * 5 + [200.0] * 4, **{"%-swing": 1.0})
    frame = frame[["date", "open", "%-swing"]]
    assert AGENT.log_return(frame) == pytest.approx(np.log(2))
    assert AGENT.log_return(frame.drop([3, 4])) == 0
    longer = pd.concat([frame, frame.assign(date=frame["date"] + pd.Timedelta("9h"), open=200.0)])
    closed = {"perturbation": lambda values, _: 0 * values}
    values = [
        swing_value(lambda rows: rows["%-swing"], rows, **closed)
        for rows in (longer, longer.iloc[np.r_[:3, 5:18]])
    ]
    assert values == pytest.approx([np.log(2), 0])


@pytest.mark.parametrize(
    ("dates", "freqai", "first"),
    [
        (WEEKDAYS, LONG, 200),
        (WEEKDAYS.tz_localize("America/New_York"), LONG, 200),
        (WEEKDAYS.tz_localize("Asia/Tokyo"), LONG, 200),
        (pd.date_range("2020-01-06", periods=len(A), tz="Europe/London"), LONG, 280),
        # Forty sessions, and the hour by which the clocks have gone forward
        (SESSIONS, {"train_period_days": 56, "backtest_period_days": 28} | ALWAYS, 281),
    ],
    ids=["weekdays", "New York", "Tokyo", "every day in London", "seven hours a day"],
)
def test_a_position_is_held_while_the_market_is_closed(walk, dates, freqai, first):
    frame = A.assign(date=dates)
    result = walk(frame, freqai=freqai, fee=0)
    held = result.positions["A/X"]
    assert held.index.tolist() == pd.to_datetime(dates[first:], utc=True).tolist()
    assert held.iloc[1:-1].tolist() == SWING[first:-2].tolist()

    turns = [first, *(row for row in range(first + 1, len(A) - 2) if row % 3 == 0), len(A) - 2]
    opens = A["open"].to_numpy()[np.add(turns, 1)]
    profits = SWING[turns[:-1]] * np.diff(opens) / opens[:-1]
    assert result.summary["profit_abs"] == pytest.approx(profits.sum())
    # The rule does foretell these prices, so that caveat is due. None about gaps is.
    assert [caveat[:10] for caveat in result.summary["caveats"]] == ["LEAK ALARM"]
    assert result.screen.loc["column", "informative"].all()
    assert AGENT.log_return(frame) == pytest.approx(following(A))


def test_yearly_figures_count_the_days_on_which_the_market_is_open(walk):
    daily = pd.date_range(WEEKDAYS[0], periods=len(A))
    every_day = walk(
        A.assign(date=daily), freqai=LONG | {"train_period_days": 200, "backtest_period_days": 100}
    )
    weekdays = walk(A.assign(date=WEEKDAYS), freqai=LONG)
    assert weekdays.summary["profit_abs"] == pytest.approx(every_day.summary["profit_abs"])
    fewer = pytest.approx((5 / 7) ** 0.5, abs=0.025)
    assert weekdays.summary["sharpe"] / every_day.summary["sharpe"] == fewer
    least = [each.agents[0].record.validation.detectable_sharpe for each in (weekdays, every_day)]
    assert least[0] / least[1] == fewer


@pytest.mark.parametrize("history", [None, "all"])
@pytest.mark.parametrize("monday", ["2007-01-01", "1968-01-01"])
def test_a_stocks_early_years_are_learnt_from_and_traded(walk, monday, history):
    freqai = LONG | {"rl_config": {"trade_when": "always", "history_days": history, "refit": False}}
    dates = pd.bdate_range(monday, periods=len(A), tz="UTC")
    early, late = (walk(A.assign(date=each), freqai=freqai) for each in (dates, WEEKDAYS))
    assert early.agents[0].record.window.start == dates[0]
    assert early.summary["profit_abs"] == pytest.approx(late.summary["profit_abs"])


def test_an_index_of_names_is_not_taken_for_dates():
    frame = A.drop(columns="date").set_axis(["MAR"] * len(A))
    assert AGENT.log_return(frame) == pytest.approx(following(A))


@pytest.mark.slow
def test_ppo_looks_back_over_a_weekend():
    quick = {"trade_when": "always", "agents": 1, "cpu_count": 1}
    freqai = LONG | {"conv_width": 6, "backtest_period_days": 2000, "rl_config": quick}
    frame = A.assign(date=WEEKDAYS)
    result = walk_forward(frame, freqai=freqai, fee=0.0001)
    held = result.positions["A/X"].iloc[1:-1]
    assert (held[held.index.day_of_week == 0] != 0).mean() > 0.5
    assert result.agents[0].observations(frame, 0)[5:, :6].all()


@pytest.mark.parametrize("dates", [WEEKDAYS, SESSIONS], ids=["days", "hours"])
def test_an_agent_of_a_market_that_closes_decides_on_its_last_few_rows(walk, tmp_path, dates):
    frame = A.assign(date=dates)
    windows = LONG if dates is WEEKDAYS else {"train_period_days": 90} | ALWAYS
    trained = walk(frame, freqai=SHORT | windows | {"conv_width": 6}).agents[-1]
    (tmp_path / "agent.zip").write_bytes(export([trained]))
    agent = load_agent(tmp_path / "agent.zip")
    latest = [agent.action_table(frame[stop - 6 : stop])[-1] for stop in range(101, 121)]
    assert np.all(latest)
    np.testing.assert_array_equal(latest, agent.action_table(frame)[100:120])


@pytest.mark.parametrize("policy", [AGENT, rule], ids=["agent", "rule"])
@pytest.mark.parametrize("frame", [A, BOTH], ids=["one pair", "two"])
def test_the_dates_and_pairs_of_the_prices_serve_features_that_have_none(policy, frame):
    mixed = frame.sample(frac=1, random_state=0)
    value = swing_value(policy, mixed[["%-swing"]], mixed[["date", "pair", "open"]])
    assert value == pytest.approx(swing_value(policy, frame[["date", "pair", "open", "%-swing"]]))


def test_an_arrays_rows_are_those_of_its_prices():
    def value(frame):
        features = frame[["%-swing"]].to_numpy()
        prices = frame[["date", "open"]]
        table = feature_importance(lambda f: np.where(f[0] > 0, 1, 2), features, prices=prices)
        return table["value"].item()

    assert value(SHUFFLED) == pytest.approx(value(A))


def test_the_only_column_of_dates_is_the_date_whatever_its_name(read):
    assert read(SHUFFLED.rename(columns={"date": "timestamp"})) == pytest.approx(read(A))
    with pytest.raises(UserError, match="has dates in opened, closed"):
        read(A.assign(opened=A["date"], closed=A["date"]).drop(columns="date"))


def test_a_pair_with_too_few_rows_to_measure_is_named():
    with pytest.raises(UserError, match="B/X needs 10 rows"):
        swing_value(rule, pd.concat([A, B[:1]], ignore_index=True))


def test_a_position_stays_on_a_day_when_only_another_pairs_market_is_open(walk):
    stock = A.assign(date=WEEKDAYS)
    coin = B.assign(date=pd.date_range(WEEKDAYS[0], periods=len(B)))
    held = walk(pd.concat([stock, coin]), freqai=LONG).positions["A/X"]["2021":"2022"]
    sundays = held[held.index.day_of_week == 6][1:]
    assert sundays.tolist() == held[sundays.index - pd.Timedelta("2D")].tolist()
    assert sundays.all()


def test_a_feature_with_a_large_offset_gives_the_same_profit(walk):
    offset = A.assign(**{"%-swing": 1e9 + SWING})
    assert walk(offset).summary["profit_abs"] == walk(A).summary["profit_abs"] > 1


def test_keys_that_do_nothing_are_named(walk, caplog):
    walk(A, freqai=SHORT | {"zzz": 1, "rl_config": {"hooks": ["json:dumps"]}})
    assert "ignores them: zzz" in caplog.text
    assert "does not run rl_config.hooks" in caplog.text


@pytest.mark.parametrize(
    ("frames", "freqai", "message"),
    [
        (A, {"train_period_day": 30}, "Did you mean train_period_days?"),
        (A, {"trade_when": "edge"}, "Did you mean freqai.rl_config.trade_when?"),
        (A, {"stoploss": -0.1}, "stoploss is an argument of walk_forward itself"),
        (A, {"freqai": {"conv_width": 2}}, 'Pass what the "freqai" block holds'),
        ({"A/X": BOTH}, {}, "A/X has rows of several pairs: A/X, B/X"),
        (A.assign(date=A["date"].mask(A.index == 9, "2024-01-01 09:20Z")), {}, "09:20 UTC, betw"),
    ],
)
def test_what_walk_forward_would_drop_is_refused(walk, tmp_path, frames, freqai, message):
    with pytest.raises(UserError, match=message):
        walk(frames, freqai=SHORT | freqai)
    assert not list(tmp_path.iterdir())


def test_a_futures_frame_that_never_had_funding_gets_a_caveat(walk):
    frame = A.copy()
    costs = {"fee": 0.0, "liquidation": [1.0, 0.95]}
    wallet = {"currency": "X", "balance": 9, "capital": 9, "tradable": 1, "stake": 1, "slots": 1}
    noted = {"trading_mode": "futures", "costs": costs, "wallet": wallet | {"pairs": ["A/X"]}}
    frame.attrs = {"freqai_ppo": noted}
    assert walk(frame).summary["caveats"][-1:] == [
        "A/X: funding is missing from 2024-01-01 to 2024-02-19, and counts as zero there."
    ]
