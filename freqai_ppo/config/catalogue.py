"""Every key under `freqai`: the one source of the checks, the schema and the settings page."""

from dataclasses import dataclass

from freqai_ppo.config import rules
from freqai_ppo.config.rules import Rule, between, list_of, named, one_of, optional, whole

TRADE_WHEN = ("always", "promising", "edge")  # the index is the least verdict that trades


@dataclass(frozen=True)
class Key:
    rule: Rule
    default: str
    meaning: str


_NAMES = list_of(rules.TEXT, empty=True)

# Blocks that are ours alone: an unknown key in one is a mistake.
BLOCKS = {
    "rl_config": {
        "trade_when": Key(
            one_of(*TRADE_WHEN),
            '"promising"',
            "The least verdict that may trade. Changing it needs no retraining.",
        ),
        "agents": Key(
            whole(1),
            "4; 1 on subprocess rollouts",
            "PPO runs for each window. The best on the validation rows trades.",
        ),
        "cpu_count": Key(
            whole(1), "the cores that the process may use", "Worker processes. Changes no result."
        ),
        "train_cycles": Key(
            whole(1), "20, and at least 40 updates", "Passes over the training rows, by each agent."
        ),
        "eval_cycles": Key(rules.POSITIVE, "a tenth of the run", "Passes between evaluations."),
        "eval_metrics": Key(
            list_of(one_of("log_return", "sharpe", "drawdown")),
            '["log_return"]; ["sharpe"] with sizing',
            "A checkpoint wins if one improves and none worsens. Agents rank by the first.",
        ),
        "net_arch": Key(list_of(whole(1)), "[32, 32]", "Units in each hidden layer."),
        "reward": Key(
            one_of("per_candle", "on_close"),
            '"per_candle"',
            "Whether a trade's log return is paid as it accrues, or when it closes.",
        ),
        "rollouts": Key(
            one_of("batched", "subprocess"),
            '"batched"; "subprocess" with a MyRLEnv',
            "Hundreds of episodes in NumPy, or eight plain environments in a SubprocVecEnv.",
        ),
        "slippage": Key(
            between(0, 0.05),
            "0",
            "A further cost of each order, as a share of it, in training and in the verdict.",
        ),
        "exclude_features": Key(
            _NAMES, "[]", "What the agent must not see, by the names that the tables print."
        ),
        "keep_features": Key(
            _NAMES, "[]", "Features to leave in the strategy's frame, for plots. Named likewise."
        ),
        "drop_ohlc_from_features": Key(
            rules.FLAG, "false", "Hide the stock learner's %-raw_open, high, low and close."
        ),
        "hooks": Key(
            _NAMES, "[]", 'Functions to call after each training: "file.py:name" or "module:name".'
        ),
        "frozen": Key(
            rules.TEXT, "none", "An exported file. Its agents trade, and nothing trains."
        ),
        "baseline": Key(rules.FLAG, "false", "Also train LightGBM on each window, to compare."),
        "categorical_features": Key(
            _NAMES, "[]", "Features of whole numbers that the baseline treats as categories."
        ),
        "ray_address": Key(rules.TEXT, "none", 'A Ray cluster to train on, such as "head:6379".'),
        "progress_bar": Key(rules.FLAG, "true", "A bar on a terminal, a few lines elsewhere."),
        "model_type": Key(one_of("PPO"), '"PPO"', "Only PPO is offered."),
        "policy_type": Key(one_of("MlpPolicy"), '"MlpPolicy"', "Only this policy is offered."),
    },
    "rl_config.importance": {
        "repeats": Key(whole(1), "5", "Perturbations of each feature or group."),
        "top": Key(whole(1), "10", "Lines in the log's tables."),
        "correlation": Key(
            between(0.1, 1), "none", "Also group the columns that correlate at least this much."
        ),
        "patterns": Key(
            named(list_of(rules.TEXT)), "{}", 'Groups of your own: {"trend": ["adx", "*ema*"]}.'
        ),
    },
    "rl_config.sizing": {
        "levels": Key(whole(1, 20), "4", "Steps from flat to the full stake, on each side."),
        "risk_aversion": Key(
            rules.NOT_NEGATIVE,
            "0.1",
            "Penalises variance. The full stake pays from a Sharpe ratio of twice this a candle.",
        ),
        "use_sde": Key(rules.FLAG, "true", "Explore with gSDE. If false, with Gaussian noise."),
        "log_std_init": Key(between(-10, 2), "-2; -1 without gSDE", "The size of the noise."),
        "full_std": Key(rules.FLAG, "true", "As in SB3. With one action it changes nothing."),
        "sde_sample_freq": Key(
            whole(-1), "2", "Steps between draws of the noise. -1 is a rollout."
        ),
        "learn_noise": Key(rules.FLAG, "false", "Whether PPO adjusts the size of the noise."),
    },
    "rl_config.tuned": {
        "trials": Key(whole(1), "1", "Settings that tuning compared. The verdict pays for them."),
        "until": Key(rules.DATE, "none", "The day that tuning's candles end."),
    },
    "model_training_parameters": {
        "seed": Key(optional(whole(0)), "0", "Each agent's seed derives from it."),
        "learning_rate": Key(
            rules.POSITIVE, "0.007 at 32 units, less if wider", "It falls evenly to zero."
        ),
        "n_steps": Key(whole(1), "8; 16 with sizing", "Steps of each episode in a rollout."),
        "batch_size": Key(whole(2), "a quarter of a rollout", "As in SB3."),
        "n_epochs": Key(whole(1), "2", "As in SB3."),
        "gamma": Key(rules.SHARE, "0.9", "As in SB3. It looks about 1 / (1 - gamma) candles on."),
        "gae_lambda": Key(rules.SHARE, "0.8", "As in SB3."),
        "ent_coef": Key(
            rules.NOT_NEGATIVE, "0.15; 0 with sizing", "As in SB3. Much less stops learning early."
        ),
        "clip_range": Key(rules.POSITIVE, "0.2", "As in SB3."),
        "clip_range_vf": Key(optional(rules.POSITIVE), "none", "As in SB3."),
        "normalize_advantage": Key(rules.FLAG, "true", "As in SB3."),
        "vf_coef": Key(rules.NOT_NEGATIVE, "0.5", "As in SB3."),
        "max_grad_norm": Key(rules.POSITIVE, "0.5", "As in SB3."),
        "target_kl": Key(optional(rules.POSITIVE), "none", "As in SB3."),
        "stats_window_size": Key(whole(1), "100", "As in SB3."),
        "verbose": Key(whole(0), "0", "Accepted. Workers print nothing."),
        "device": Key(one_of("cpu", "auto"), '"cpu"', "Training runs on the CPU."),
        "use_sde": Key(rules.FLAG, "as in sizing", "Only with rl_config.sizing."),
        "sde_sample_freq": Key(whole(-1), "as in sizing", "Only with rl_config.sizing."),
        "policy_kwargs": Key(
            Rule(
                "left out: set the network in rl_config.net_arch",
                lambda v: not v,
                {"maxProperties": 0},
            ),
            "none",
            "The policy is a ReLU network.",
        ),
    },
}

# FreqAI's own keys that mean something here.
HONOURED = {
    "enabled": Key(rules.FLAG, "required", "As in FreqAI."),
    "identifier": Key(rules.TEXT, "required", "The folder under user_data/models."),
    "train_period_days": Key(whole(1), "required", "A window's length, validation included."),
    "backtest_period_days": Key(rules.POSITIVE, "required", "How long a window's agent trades."),
    "live_retrain_hours": Key(
        rules.NOT_NEGATIVE,
        "backtest_period_days, or half of expiration_hours if that is less",
        "Between a bot's trainings. 0 trains after every candle.",
    ),
    "expiration_hours": Key(rules.NOT_NEGATIVE, "0: never", "A bot's older agent stays flat."),
    "purge_old_models": Key(
        Rule(
            "true, false or a whole number",
            lambda v: type(v) in (bool, int) and v >= 0,
            {"type": ["boolean", "integer"], "minimum": 0},
        ),
        "2",
        "Agents that a bot keeps for each pair. 0 or false keeps all. Records always stay.",
    ),
    "conv_width": Key(whole(1), "1", "Candles whose features the agent sees at once."),
    "continual_learning": Key(rules.FLAG, "false", "Each window starts from the last one's agent."),
    "activate_tensorboard": Key(rules.FLAG, "true", "Curves go to <identifier>/tensorboard."),
    "override_exchange_check": Key(rules.FLAG, "false", "As in FreqAI."),
    "data_split_parameters.test_size": Key(
        rules.number(
            "a share above 0 and below 1, such as 0.25, or a number of candles: "
            "those rows choose and judge the agent",
            lambda v: 0 < v < 1 or (type(v) is int and v > 1),
            exclusiveMinimum=0,
        ),
        "0.25",
        "The validation rows: the last of each window.",
    ),
    "feature_parameters.include_timeframes": Key(list_of(rules.TEXT), "required", "As in FreqAI."),
    "feature_parameters.include_corr_pairlist": Key(_NAMES, "required", "As in FreqAI."),
    "feature_parameters.indicator_periods_candles": Key(
        list_of(whole(1)), "required", "As in FreqAI."
    ),
    "feature_parameters.include_shifted_candles": Key(whole(0), "0", "As in FreqAI."),
    "feature_parameters.principal_component_analysis": Key(
        rules.FLAG, "false", "Keeps 99.9% of the variance. Importance still names your columns."
    ),
    "feature_parameters.plot_feature_importances": Key(
        whole(0), "0", "A page beside each record, with this many features."
    ),
}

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
    "keras": "the model is not a Keras one",
}

# An agent must meet candles in their order, and be judged on later ones.
SCRAMBLING = (
    "data_split_parameters.shuffle",
    "feature_parameters.shuffle_after_split",
    "feature_parameters.reverse_train_test_order",
)
