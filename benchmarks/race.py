"""The time that each learner takes to reach a share of the best profit, on the same rows."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from freqtrade.freqai.prediction_models.ReinforcementLearner import ReinforcementLearner
from gymnasium.wrappers import TransformReward
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv

from benchmarks.common import DEFAULTS, FIRST_SEED, main, show
from benchmarks.faint import shared_config
from benchmarks.learning import Case
from freqai_ppo.data.window import Panel, Window
from freqai_ppo.market.env import MarketEnv
from freqai_ppo.market.ledger import UNREWARDED
from freqai_ppo.market.reward_spec import RewardSpec
from freqai_ppo.market.table import EXPOSURE, FLAT, LONG, SHORT
from freqai_ppo.training.boosting import fit_booster
from freqai_ppo.training.layers import policy_of
from harness.arrays import trained
from harness.faint import faint_market
from harness.stock import RL_CONFIG

SEEDS = range(FIRST_SEED, FIRST_SEED + 2)
SHARES = (0.5, 0.8, 0.9)
CYCLES = (1, 2, 4, None)
STOCK_SECONDS = 60
STOCK_POLICY = {"net_arch": [128, 128], "activation_fn": torch.nn.ReLU}
# By position and the stock learner's action: neutral, long, exit long, short, exit short
FIVE_ACTIONS = {
    FLAT: [FLAT, LONG, FLAT, SHORT, FLAT],
    LONG: [LONG, LONG, FLAT, LONG, LONG],
    SHORT: [SHORT, SHORT, SHORT, SHORT, FLAT],
}


@dataclass(frozen=True)
class Contest:
    window: Window
    later: Panel
    share: Callable  # from each pair's exposure on the later candles

    def share_of(self, policy, scaling):
        markets = self.later.markets(scaling).each
        return self.share([m.simulate(policy.table(m.inputs)).exposure for m in markets])


def faint(seed):
    market = faint_market(seed)
    later = market.panel.each(lambda data: data.cut(market.known, len(data.dates)))
    window = market.panel.window(market.split, shared_config())
    return Contest(window, later, lambda held: market.share_of(np.column_stack(held)))


def planted(seed):
    case = Case(seed)

    def share(held):
        return case.market.expected_profit(held[0], case.candles) / case.best

    return Contest(replace(case.window, config=DEFAULTS), Panel(case.later), share)


MARKETS = {"faint": faint, "64 features": planted}


# Each learner gives points: seconds, the rows that it has learnt from, and its share.
def ours(contest, pool):
    for cycles in CYCLES:
        window = replace(contest.window, config=replace(contest.window.config, train_cycles=cycles))
        began = time.perf_counter()
        agent = trained(pool, window)
        seconds = time.perf_counter() - began
        yield seconds, agent.record.steps, contest.share_of(agent.policy, agent.scaling)


def lightgbm(contest):
    began = time.perf_counter()
    model = fit_booster(contest.window.whole)
    seconds = time.perf_counter() - began
    held = [model.simulate(Panel(data)).exposure for data in contest.later]
    yield seconds, np.nan, contest.share(held)


def stock_ppo(contest):
    """As the stock learner sets it up, but with our environment, reward, scaling and pooling."""
    scaling = contest.window.scaling
    best = -np.inf
    share = 0.0
    parts = contest.window.training, contest.window.validation
    training, validation = (part.markets(scaling) for part in parts)

    def env(market):
        gain = RewardSpec().gain(market, "per_candle")
        return lambda: TransformReward(MarketEnv(market), lambda reward: gain * reward)

    envs = DummyVecEnv([env(market) for market in training.each])
    model = _stock(envs, n_steps=2048 // envs.num_envs // 16 * 16)
    for seconds in _updates([model]):
        policy = policy_of(model.policy, training.each[0])
        score = validation.simulate(policy.table).log_return
        if score > best:
            best = score
            share = contest.share_of(policy, scaling)
        yield seconds, model.num_timesteps, share


def stock_freqai(contest):
    """Its own environment, reward and scaling, and an agent for each pair. It pays no stop-loss."""
    models = []
    later = []
    rl_config = RL_CONFIG | {"add_state_info": False}
    del rl_config["max_training_drawdown_pct"]  # at 2%, it would see few of the rows
    for data, unseen in zip(contest.window.training, contest.later, strict=True):
        low = data.features.min(axis=0)
        span = np.ptp(data.features, axis=0)
        features = pd.DataFrame(2 * (data.features - low) / span - 1)
        env = ReinforcementLearner.MyRLEnv(
            df=features,
            df_raw=features,
            prices=pd.DataFrame({"open": data.prices.opens}),
            reward_kwargs=RL_CONFIG["model_reward_parameters"],
            config={"freqai": {"rl_config": rl_config}, "stake_amount": 1000},
            window_size=1,
            fee=data.spec.costs.fee,
            can_short=True,
        )
        models.append(_stock(env))
        later.append((2 * (unseen.features - low) / span - 1)[:-UNREWARDED, None])
    for seconds in _updates(models):
        chosen = (m.predict(x, deterministic=True)[0] for m, x in zip(models, later, strict=True))
        steps = sum(model.num_timesteps for model in models)
        yield seconds, steps, contest.share(list(map(_held, chosen)))


def _held(actions):
    positions = [FLAT]
    for action in actions:
        positions.append(FIVE_ACTIONS[positions[-1]][action])
    return EXPOSURE[positions[1:]]


def _stock(env, **ppo):
    return PPO("MlpPolicy", env, policy_kwargs=STOCK_POLICY, seed=0, device="cpu", **ppo)


def _updates(models):
    """The seconds so far, after each update of them all. Evaluations are not counted."""
    spent = 0.0
    while spent < STOCK_SECONDS:
        began = time.perf_counter()
        for model in models:
            model.learn(model.n_steps * model.n_envs, reset_num_timesteps=False)
        spent += time.perf_counter() - began
        yield spent


RIVALS = {"LightGBM": lightgbm, "stock PPO": stock_ppo, "stock FreqAI": stock_freqai}


def rival(task, _):
    """In a worker, on one core."""
    market, learner, seed = task
    return list(RIVALS[learner](MARKETS[market](seed)))


def race(pool):
    """By market and learner, the points' means over the seeds."""
    list(ours(planted(0), pool))  # starts the workers
    points = {}
    for market, make in MARKETS.items():
        runs = {"ours": [list(ours(make(seed), pool)) for seed in SEEDS]}
        for learner in RIVALS:
            futures = [pool.submit(rival, (market, learner, seed)) for seed in SEEDS]
            runs[learner] = [future.result() for future in futures]
        for learner, by_seed in runs.items():
            shortest = min(map(len, by_seed))
            points[market, learner] = np.mean([run[:shortest] for run in by_seed], axis=0)
    rows = []
    for key, means in points.items():
        seconds, steps, shares = means.T
        times = [f"{seconds[shares >= s][0]:.1f}" if shares.max() >= s else "never" for s in SHARES]
        rate = f"{steps[-1] / seconds[-1]:,.0f}" if steps[-1] > 0 else ""
        rows.append((*key, *times, f"{shares.max():.0%}", f"{seconds[-1]:.1f}", rate))
    header = ("market", "learner", *(f"s to {share:.0%}" for share in SHARES))
    show(f"Mean of {len(SEEDS)} markets", (*header, "best", "within, s", "rows/s"), rows)
    return points


if __name__ == "__main__":
    main(race)
