"""FreqAI's feature frame, and which of its columns an agent gets."""

from freqtrade.freqai.data_kitchen import FreqaiDataKitchen
from freqtrade.strategy import IStrategy
from pandas import DataFrame

from freqai_ppo.errors import UserError
from freqai_ppo.settings import Settings

_RAW_PRICES = ("%-raw_open", "%-raw_high", "%-raw_low", "%-raw_close")


def feature_frame(candles: DataFrame, dk: FreqaiDataKitchen, strategy: IStrategy) -> DataFrame:
    frame = dk.use_strategy_to_populate_indicators(
        strategy, prediction_dataframe=candles, pair=dk.pair
    )
    return dk.remove_special_chars_from_feature_names(frame)


def feature_names(frame: DataFrame, settings: Settings) -> tuple[str, ...]:
    dropped = _RAW_PRICES if settings.drop_ohlc_from_features else ()
    names = tuple(name for name in frame.columns if "%" in name and name not in dropped)
    if not names:
        raise UserError(
            'The strategy makes no features. Add a column whose name starts with "%-" in one of '
            "its feature_engineering_* methods."
        )
    return names


def refuse_stock_actions(candles: DataFrame, pair: str, strategy: IStrategy) -> None:
    if "&-action" in strategy.set_freqai_targets(candles.copy(), metadata={"pair": pair}):
        raise UserError(
            f"{strategy.get_strategy_name()} is written for the stock learner's &-action, whose "
            "numbers mean other things here. Make it a subclass of freqai_ppo.AgentStrategy, and "
            "delete its set_freqai_targets, populate_entry_trend and populate_exit_trend."
        )
