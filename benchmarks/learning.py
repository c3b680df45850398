"""The share of the best causal policy's expected profit that an agent earns on unseen rows."""

import time

import numpy as np
import torch
from gymnasium.wrappers import TransformReward
from stable_baselines3 import PPO

from benchmarks.common import DEFAULTS, FIRST_SEED, each, main, show, train
from freqai_ppo.data.window import Panel
from freqai_ppo.market.env import MarketEnv
from freqai_ppo.market.reward_spec import RewardSpec
from freqai_ppo.training.baseline import fit_baseline
from freqai_ppo.training.callbacks import policy_of
from harness.arrays import data_from, window_from
from harness.planted import planted_market

UNSEEN = 20_000
SEEDS = range(FIRST_SEED, FIRST_SEED + 5)
STOCK_SEEDS = SEEDS[:2]
VARIANTS = {
    "64 features": {},
    "correlation 0.1": {"correlation": 0.1},
    "256 features": {"columns": 256},
    "4,000 rows": {"candles": 4000},
    "2,000 rows, 16 features": {"candles": 2000, "columns": 16},
}
FORMS = {
    "12 clones of each planted feature": {"clones": 12},
    "an interaction": {"form": "interaction"},
    "a regime that flips the signal": {"form": "regime"},
    "heavy tails, clustered volatility": {"heavy_tails": True},
    "a fee of 0.15%": {"fee": 0.0015},
    "spot": {"actions": 2},
}


class Case:
    def __init__(self, seed, candles=20_000, **options):
        self.seed, self.candles = seed, candles
        self.market = planted_market(seed, candles=candles + UNSEEN, **options)
        market = self.market
        self.rows = data_from(market.features, market.opens, fee=market.fee, actions=market.actions)
        self.window = window_from(self.rows, candles, DEFAULTS)
        self.later = self.rows.cut(candles, candles + UNSEEN)
        self.best = self.market.expected_profit(self.market.best_exposure(candles), candles)

    def share(self, ledger):
        return self.market.expected_profit(ledger.exposure, self.candles) / self.best

    def ours(self, pool, config=DEFAULTS):
        """Its share, and its wall time."""
        began = time.perf_counter()
        trained = train(pool, self.rows, self.candles, config)
        return self.share(trained.simulate(self.later)), time.perf_counter() - began

    def lightgbm(self):
        return self.share(fit_baseline(self.window.training).simulate(Panel(self.later)))


def stock_curve(task, _):
    """SB3's PPO as the stock learner sets it up, but helped by our environment, reward and scaling.

    After each update: the seconds so far, and the share of the best checkpoint on validation.
    """
    case, seconds = task
    parts = (*case.window.training, *case.window.validation, case.later)
    training, validation, later = (data.market(case.window.scaling) for data in parts)
    gain = RewardSpec().gain(training, "per_candle")
    env = TransformReward(MarketEnv(training), lambda reward: gain * reward)
    policy = {"net_arch": [128, 128], "activation_fn": torch.nn.ReLU}
    model = PPO("MlpPolicy", env, policy_kwargs=policy, seed=case.seed, device="cpu")
    curve, best, share, spent = [], -np.inf, 0.0, 0.0
    while spent < seconds:
        began = time.perf_counter()
        model.learn(model.n_steps, reset_num_timesteps=False)
        spent += time.perf_counter() - began
        policy = policy_of(model.policy, training)
        if (score := validation.simulate(policy.table(validation.inputs)).log_return) > best:
            best, share = score, case.share(later.simulate(policy.table(later.inputs)))
        curve.append((spent, share))
    return curve


def _spread(shares):
    return f"{np.mean(shares):.0%} ({min(shares):.0%} to {max(shares):.0%})"


def suite(pool):
    rows = []
    for name, options in (VARIANTS | FORMS).items():
        cases = [Case(seed, **options) for seed in SEEDS]
        ours = [case.ours(pool)[0] for case in cases]
        rows.append((name, _spread(ours), _spread(each(Case.lightgbm, cases))))
    show(f"Mean and range of {len(SEEDS)} markets", ("market", "ours", "LightGBM baseline"), rows)


def against_stock(pool):
    Case(FIRST_SEED, candles=2000).ours(pool)  # starts the workers
    rows = []
    for name, options in FORMS.items():
        cases = [Case(seed, **options) for seed in STOCK_SEEDS]
        shares, seconds = np.mean([case.ours(pool) for case in cases], axis=0)
        futures = [pool.submit(stock_curve, (case, 10 * seconds)) for case in cases]
        theirs = np.mean([future.result()[-1][1] for future in futures])
        rows.append((name, f"{shares:.0%}", f"{seconds:.1f}", f"{theirs:.0%}"))
    header = ("market", "ours", "seconds", "stock PPO in ten times that")
    show(f"Mean of {len(STOCK_SEEDS)} markets", header, rows)


if __name__ == "__main__":
    main(suite, against_stock)
