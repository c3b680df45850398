import numpy as np
import pytest

from freqai_ppo.evaluation.verdict import judge
from freqai_ppo.market.candles import Market, Markets
from freqai_ppo.market.prices import Costs, Prices
from freqai_ppo.report.window_table import verdict_sentence

CANDLES = 1000


def best_of(tables, returns, fee=0.0, trials=1, pairs=1):
    prices = Prices.from_opens(100 * np.exp(np.concatenate([[0, 0], returns[:-2].cumsum()])))
    dates = np.tile(np.arange(CANDLES - 2), pairs) if pairs > 1 else None
    markets = Markets((Market(None, prices, Costs(fee), 3),) * pairs, dates)
    ledgers = [markets.simulate(lambda _, t=t: np.repeat(t[:, None], 3, axis=1)) for t in tables]
    chosen = max(ledgers, key=lambda ledger: ledger.log_return)
    tried = [ledger.exposure for ledger in ledgers]
    return judge(chosen, tried, markets, seed=0, candles_a_year=4000, trials=trials)


def random_tables(rng, count, actions=3):
    return rng.integers(0, actions, (count, CANDLES // 10)).repeat(10, axis=1)


def test_the_luckiest_of_many_is_profitable_but_seldom_an_edge():
    rng = np.random.default_rng(0)
    results = [best_of(random_tables(rng, 20), rng.normal(0, 0.01, CANDLES)) for _ in range(60)]
    assert all(result.log_return > 0 for result in results)
    assert sum(result.verdict == "edge" for result in results) <= 6
    assert np.mean([result.p_value for result in results]) == pytest.approx(0.55, abs=0.12)


def test_luck_is_the_expected_maximum_of_the_checkpoints():
    returns = np.random.default_rng(0).normal(0, 0.01, CANDLES)
    always_long_or_short = [np.full(CANDLES, 1), np.full(CANDLES, 2)]
    expected = np.sqrt(2 / np.pi) * np.linalg.norm(returns)  # the mean of a half-normal
    assert best_of(always_long_or_short, returns).luck == pytest.approx(expected, rel=0.06)


def test_ten_copies_of_a_pair_are_no_more_evidence_than_one():
    rng = np.random.default_rng(0)
    tables = random_tables(rng, 5)
    returns = rng.normal(0, 0.01, CANDLES)
    one = best_of(tables, returns)
    ten = best_of(tables, returns, pairs=10)
    for figure in ("log_return", "luck", "p_value", "detectable_sharpe", "buy_and_hold"):
        assert getattr(ten, figure) == pytest.approx(getattr(one, figure))
    assert ten.trades == 10 * one.trades


def test_real_timing_is_an_edge_unless_fees_eat_it():
    rng = np.random.default_rng(0)
    (table,) = random_tables(rng, 1)
    returns = rng.normal(0, 0.01, CANDLES) + 0.002 * np.array([0, 1, -1])[table]
    assert best_of([table], returns).verdict == "edge"
    assert best_of([table], returns, fee=0.02).verdict == "no_edge"


def test_a_rising_market_is_not_skill():
    rng = np.random.default_rng(0)
    results = [
        best_of(random_tables(rng, 20, actions=2), rng.normal(0.003, 0.01, CANDLES))
        for _ in range(20)
    ]
    assert all(result.log_return > result.luck for result in results)
    assert sum(result.verdict == "edge" for result in results) <= 3


def test_a_slow_strategy_is_judged_by_its_evidence_and_not_by_its_trades():
    table = np.repeat([1, 2], CANDLES // 2)
    rng = np.random.default_rng(0)
    right = best_of([table], rng.normal(0, 0.01, CANDLES) + np.where(table == 1, 0.002, -0.002))
    assert (right.verdict, right.trades) == ("edge", 2)
    lucky = [best_of([table], rng.normal(0, 0.01, CANDLES)).verdict for _ in range(100)]
    assert lucky.count("edge") <= 9


@pytest.mark.parametrize(("position", "name"), list(enumerate(["flat", "long", "short"])))
def test_one_position_throughout_has_learned_nothing_whatever_it_earned(position, name):
    returns = np.random.default_rng(0).normal(0.003 * (3 - 2 * position), 0.01, CANDLES)
    result = best_of([np.full(CANDLES, position)], returns)
    assert verdict_sentence(result) == f"NO EDGE: it learned nothing, and stayed {name}."


def test_timing_that_loses_has_learned_something_that_failed():
    (table,) = random_tables(np.random.default_rng(0), 1)
    result = best_of([table], -0.002 * np.array([0, 1, -1])[table])
    assert verdict_sentence(result) == "NO EDGE: what it learned failed to beat luck."


def test_a_lead_that_luck_often_has_is_not_promising():
    rng = np.random.default_rng(0)
    results = [best_of(random_tables(rng, 3), rng.normal(0, 0.01, CANDLES)) for _ in range(60)]
    narrow = [r for r in results if r.log_return > r.luck > 0 and r.p_value > 0.25]
    assert {result.verdict for result in narrow} == {"no_edge"}
    assert any(result.verdict == "promising" for result in results)


def test_tuning_trials_cost_as_much_as_that_many_checkpoints():
    rng = np.random.default_rng(0)
    tables = random_tables(rng, 30)
    returns = rng.normal(0, 0.01, CANDLES)
    alone = best_of(tables[:1], returns)
    tuned = best_of(tables[:1], returns, trials=30)
    assert tuned.luck == pytest.approx(best_of(tables, returns).luck, rel=0.12)
    assert tuned.p_value == pytest.approx(1 - (1 - alone.p_value) ** 30)


def test_the_detectable_sharpe_ratio_of_one_checkpoint_is_the_textbooks():
    rng = np.random.default_rng(0)
    result = best_of(random_tables(rng, 1), rng.normal(0, 0.01, CANDLES))
    assert result.detectable_sharpe == pytest.approx((1.645 + 0.842) / np.sqrt(0.25), rel=0.05)
