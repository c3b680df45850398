"""Keys of the stock learners that are accepted without effect, or refused."""

from collections.abc import Mapping
from typing import Any

from freqai_ppo.config.fields import lookup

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


def notes_on_unused(freqai: Mapping[str, Any]) -> list[str]:
    """A line for each key that asks for something that does not happen here."""
    # What these ask for when false is what does not happen.
    asks = {"save_backtest_models": lambda value: value is False}
    return [
        f"{path} has no effect: {reason}."
        for path, reason in NO_EFFECT.items()
        if asks.get(path, bool)(lookup(freqai, path))
    ]
