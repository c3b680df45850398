"""Every key under `freqai`: the one source of the defaults, the checks, the schema and the page."""
# mypy: disable-error-code="valid-type"

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from freqai_ppo.config import fields as f
from freqai_ppo.config.fields import Block, Flag, Names, NotNegative, Positive, Text, setting
from freqai_ppo.config.limits import MOST_REPEATS

TRADE_WHEN = ("always", "promising", "edge")  # the index is the least verdict that trades
RECORD = "record"  # the value of trade_when under which no verdict has a say
# The value of train_on, and what a shared agent is called in place of a pair
WHITELIST = "whitelist"
# The voters that are no feature: the one that always votes, and one that `voters` may name
AGENTS = "agents"
LIGHTGBM = "lightgbm"

# Defaults that are fitted to a window's rows start from these.
CYCLES = 20  # passes over the training rows
MIN_UPDATES = 40  # where actions are sampled
EXACT_UPDATES = (80, 100)  # the fewest and the most, with exact rollouts
LEAST_CYCLES = 3  # with exact rollouts, however many updates that takes
EVALUATIONS = 10  # in a member's run
BATCHES = 4  # in a rollout
ENTROPY = 9  # with exact rollouts, ent_coef is this over the root of the rows
ENTROPY_RANGE = (0.03, 0.25)
LEARNING_RATE = 0.007
LEARNING_RATE_UNITS = 32  # the width of a layer at which that rate holds

MOST_LEVELS = 20
MOST_VOTERS = 20

_ANY = 10**9  # the maximum of a size that costs nothing, so that no arithmetic overflows
Count: Any = f.whole(1, _ANY)

_SB3 = "As in SB3."
_FREQAI = "As in FreqAI."


class ImportanceSettings(Block):
    """`rl_config.importance`: how feature importance is measured and shown."""

    repeats: f.whole(1, MOST_REPEATS) = setting(5, "Perturbations of each feature or group.")
    top: Count = setting(10, "Lines in the log's tables.")
    correlation: f.between(0.1, 1) = setting(None, "Also group columns that correlate this much.")
    patterns: Annotated[
        dict[str, f.list_of(Text)], f.Wants("a block of names, each with a list of text")
    ] = setting({}, 'Groups of your own: {"trend": ["adx", "*ema*"]}.')


class Sizing(Block):
    """`rl_config.sizing`, whose presence turns sized positions on."""

    levels: f.whole(1, MOST_LEVELS) = setting(4, "Steps from flat to the full stake, on each side.")
    risk_aversion: NotNegative = setting(
        0.1, "Penalises variance. The full stake pays from a Sharpe ratio of twice this a candle."
    )
    use_sde: Flag = setting(True, "Explore with gSDE. If false, with Gaussian noise.")
    # gSDE's noise is a sum over the last layer, and at SB3's 0 it saturates the tanh.
    log_std_init: f.between(-10, 2) = setting(-2.0, "The size of the noise.", gaussian_noise=-1.0)
    sde_sample_freq: f.whole(-1, _ANY) = setting(
        2, "Steps between draws of the noise. -1 is a rollout."
    )
    learn_noise: Flag = setting(False, "Whether PPO adjusts the size of the noise.")


class Tuned(Block):
    """`rl_config.tuned`: what tuning has seen, so that results can be corrected for it."""

    trials: Count = setting(1, "Settings that tuning compared. The verdict is corrected for them.")
    until: f.Day = setting(None, "The day that tuning's candles end.")


class RLConfig(Block):
    """`rl_config`: what is trained, on which rows, and when it may trade."""

    train_on: f.one_of("pair", WHITELIST) = setting(
        "pair", "An agent for each pair, or one that learns from every pair and trades them all."
    )
    history_days: Annotated[Count | Literal["all"], f.Wants('a whole number of days, or "all"')] = (
        setting(
            None, "A window reaches back this far, where there are candles.", "train_period_days"
        )
    )
    trade_when: f.one_of(*TRADE_WHEN, RECORD) = setting(
        RECORD,
        "That the track record decides, through the gate; or the least verdict that may trade. "
        "Changing it needs no retraining.",
    )
    volatility_target: f.number("a yearly volatility such as 0.4, up to 5", gt=0, le=5) = setting(
        None,
        "A yearly volatility. A trade's stake is the usual one times min(1, this / the pair's "
        "recent volatility). Changing it needs no retraining.",
    )
    voters: f.list_of(Text, may_be_empty=True, most=MOST_VOTERS) = setting(
        (),
        "Who votes beside the PPO agents: features that hold a side from -1 to 1, and "
        f'"{LIGHTGBM}". Unless it or sizing is set, the strategy\'s own `voters` hold.',
    )
    agents: f.whole(1, 256) = setting(
        4, "Members: PPO runs for each window.", subprocess_rollouts=1
    )
    combine: f.one_of("best", "mean") = setting(
        "best", "Whether the best member is the agent, or the mean of their outputs."
    )
    refit: Flag = setting(
        None,
        "Once it has its verdict, the agent learns from the validation rows too. Without the "
        "verdict edge, all members start anew for that, and their mean trades.",
        'true with exact rollouts and train_on "whitelist" or history_days',
    )
    cpu_count: f.whole(1, 1024) = setting(
        None, "Worker processes. Changes no result.", "the usable cores"
    )
    learner: f.one_of("numpy", "sb3") = setting(
        "numpy",
        '"numpy" is our PPO, with a group lasso on the first layer and a falling learning rate: '
        "compiled by Numba for exact rollouts, and in SB3's torch loop for sampled ones. "
        '"sb3" is the unmodified PPO of stable-baselines3, as a reference.',
    )
    train_cycles: f.whole(1, 100_000) = setting(
        None,
        "Passes over the training rows.",
        f"{CYCLES}, within {EXACT_UPDATES[0]} to {EXACT_UPDATES[1]} updates but at least "
        f"{LEAST_CYCLES}; where actions are sampled, {CYCLES} and at least {MIN_UPDATES} updates",
    )
    eval_cycles: f.positive_up_to(_ANY) = setting(
        None, "Passes to each evaluation.", f"1/{EVALUATIONS} of a run"
    )
    eval_metrics: f.list_of(f.one_of("log_return", "sharpe", "drawdown")) = setting(
        ("log_return",),
        "A checkpoint wins if one improves and none worsens. Members rank by the first.",
        sizing=("sharpe",),  # by log return, the largest size would always win
    )
    net_arch: f.list_of(f.whole(1, 4096), most=16) = setting(
        (32, 32), "Units in each hidden layer."
    )
    reward: f.one_of("per_candle", "on_close") = setting(
        "per_candle", "Whether a trade's log return is paid as it accrues, or when it closes."
    )
    rollouts: f.one_of("exact", "batched", "subprocess") = setting(
        "exact",
        '"exact" computes the expected advantage of every action. "batched" samples actions in '
        'hundreds of episodes, stepped as one array. "subprocess" samples them in Gymnasium '
        "environments, stepped in turn inside each worker; it starts no further process. What "
        'cannot be exact is "batched", and the log says why.',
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
    categorical_features: Names = setting((), "What LightGBM treats as categories.")
    ray_address: Text = setting(None, 'A Ray cluster to train on, such as "head:6379".')
    progress_bar: Flag = setting(True, "A bar on a terminal, a few lines elsewhere.")
    model_type: f.one_of("PPO") = setting("PPO", "Only PPO is offered.")
    policy_type: f.one_of("MlpPolicy") = setting("MlpPolicy", "Only this policy is offered.")
    importance: ImportanceSettings = ImportanceSettings()
    sizing: Sizing = setting(None, "Sized positions.")
    tuned: Tuned = Tuned()


class PPOParameters(Block):
    """`model_training_parameters`: the arguments of SB3's PPO."""

    seed: f.optional(f.whole(0)) = setting(0, "Each member's seed derives from it.")
    learning_rate: Positive = setting(
        None,
        'It falls evenly to zero, unless learner is "sb3".',
        f"{LEARNING_RATE} at {LEARNING_RATE_UNITS} units, less if wider",
    )
    # SB3 redraws gSDE's noise at each rollout, and each draw costs a fee.
    n_steps: f.whole(1, 2**18) = setting(
        32, "Steps of each episode in a rollout.", sizing=16, sampled_actions=8
    )
    batch_size: f.whole(2, _ANY) = setting(None, _SB3, f"1/{BATCHES} of a rollout")
    n_epochs: f.whole(1, 1000) = setting(1, _SB3, sampled_actions=2)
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
    policy_kwargs: Annotated[
        dict[str, Any] | None,
        Field(max_length=0),
        f.Wants("left out: set the network in rl_config.net_arch"),
    ] = setting(None, "The policy is a ReLU network.")


class FreqaiBlock(Block):
    """A block of FreqAI's, of which only some keys mean something here."""


class SplitParameters(FreqaiBlock):
    """`data_split_parameters`: how a window is cut into training and validation rows."""

    test_size: Annotated[
        f.whole(2, _ANY) | f.number("a share", gt=0, lt=1),
        f.Wants("a share above 0 and below 1, such as 0.25, or a number of candles"),
    ] = setting(0.25, "The validation rows, which choose and judge the agent: a window's last.")


class FeatureParameters(FreqaiBlock):
    """`feature_parameters`: how FreqAI expands the strategy's features."""

    include_timeframes: f.list_of(Text) = setting(None, _FREQAI, "required")
    include_corr_pairlist: Names = setting(None, _FREQAI, "required")
    indicator_periods_candles: f.list_of(f.whole(1, 1_000_000), most=1000) = setting(
        None, _FREQAI, "required"
    )
    include_shifted_candles: f.whole(0, 10_000) = setting(0, _FREQAI)
    principal_component_analysis: Flag = setting(
        False, "Keeps 99.9% of the variance. Importance still names your columns."
    )
    plot_feature_importances: f.whole(0, _ANY) = setting(
        0, "Features on a page beside each record."
    )


class Freqai(FreqaiBlock):
    """The config's whole `freqai` block."""

    rl_config: RLConfig = RLConfig()
    model_training_parameters: PPOParameters = PPOParameters()
    enabled: Flag = setting(None, _FREQAI, "required")
    identifier: Text = setting(None, "Its folders in user_data/models and ppo-records.", "required")
    train_period_days: f.whole(1, 15_000) = setting(
        None, "A window's length, validation included, unless history_days is set.", "required"
    )
    backtest_period_days: f.positive_up_to(100_000) = setting(
        7, "How long a window's agent trades."
    )
    live_retrain_hours: f.between(0, 10**7) = setting(
        None,
        "Between a bot's trainings. 0 trains after every candle.",
        "backtest_period_days, or half of expiration_hours if that is less",
    )
    expiration_hours: f.between(0, 10**7) = setting(
        0, "A bot's older agent stays flat. 0 is never."
    )
    purge_old_models: Annotated[
        Flag | f.whole(0, _ANY), f.Wants("true, false or a whole number")
    ] = setting(
        2, "Agents that a bot keeps for each pair, or for the whitelist. 0 or false keeps all."
    )
    conv_width: f.whole(1, 10_000) = setting(1, "Candles whose features the agent sees at once.")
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
    "rl_config.sizing.full_std": "there is only one action",
    "model_training_parameters.device": "members train on the CPU",
    "model_training_parameters.verbose": "workers print nothing",
    "model_training_parameters.stats_window_size": "no episode statistics are kept",
    "model_training_parameters.use_sde": "gSDE needs sized positions: set rl_config.sizing.use_sde",
    "model_training_parameters.sde_sample_freq": "set rl_config.sizing.sde_sample_freq",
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


# Such a key draws a line when it is true or not empty, except for these, which draw one when they
# have another value than the one here.
_SILENT_VALUES = {
    "save_backtest_models": True,
    "rl_config.sizing.full_std": True,
    "model_training_parameters.device": "cpu",
    "model_training_parameters.use_sde": None,  # either value may differ from sizing's
}


def notes_on_unused(freqai: Mapping[str, Any]) -> list[str]:
    """Return a line for each key that asks for something that does not happen here."""
    lines = []
    for path, reason in NO_EFFECT.items():
        value = f.lookup(freqai, path)
        if path in _SILENT_VALUES:
            asks_in_vain = value not in (None, _SILENT_VALUES[path])
        else:
            asks_in_vain = bool(value)
        if asks_in_vain:
            lines.append(f"{path} has no effect: {reason}.")
    return lines
