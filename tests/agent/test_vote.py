"""The vote, its weights and LightGBM's trees, on arrays."""

import io
import zipfile
from dataclasses import replace

import numpy as np
import pytest

from freqai_ppo import feature_importance, load_agent
from freqai_ppo.agent.record import Voter
from freqai_ppo.config.settings import read_settings
from freqai_ppo.data.window import Panel, Split
from freqai_ppo.errors import DamagedError, UserError
from freqai_ppo.market.table import FLAT, LONG, SHORT, walk
from freqai_ppo.storage.agent_file import export
from freqai_ppo.training.boosting import fit_booster
from freqai_ppo.training.trainer import TrainingState
from freqai_ppo.training.voting import weighted
from harness.arrays import data_from, evaluator_of, hour, loop_of
from harness.faint import faint_market, with_rule
from harness.planted import planted_market
from tests.rules import fit_follower

NAMES = ("%-first", "%-rule", "%-noise")


def voting(pool, panel, split, voters, **freqai):
    """An agent whose policy follows the first feature, with these voters."""
    settings = read_settings({"rl_config": {"voters": voters, "train_on": "whitelist"}} | freqai)
    loop = loop_of(pool, settings)
    loop.trainer.refit = lambda agent, *_: agent
    window = panel.window(split, settings.training)
    return loop.step(window, None, fit_follower, TrainingState())[0], window


def rows_of(seed=0, candles=1500, width=1):
    market = planted_market(seed, candles=candles, columns=3, correlation=0.3)
    strongest, middle, weakest = market.features[:, market.planted].T
    features = np.column_stack([strongest, np.sign(middle), weakest])
    return data_from(features, market.opens, NAMES, width)


@pytest.fixture(scope="module")
def agent(pool):
    split = Split(hour(0), hour(1000))
    trained, _ = voting(pool, Panel(rows_of(), shared=True), split, ["%-rule", "LightGBM"])
    return with_weights(trained, 1 / 3, 1 / 3, 1 / 3)


def with_weights(agent, *weights):
    voters = [replace(each, weight=w) for each, w in zip(agent.record.voters, weights, strict=True)]
    return replace(agent, record=replace(agent.record, voters=voters))


def test_a_clear_majority_opens_a_trade_and_a_small_one_keeps_it(agent):
    # The agents are long throughout, so the mean side is (1 + 3 * rule) / 4.
    rule = np.array([0.2, 0.3, 0, -0.19, -0.21, -0.9, -1, -0.5, -0.4, np.nan])
    features = np.column_stack([np.full(10, 9), rule, np.zeros(10)])
    positions = walk(with_weights(agent, 0.25, 0.75, 0).table(features))
    assert positions.tolist() == [FLAT, LONG, LONG, LONG, FLAT, FLAT, SHORT, SHORT, FLAT, FLAT]


def test_one_candle_is_decided_as_it_is_among_many(agent):
    features = rows_of(1).features[:200]
    whole = agent.predict(features)
    for row in range(200):
        alone = agent.predict(features[row : row + 1].astype(float))
        assert alone.table[0].tolist() == whole.table[row].tolist()
        assert alone.conviction[0] == pytest.approx(whole.conviction[row])
    assert ((whole.conviction > 0) == (whole.table[:, FLAT] != FLAT)).all()
    assert len(np.unique(whole.table[:, FLAT])) == 3


def test_the_trees_forecast_what_lightgbm_does_with_categories_too():
    market = planted_market(0, candles=4000, columns=4)
    features = market.features.copy()
    category = int(market.planted[0])
    features[:, category] = np.digitize(features[:, category], [-1, -0.3, 0.3, 1]) * 3 % 5
    data = data_from(features, market.opens)
    model = fit_booster(Panel(data), [category])
    assert (model.trees.lows > -1e9).any()  # a split on a category
    expected = model.booster.predict(data.features) / model.full_side
    np.testing.assert_allclose(model.trees.forecast(data.features.T), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("sharpes", "error", "weights"),
    [
        ((1, -1, 0.5), 5, (1 / 3, 1 / 3, 1 / 3)),  # a few weeks
        ((3, 0, 3), 0.5, (0.5, 0, 0.5)),
        ((0, -3), 0.5, (1, 0)),
        ((0, 1.25), 0.5**0.5, (1 / 3, 2 / 3)),  # halfway between doubted and silenced
    ],
)
def test_weights_are_equal_until_a_voter_is_clearly_behind(sharpes, error, weights):
    voters = weighted([Voter(str(sharpe), sharpe, error) for sharpe in sharpes])
    assert [voter.weight for voter in voters] == pytest.approx(weights)


@pytest.mark.parametrize(("kind", "weight"), [("true", 1), ("idle", 0), ("reversed", 0)])
def test_a_rule_gets_the_weight_that_its_record_earns(pool, kind, weight):
    market = with_rule(faint_market(0, sharpe=4, years=(3, 0.1)), kind, 0)
    agent, _ = voting(pool, market.panel, market.split, ["rule"])
    assert agent.record.voters[1].weight == weight
    assert agent.record.voters[1].feature == "%-rule"


def test_no_later_candle_changes_the_weights_or_the_trees(pool):
    rows = rows_of()
    other = rows_of()
    other.features[1000:] *= -1
    other.prices.opens[1000:] = 1
    split = Split(hour(0), hour(1000))
    first, second = (
        voting(pool, Panel(each, shared=True), split, ["%-rule", "lightgbm"])[0]
        for each in (rows, other)
    )
    assert first.record.voters == second.record.voters
    np.testing.assert_equal(vars(first.trees), vars(second.trees))
    assert not np.array_equal(first.trees.leaves, first.trees_before_refit.leaves)


@pytest.mark.parametrize("width", [1, 3])
def test_importance_is_that_of_the_votes_table_as_a_black_box(pool, width):
    rows = rows_of(width=width)
    rows.features[1200, 2] = np.nan
    voters = ["%-rule", "lightgbm"]
    split = Split(hour(0), hour(1000))
    agent, _ = voting(pool, Panel(rows, shared=True), split, voters, conv_width=width)
    agent = with_weights(agent, 0.3, 0.3, 0.4)
    frame = rows.frame().iloc[1201:]
    options = {"prices": "open", "fee": 0.0, "groups": {n: [n] for n in NAMES} | {"all": NAMES}}
    quick = feature_importance(agent, frame, **options).sort_index()
    plain = feature_importance(agent.action_table, frame, **options).sort_index()
    assert (quick["reliance"] > 0.01).all()
    np.testing.assert_allclose(quick["reliance"], plain["reliance"], rtol=0.02)
    np.testing.assert_allclose(quick["gross"], plain["gross"], atol=1e-6)


def test_a_windows_importance_is_of_what_trades(pool):
    agent, window = voting(
        pool, Panel(rows_of(), shared=True), Split(hour(0), hour(1000)), ["rule"]
    )
    agent = with_weights(agent, 0, 1)
    record = evaluator_of(agent).validated(agent, window.validation, window.training.features)
    assert [entry.feature for entry in record.importance if entry.reliance] == ["%-rule"]
    (response,) = record.responses
    assert (response.readings, response.exposure) == ([-1, 1], [-1, 1])


def test_explain_says_who_voted_how_and_names_no_feature_of_outvoted_agents(agent):
    frame = rows_of(1).frame()
    explained = agent.explain(frame, position=FLAT)
    votes = explained[["vote_agents", "vote_%-rule", "vote_lightgbm"]]
    assert votes["vote_%-rule"].tolist() == frame["%-rule"].tolist()
    assert ((votes.mean(axis=1) > 0.45) == (explained["action"] == LONG)).all()
    agrees = explained["action"] == np.where(votes["vote_agents"] > 0, LONG, SHORT)
    assert 0.2 < agrees.mean() < 0.9
    assert explained["feature_1"].notna().tolist() == agrees.tolist()


def test_an_export_holds_the_vote_as_json_and_arrays(agent, tmp_path):
    path = tmp_path / "export.zip"
    path.write_bytes(export([agent]))
    frame = rows_of(1).frame()
    assert load_agent(path).explain(frame).equals(agent.explain(frame))
    names = zipfile.ZipFile(io.BytesIO(path.read_bytes())).namelist()
    assert {name.rpartition(".")[2] for name in names} == {"json", "npz"}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda a: replace(a, trees=replace(a.trees, columns=a.trees.columns + 3)), "it lacks"),
        (lambda a: replace(a, trees=replace(a.trees, leaves=a.trees.leaves[:, :8])), "the shape"),
        (lambda a: replace(a, trees=None), "not those that it holds"),
        (lambda a: with_weights(a, 2, -1, 0), "no shares"),
    ],
)
def test_a_damaged_vote_is_refused_as_it_loads(agent, tmp_path, damage, message):
    path = tmp_path / "export.zip"
    path.write_bytes(export([damage(agent)]))
    with pytest.raises(DamagedError, match=message):
        load_agent(path)


@pytest.mark.parametrize(
    ("rl_config", "message"),
    [
        ({"voters": ["%-rul"]}, "names none of the features of .* Did you mean %-rule"),
        ({"voters": ["%-rule"], "exclude_features": ["rule"]}, "names none of the features"),
        ({"voters": ["%-*"]}, "names 3 of the features"),
        ({"voters": ["%-first"]}, r"which is -?\d.* at 2024-.* a side from -1"),
        ({"voters": "%-rule"}, "must be a list"),
        ({"voters": ["agents"]}, "who always vote"),
        ({"voters": ["%-rule"], "sizing": {}}, "sizing cannot be used with rl_config.voters"),
    ],
)
def test_a_wrong_voter_is_named_before_any_training(rl_config, message):
    rows = rows_of()
    with pytest.raises(UserError, match=message):
        loop_of(None, read_settings({"rl_config": rl_config})).pair_data(
            rows.frame(), rows.spec, None
        )
