"""Whatever is stored is read back the same, under keys that never change."""

import json
from dataclasses import fields, is_dataclass, replace
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from freqai_ppo import load_agent
from freqai_ppo.agent import record as rec
from freqai_ppo.agent.policy import MlpPolicy
from freqai_ppo.agent.predictions import Predictions
from freqai_ppo.agent.reasons import Reason, Reasons
from freqai_ppo.agent.vote import Ballot
from freqai_ppo.evaluation.booked import BookedOrder, BookedTotal, BookedTrade
from freqai_ppo.evaluation.bot_activity import Decision, Fill, Status
from freqai_ppo.evaluation.gate import GateRule
from freqai_ppo.evaluation.out_of_sample import BotTerms, OutOfSample
from freqai_ppo.evaluation.performance import Headline
from freqai_ppo.evaluation.shortfall import Shortfall
from freqai_ppo.evaluation.track_record import Origin
from freqai_ppo.market.exits import Exits, TrailingStop
from freqai_ppo.market.prices import Costs, Prices
from freqai_ppo.market.table import settle
from freqai_ppo.market.wallet import CLAIM, LeastOrder, Wallet
from freqai_ppo.screening.screen import Relation, Screen
from freqai_ppo.storage import formats
from freqai_ppo.storage.agent_file import export, with_agent
from freqai_ppo.storage.bot_status import add_fill, load_fills, load_status, save_status
from freqai_ppo.storage.candle_log import CandleLog
from freqai_ppo.storage.prediction_log import PredictionLog

V1 = Path(__file__).parent / "v1"
# A key may be added here, if its field has a default. To rename one would break users' files.
KEYS = {
    Costs: "fee slippage leverage stoploss liquidation exits sees_best_price",
    Exits: "candle_minutes roi ignore_roi_if_entry_signal trailing",
    TrailingStop: "positive offset only_offset_is_reached order_timeout",
    rec.Span: "start split end",
    rec.Validation: "verdict log_return luck p_value buy_and_hold sharpe drawdown trades long "
    "short checkpoints trials detectable_sharpe foresight",
    rec.MemberResult: "log_return curve",
    rec.Importance: "feature reliance value value_low value_high significant gross fees error "
    "gross_error direction agreement columns strongest",
    rec.Response: "feature readings exposure",
    rec.Baseline: "log_return trades rounds enter leave gains booster",
    rec.Record: "pair mode timeframe trading_mode costs fingerprint fingerprint_parts settings "
    "steps seconds window validation agents importance groups responses importance_method baseline "
    "pairs refitted restarted voters",
    rec.Voter: "name sharpe error weight feature",
    Wallet: "currency balance capital tradable stake slots pairs since least_last_stake "
    "volatility_target least_orders has_hindsight",
    LeastOrder: "value coins",
    GateRule: "opens closes",
    BookedTotal: "profit trades",
    BookedOrder: "time coins price fee",
    BookedTrade: "pair orders leverage funding profit ratio reason rule",
    Shortfall: "first missed held",
    Origin: "number strategy model source note made settings rules epochs",
    Status: "mode timeframe trade_when retrain_hours slippage written stopped decisions",
    Decision: "pair candle position held action obstacle trained_until verdict reasons ballots",
    Fill: "pair order time side buys price kind tag profit candle held reasons mode ballots",
    Headline: "start end pairs trades as_traded no_gate proven doubt on_paper",
    Relation: "column detail groups correlations horizon score p_value by_year break_even_fee",
    Screen: "start end pairs candle_seconds horizons years fee hurdle detectable_sharpe relations",
}
FLOATS = st.floats(allow_nan=False, allow_infinity=False)
TEXT = st.text('a/é"\\\n', max_size=4)
PLAIN = {
    float: FLOATS,
    int: st.integers(),
    bool: st.booleans(),
    str: TEXT,
    NoneType: st.none(),
    datetime: st.datetimes(timezones=st.just(UTC)),
    Any: st.none() | FLOATS | TEXT,
}
few = settings(max_examples=15)


def values(kind):
    """Draw what this annotation allows, as far as JSON holds it."""
    if kind in PLAIN:
        return PLAIN[kind]
    if is_dataclass(kind) or kind in (Reason, Ballot):
        hints = get_type_hints(kind)
        hints.pop("repeats", None)
        return st.builds(kind, **{name: values(hint) for name, hint in hints.items()})
    if ... in get_args(kind):
        return st.lists(values(get_args(kind)[0]), max_size=2).map(tuple)
    inner = [values(each) for each in get_args(kind)]
    if get_origin(kind) is UnionType:
        return st.one_of(inner)
    if get_origin(kind) is tuple:
        return st.tuples(*inner)
    return st.dictionaries(*inner, max_size=2) if len(inner) == 2 else st.lists(*inner, max_size=2)


RECORDS = values(rec.Record)


def test_the_stored_keys_are_those_of_version_1():
    for kind, keys in KEYS.items():
        assert {field.name for field in fields(kind)} - {"repeats"} == set(keys.split())
    assert set(formats.stored(rec.Importance("a"))) == set(KEYS[rec.Importance].split())


@few
@given(RECORDS)
def test_a_record_is_read_back(record):
    again = formats.read_record(formats.write_record(record))
    assert again == record
    assert again.window.end.tzinfo is UTC


@pytest.mark.parametrize("kind", [Wallet, BookedTrade, Shortfall, Origin, Headline, Screen])
@few
@given(data=st.data())
def test_a_part_of_a_run_is_read_back(kind, data):
    part = data.draw(values(kind))
    assert formats.made(kind, json.loads(formats.write_json("run", {"part": part}))["part"]) == part


@few
@given(st.lists(st.builds(BotTerms, PLAIN[datetime], RECORDS, PLAIN[int], TEXT), max_size=2))
def test_open_stretches_are_read_back(stretches):
    assert formats.read_open(formats.write_open(stretches)) == stretches


@few
@given(values(Status), st.lists(values(Fill), unique_by=lambda fill: fill.order, max_size=3))
def test_a_status_and_its_fills_are_read_back(tmp_path_factory, status, fills):
    folder = tmp_path_factory.mktemp("bot")
    save_status(folder, status)
    for fill in fills:
        add_fill(folder, fill)
    assert (load_status(folder), load_fills(folder)) == (status, fills)


@few
@given(
    record=RECORDS,
    groups=values(rec.Groups),
    prices=arrays(float, (5, 4)),
    table=arrays(np.int8, (4, 3)),
    rule=st.none() | TEXT,
    reasons=st.none() | st.lists(values(Reason), min_size=1, max_size=3),
)
def test_a_traded_window_is_read_back(record, groups, prices, table, rule, reasons):
    window = OutOfSample(
        record=record,
        times=3600 * np.arange(4),
        prices=Prices(*prices[:3], prices[3:].T),
        table=table,
        levels=0,
        log_returns=[0.1],
        groups=groups,
        trade_when=rule,
        followed=None if rule is None else table[::-1],
        signals=None if rule else table[:, [0, 1, 2, 0]],
        claims=np.array([(1.5, 0.25)] * 4, CLAIM) if rule else None,
        reasons=reasons and Reasons.listing([(0, 1, reasons)]),
    )

    def contents(traded):
        inner = {"prices": traded.prices.arrays, "reasons": traded.reasons and vars(traded.reasons)}
        return {field.name: getattr(traded, field.name) for field in fields(traded)} | inner

    again = formats.read_traded(formats.write_traded(window))
    np.testing.assert_equal(contents(again), contents(window))


@few
@given(
    widths=st.lists(st.integers(1, 4), min_size=1, max_size=3),
    members=st.integers(1, 3),
    chosen=st.none() | st.integers(0, 2),
    is_refitted=st.booleans(),
    is_exported=st.booleans(),
)
def test_an_agent_is_read_back_with_its_members_in_their_roles(
    tmp_path_factory, widths, members, chosen, is_refitted, is_exported
):
    rng = np.random.default_rng(0)

    def policy(hidden):
        sizes = [6, *hidden, 3]
        weights = [rng.random(shape, np.float32) for shape in pairwise(sizes)]
        return MlpPolicy(tuple(weights), tuple(rng.random(n, np.float32) for n in sizes[1:]))

    team = tuple(policy(widths) for _ in range(members))
    judged = policy([members * n for n in widths]) if chosen is None else team[chosen % members]
    agent = replace(
        load_agent(V1 / "export.zip"),
        members=team,
        policy=policy(widths) if is_refitted else judged,
        before_refit=judged if is_refitted else None,
    )
    path = tmp_path_factory.mktemp("agent") / "agent.zip"
    path.write_bytes(export([agent]) if is_exported else with_agent(b"", agent))

    def contents(each):
        roles = ([each.policy, each.judged], each.members, each.others)
        keys = [[policy.key for policy in role] for role in roles]
        return keys, each.features, each.record, each.scaling.mean.tolist(), each.last_row.tolist()

    assert contents(load_agent(path)) == contents(agent)


@few
@given(st.integers(0, 3), st.sampled_from([0, 100]), st.data())
def test_predictions_are_read_back_from_either_file(tmp_path_factory, levels, rewrite_at, data):
    positions = 2 * max(levels, 1) + 1
    table = data.draw(arrays(np.int8, (3, positions), elements=st.integers(0, positions - 1)))
    predictions = Predictions.of(
        settle(table, levels),
        levels,
        confidence=data.draw(st.floats(0, 1)),
        verdict=data.draw(st.integers(0, 2)),
        gate_open=data.draw(st.booleans()),
        do_predict=data.draw(st.integers(0, 2)),
    )
    folder = tmp_path_factory.mktemp("bot")
    times = np.array([3600, 7200, 10800])
    log = PredictionLog(folder, {}, levels)
    for row in range(3):
        log.add("A/X", times[: row + 1], predictions[row : row + 1])
        log.save(rewrite_at)
    stored = pd.read_pickle(folder / "historic_predictions.pkl")
    assert len(stored["A/X"]) == (1 if rewrite_at else 3)
    again = PredictionLog(folder, stored, levels).at("A/X", times)
    assert again.to_frame().equals(predictions.to_frame())


@few
@given(st.lists(arrays(float, (2, 6), elements=st.floats(1, 1e12)), min_size=1, max_size=3))
def test_logged_candles_are_read_back(tmp_path_factory, batches):
    log = CandleLog(tmp_path_factory.mktemp("candles"), "A/X", 60, "spot", 6)
    for rows in batches:
        log.append(rows)
    np.testing.assert_array_equal(log.rows(), np.vstack(batches))
