import numpy as np
import pytest
from stable_baselines3.common.env_checker import check_env

from freqai_ppo.market.batched import BatchedEnv
from freqai_ppo.market.env import MarketEnv
from freqai_ppo.market.reward_spec import RewardSpec
from freqai_ppo.market.rewards import Step, differential_sharpe, drawdown_penalty, holding_cost
from tests.market import reference
from tests.markets import random_market, random_policy

REWARDS = pytest.mark.parametrize("reward", ["per_candle", "on_close"])
MARKETS = pytest.mark.parametrize(
    "market",
    [
        random_market(0),
        random_market(1, actions=2, width=3),
        random_market(2, width=10, holes=0.02),
        random_market(3, volatility=0.5, holes=0.02),  # with liquidations
        random_market(4, holes=0.02, funding=0.002, leverage=3, stoploss=-0.05),
    ],
    ids=["futures", "spot", "holes", "wild", "stops"],
)


@pytest.mark.filterwarnings("error")
def test_the_plain_environment_passes_sb3s_checks():
    check_env(MarketEnv(random_market(0, width=2)))


@REWARDS
@MARKETS
def test_episodes_that_are_stepped_together_go_as_each_does_alone(market, reward):
    rng = np.random.default_rng(0)
    starts = rng.integers(0, len(market.steps), 5)
    batched = BatchedEnv(market, reward, starts)
    plain = [MarketEnv(market, reward, start) for start in starts]
    np.testing.assert_array_equal(batched.reset(), [env.reset()[0] for env in plain])
    actions = np.zeros(5, int)
    for _ in range(300):
        actions = np.where(rng.random(5) < 0.3, rng.integers(0, market.actions, 5), actions)
        for env, action, *expected in zip(plain, actions, *batched.step(actions), strict=True):
            observation, earned, done, _, _ = env.step(action)
            np.testing.assert_array_equal(env.reset()[0] if done else observation, expected[0])
            assert (earned, done) == (pytest.approx(expected[1], abs=1e-12), expected[2])


@REWARDS
@MARKETS
@pytest.mark.parametrize("seed", range(3))
def test_rewards_sum_to_the_ledgers_log_return(market, reward, seed):
    rng = np.random.default_rng(seed)
    table = rng.integers(0, market.actions, (60, 1)).repeat(5, axis=0).repeat(3, axis=1)
    table[~market.inputs.usable] = 0
    env = MarketEnv(market, reward)
    total = sum(env.step(table[candle, 0])[1] for candle in market.steps)
    ledger = reference.simulate(table, market.prices, market.costs)
    assert ledger.trades > 5
    assert total == pytest.approx(ledger.log_return, abs=1e-10)


def test_on_close_pays_nothing_while_a_trade_is_open():
    market = random_market(0)
    env = MarketEnv(market, "on_close")
    rewards = [env.step(action)[1] for action in (1, 1, 1, 0)]
    growth = market.prices.opens[4] / market.prices.opens[1]
    assert rewards == [0, 0, 0, pytest.approx(np.log(growth * 0.999 / 1.001))]


@MARKETS
def test_the_action_table_is_the_network_on_the_environments_observations(market):
    policy = random_policy(0, market)
    table = policy.table(market.inputs)
    env = MarketEnv(market)
    layer = np.array([env.step(0)[0] for _ in market.steps[1:]])
    for weights, bias in zip(policy.weights, policy.biases, strict=True):
        logits = layer @ weights + bias
        layer = np.maximum(logits, 0)
    entries = table[market.steps[1:], 0]
    assert entries.any()
    np.testing.assert_array_equal(entries[entries > 0], logits.argmax(axis=1)[entries > 0])
    assert not table[~market.inputs.usable].any()


@pytest.mark.parametrize("width", [1, 10])
def test_changing_later_candles_changes_no_earlier_action(width):
    market = random_market(0, width=width)
    other = random_market(1, width=width)
    other.inputs.values[: 150 + width - 1] = market.inputs.values[: 150 + width - 1]
    policy = random_policy(0, market)
    before = policy.table(market.inputs)
    after = policy.table(other.inputs)
    np.testing.assert_array_equal(before[:150], after[:150])
    assert (before[150:] != after[150:]).any()


@MARKETS
def test_the_ledger_equals_stepping_through_the_table(market):
    table = random_policy(1, market).table(market.inputs)
    env = MarketEnv(market)
    total = 0.0
    observation, _ = env.reset()
    for candle in market.steps:
        observation, reward, *_ = env.step(table[candle, observation[-market.actions :].argmax()])
        total += reward
    assert total == pytest.approx(market.simulate(table).log_return, abs=1e-9)


def test_a_users_reward_sees_the_same_steps_in_both_environments():
    market = random_market(4, holes=0.02, stoploss=-0.02)
    seen = []

    def reward(step):
        seen.append(
            [step.log_return, step.position, step.turnover, step.duration, step.columns["atr"]]
        )
        return step.log_return

    batched = BatchedEnv(market, "per_candle", np.zeros(1, int), reward)
    plain = RewardSpec(reward).plain(market, "per_candle")
    for action in [1, 1, 2, 0, *np.random.default_rng(0).integers(0, 3, 40).repeat(4)]:
        batched.step(np.array([action]))
        plain.step(action)
    np.testing.assert_allclose(seen[::2], seen[1::2], atol=1e-12)
    assert np.array(seen)[:8:2, 1:4, 0].tolist() == [[1, 1, 1], [1, 0, 2], [-1, 2, 1], [0, 1, 0]]


def rewards_of(reward, returns):
    memory = {}
    steps = (Step(np.array([r]), np.ones(1), np.zeros(1), np.ones(1), {}, memory) for r in returns)
    return [reward(step).item() for step in steps]


def test_the_example_rewards_pay_what_they_say():
    assert rewards_of(holding_cost(0.25), [1.0]) == [0.75]
    assert rewards_of(drawdown_penalty(0.5), [-2, 1, -2, 5, -1]) == [-3, 1, -2.5, 5, -1.5]
    # Summed, the steps' parts are the change in the moving Sharpe ratio.
    returns = np.random.default_rng(0).normal(0.003, 0.01, 2000)
    rate = 0.001
    returns[0] = 0.01
    weights = rate * (1 - rate) ** np.arange(len(returns))[::-1]
    mean = weights @ returns
    square = weights @ returns**2 + (1 - rate) ** len(returns) * 1e-4
    total = rate * sum(rewards_of(differential_sharpe(rate), returns))
    assert total == pytest.approx(mean / np.sqrt(square - mean**2), rel=0.02)
