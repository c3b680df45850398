"""Every key under `freqai`: the one source of the defaults, the checks, the schema and the page."""
# mypy: disable-error-code="valid-type"

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from freqai_ppo.config import fields as f
from freqai_ppo.config.fields import Block, Count, Flag, Names, NotNegative, Positive, Text, setting

TRADE_WHEN = ("always", "promising", "edge")  # the index is the least verdict that trades
RECORD = "record"  # the value of trade_when under which no verdict has a say
WHITELIST = (
    "whitelist"  # the value of train_on, and what a shared agent is called in place of a pair
)

# Defaults that are fitted to a window's rows start from these.
CYCLES, MIN_UPDATES, EVALUATIONS, BATCHES = 20, 40, 10, 4
EXACT_UPDATES, LEAST_CYCLES = (80, 100), 3
ENTROPY, ENTROPY_RANGE = 9, (0.03, 0.25)  # of exact rollouts: over the root of the rows
LEARNING_RATE, LEARNING_RATE_UNITS = 0.007, 32

MOST_LEVELS = 20

_SB3, _FREQAI = "As in SB3.", "As in FreqAI."


class Importance(Block):
    repeats: Count = setting(5, "Perturbations of each feature or group.")
    top: Count = setting(10, "Lines in the log's tables.")
    correlation: f.between(0.1, 1) = setting(None, "Also group columns that correlate this much.")
    patterns: Annotated[
        dict[str, f.list_of(Text)], f.Wants("a block of names, each with a list of text")
    ] = setting({}, 'Groups of your own: {"trend": ["adx", "*ema*"]}.')


class Sizing(Block):
    levels: f.whole(1, MOST_LEVELS) = setting(4, "Steps from flat to the full stake, on each side.")
    risk_aversion: NotNegative = setting(
        0.1, "Penalises variance. The full stake pays from a Sharpe ratio of twice this a candle."
    )
    use_sde: Flag = setting(True, "Explore with gSDE. If false, with Gaussian noise.")
    # gSDE's noise is a sum over the last layer, and at SB3's 0 it saturates the tanh.
    log_std_init: f.between(-10, 2) = setting(-2.0, "The size of the noise.", gaussian_noise=-1.0)
    full_std: Flag = setting(True, "Accepted. With one action it changes nothing.")
    sde_sample_freq: f.whole(-1) = setting(2, "Steps between draws of the noise. -1 is a rollout.")
    learn_noise: Flag = setting(False, "Whether PPO adjusts the size of the noise.")


class Tuned(Block):
    trials: Count = setting(1, "Settings that tuning compared. The verdict pays for them.")
    until: f.Day = setting(None, "The day that tuning's candles end.")


class RLConfig(Block):
    train_on: f.one_of("pair", WHITELIST) = setting(
        "pair", "An agent for each pair, or one that learns from every pair and trades them all."
    )
    history_days: Annotated[Count | Literal["all"], f.Wants('a whole number of days, or "all"')] = (
        setting(
            None, "A window reaches back this far, where there are candles.", "train_period_days"
        )
    )
    trade_when: f.one_of(*TRADE_WHEN, RECORD) = setting(
        "promising",
        "The least verdict that may trade, or that the track record decides. Changing it needs no "
        "retraining.",
    )
    agents: Count = setting(4, "Members: PPO runs for each window.", subprocess_rollouts=1)
    combine: f.one_of("best", "mean") = setting(
        "best", "Whether the best member trades, or the mean of their outputs."
    )
    refit: Flag = setting(
        None,
        "Once it has its verdict, the agent goes on to learn from the validation rows too.",
        'true with exact rollouts and train_on "whitelist" or history_days',
    )
    cpu_count: Count = setting(None, "Worker processes. Changes no result.", "the usable cores")
    learner: f.one_of("numpy", "sb3") = setting(
        "numpy", "PPO in NumPy with a group lasso, or SB3's unmodified PPO as the reference."
    )
    train_cycles: Count = setting(
        None,
        "Passes over the training rows.",
        f"{CYCLES}, within {EXACT_UPDATES[0]} to {EXACT_UPDATES[1]} updates but at least "
        f"{LEAST_CYCLES}; where actions are sampled, {CYCLES} and at least {MIN_UPDATES} updates",
    )
    eval_cycles: Positive = setting(None, "Passes to each evaluation.", f"1/{EVALUATIONS} of a run")
    eval_metrics: f.list_of(f.one_of("log_return", "sharpe", "drawdown")) = setting(
        ("log_return",),
        "A checkpoint wins if one improves and none worsens. Members rank by the first.",
        sizing=("sharpe",),  # by log return, the largest size would always win
    )
    net_arch: f.list_of(Count) = setting((32, 32), "Units in each hidden layer.")
    reward: f.one_of("per_candle", "on_close") = setting(
        "per_candle", "Whether a trade's log return is paid as it accrues, or when it closes."
    )
    rollouts: f.one_of("exact", "batched", "subprocess") = setting(
        "exact",
        "Expected advantages of every action, hundreds of sampled episodes in NumPy, or Gymnasium "
        'environments in each worker process. What cannot be exact is "batched".',
        MyRLEnv="subprocess",
    )
    slippage: f.between(0, 0.05) = setting(
        0.0,
        "A further cost of each order, as a share of it, in training, the verdict and the gate.",
    )
    exclude_features: Names = setting((), "What the agent must not see, as the tables name it.")
    keep_features: Names = setting((), "What stays in the strategy's frame, for plots.")
    drop_ohlc_from_features: Flag = setting(False, "Hide %-raw_open, high, low and close.")
    hooks: Names = setting((), 'Called after each training: "file.py:name" or "module:name".')
    frozen: Text = setting(None, "An exported file. Its agents trade, and nothing trains.")
    baseline: Flag = setting(False, "Also train LightGBM on each window, to compare.")
    categorical_features: Names = setting((), "What the baseline treats as categories.")
    ray_address: Text = setting(None, 'A Ray cluster to train on, such as "head:6379".')
    progress_bar: Flag = setting(True, "A bar on a terminal, a few lines elsewhere.")
    model_type: f.one_of("PPO") = setting("PPO", "Only PPO is offered.")
    policy_type: f.one_of("MlpPolicy") = setting("MlpPolicy", "Only this policy is offered.")
    importance: Importance = Importance()
    sizing: Sizing = setting(None, "Sized positions.")
    tuned: Tuned = Tuned()


class PPOParameters(Block):
    seed: f.optional(f.whole(0)) = setting(0, "Each member's seed derives from it.")
    learning_rate: Positive = setting(
        None,
        'It falls evenly to zero, unless learner is "sb3".',
        f"{LEARNING_RATE} at {LEARNING_RATE_UNITS} units, less if wider",
    )
    # SB3 redraws gSDE's noise at each rollout, and each draw costs a fee.
    n_steps: Count = setting(
        32, "Steps of each episode in a rollout.", sizing=16, sampled_actions=8
    )
    batch_size: f.whole(2) = setting(None, _SB3, f"1/{BATCHES} of a rollout")
    n_epochs: Count = setting(1, _SB3, sampled_actions=2)
    gamma: f.between(0, 1) = setting(
        0.99, f"{_SB3} It looks about 1 / (1 - gamma) candles on.", sampled_actions=0.9
    )
    gae_lambda: f.between(0, 1) = setting(0.9, _SB3, sampled_actions=0.8)
    # Less entropy lets an agent that samples settle on flat before it has found a weak signal. And
    # it then meets some positions so seldom that their column of the action table goes untrained.
    ent_coef: NotNegative = setting(
        None,
        f"{_SB3} Much less stops learning early.",
        f"{ENTROPY} / sqrt(training rows), from {ENTROPY_RANGE[0]} to {ENTROPY_RANGE[1]}",
        sizing=0.0,
        sampled_actions=0.15,
    )
    clip_range: Positive = setting(0.2, _SB3)
    clip_range_vf: f.optional(Positive) = setting(None, _SB3)
    normalize_advantage: Flag = setting(False, _SB3, sampled_actions=True)
    vf_coef: NotNegative = setting(0.5, _SB3)
    max_grad_norm: Positive = setting(0.5, _SB3)
    target_kl: f.optional(Positive) = setting(None, _SB3)
    stats_window_size: Count = setting(100, "Accepted. No episode statistics are kept.")
    verbose: f.whole(-1) = setting(0, "Accepted. Workers print nothing.")
    device: f.one_of("cpu", "cuda", "auto") = setting(
        "cpu", 'Where members train: see [A GPU](extras.md#a-gpu). "auto" takes it where it wins.'
    )
    use_sde: Flag = setting(None, "Only with rl_config.sizing.", "as in sizing")
    sde_sample_freq: f.whole(-1) = setting(None, "Only with rl_config.sizing.", "as in sizing")
    policy_kwargs: Annotated[
        dict[str, Any] | None,
        Field(max_length=0),
        f.Wants("left out: set the network in rl_config.net_arch"),
    ] = setting(None, "The policy is a ReLU network.")


class FreqaiBlock(Block):
    """A block of FreqAI's, of which only some keys mean something here."""


def _share_or_count(size: float) -> float:
    if size >= 1 and (size == 1 or not isinstance(size, int)):
        raise ValueError
    return size


class SplitParameters(FreqaiBlock):
    test_size: Annotated[
        Positive,
        AfterValidator(_share_or_count),
        f.Wants("a share above 0 and below 1, such as 0.25, or a number of candles"),
    ] = setting(0.25, "The validation rows, which choose and judge the agent: a window's last.")


class FeatureParameters(FreqaiBlock):
    include_timeframes: f.list_of(Text) = setting(None, _FREQAI, "required")
    include_corr_pairlist: Names = setting(None, _FREQAI, "required")
    indicator_periods_candles: f.list_of(Count) = setting(None, _FREQAI, "required")
    include_shifted_candles: f.whole(0) = setting(0, _FREQAI)
    principal_component_analysis: Flag = setting(
        False, "Keeps 99.9% of the variance. Importance still names your columns."
    )
    plot_feature_importances: f.whole(0) = setting(0, "Features on a page beside each record.")


class Freqai(FreqaiBlock):
    rl_config: RLConfig = RLConfig()
    model_training_parameters: PPOParameters = PPOParameters()
    enabled: Flag = setting(None, _FREQAI, "required")
    identifier: Text = setting(None, "Its folders in user_data/models and ppo-records.", "required")
    train_period_days: Count = setting(
        None, "A window's length, validation included, unless history_days is set.", "required"
    )
    backtest_period_days: Positive = setting(7, "How long a window's agent trades.")
    live_retrain_hours: NotNegative = setting(
        None,
        "Between a bot's trainings. 0 trains after every candle.",
        "backtest_period_days, or half of expiration_hours if that is less",
    )
    expiration_hours: NotNegative = setting(0, "A bot's older agent stays flat. 0 is never.")
    purge_old_models: Annotated[Flag | f.whole(0), f.Wants("true, false or a whole number")] = (
        setting(
            2, "Agents that a bot keeps for each pair, or for the whitelist. 0 or false keeps all."
        )
    )
    conv_width: Count = setting(1, "Candles whose features the agent sees at once.")
    continual_learning: Flag = setting(False, "Each window starts from the last one's agent.")
    activate_tensorboard: Flag = setting(True, "Curves go to <identifier>/tensorboard.")
    override_exchange_checks: Flag = setting(False, "Lets FreqAI run on Kraken and Hyperliquid.")
    data_split_parameters: SplitParameters = SplitParameters()
    feature_parameters: FeatureParameters = FeatureParameters()


_NO_OUTLIERS = "dropping rows would close trades; inputs are clipped at 5 standard deviations"
# Keys of the stock learners that change nothing here, and why.
NO_EFFECT = {
    "rl_config.model_reward_parameters": "the reward is log return after costs, or your own",
    "rl_config.max_trade_duration_candles": "the agent decides how long to hold",
    "rl_config.max_training_drawdown_pct": "windows are scored whole",
    "rl_config.add_state_info": "the agent always sees its position, and no other state",
    "rl_config.randomize_starting_position": "episodes always start all over the window",
    "feature_parameters.label_period_candles": "there are no labels",
    "feature_parameters.buffer_train_data_candles": "there are no labels that look ahead",
    "feature_parameters.weight_factor": "every training row weighs the same",
    "feature_parameters.noise_standard_deviation": "inputs are shrunk instead",
    "feature_parameters.DI_threshold": _NO_OUTLIERS,
    "feature_parameters.use_SVM_to_remove_outliers": _NO_OUTLIERS,
    "feature_parameters.use_DBSCAN_to_remove_outliers": _NO_OUTLIERS,
    "feature_parameters.svm_params": "no outliers are removed",
    "feature_parameters.outlier_protection_percentage": "no outliers are removed",
    "data_split_parameters.random_state": "the split is by time",
    "fit_live_predictions_candles": "actions have no mean or spread",
    "save_backtest_models": "agents are always stored, since a rerun predicts with them",
    "write_metrics_to_disk": "each record holds its training's steps and seconds",
    "data_kitchen_thread_count": "rl_config.cpu_count sets the cores",
    "wait_for_training_iteration_on_reload": "a training is dropped at once, and begun again later",
    "extra_returns_per_train": "the prediction columns are fixed",
    "override_exchange_check": "freqtrade reads override_exchange_checks, with an s",
    "keras": "the model is not a Keras one",
}

# An agent must meet candles in their order, and be judged on later ones.
SCRAMBLING = (
    "data_split_parameters.shuffle",
    "feature_parameters.shuffle_after_split",
    "feature_parameters.reverse_train_test_order",
)


def notes_on_unused(freqai: Mapping[str, Any]) -> list[str]:
    """A line for each key that asks for something that does not happen here."""
    # What these ask for when false is what does not happen.
    asks = {"save_backtest_models": lambda value: value is False}
    return [
        f"{path} has no effect: {reason}."
        for path, reason in NO_EFFECT.items()
        if asks.get(path, bool)(f.lookup(freqai, path))
    ]
