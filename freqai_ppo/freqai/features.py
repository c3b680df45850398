"""FreqAI's feature frame."""

from collections.abc import Callable
from datetime import datetime, timedelta

from freqtrade.data.converter import clean_ohlcv_dataframe
from freqtrade.freqai.data_kitchen import FreqaiDataKitchen
from freqtrade.strategy import IStrategy
from pandas import DataFrame

from freqai_ppo.data.pair import refuse_huge
from freqai_ppo.data.window import TooEarlyError
from freqai_ppo.market.candles import seconds_of

# From a pair, a timeframe and the date that they are wanted from
Candles = Callable[[str, str, datetime], DataFrame]


def feature_frame(candles: DataFrame, dk: FreqaiDataKitchen, strategy: IStrategy) -> DataFrame:
    frame = dk.use_strategy_to_populate_indicators(
        strategy, prediction_dataframe=candles, pair=dk.pair
    )
    return dk.remove_special_chars_from_feature_names(frame)


def frame_since(
    start: datetime, candles: Candles, dk: FreqaiDataKitchen, strategy: IStrategy
) -> DataFrame:
    """From candles of our own, since freqtrade hands over one pair's, and too few of them."""
    config = strategy.config
    parameters = config["freqai"]["feature_parameters"]
    # Every timeframe warms up for as many of its own candles as in freqtrade's backtester.
    warm_up = max(config["startup_candle_count"], *parameters["indicator_periods_candles"])

    def frames(pair: str) -> dict[str, DataFrame]:
        found = {}
        for timeframe in parameters["include_timeframes"]:
            own = candles(
                pair, timeframe, start - timedelta(seconds=warm_up * seconds_of(timeframe))
            )
            if own.empty:
                raise TooEarlyError(f"There are no {timeframe} candles of {pair} yet.")
            found[timeframe] = clean_ohlcv_dataframe(
                own, timeframe, pair, fill_missing=True, drop_incomplete=False
            )
        return found

    base = frames(dk.pair)
    check_size(base[config["timeframe"]], dk.pair, strategy)
    others = {p: frames(p) for p in parameters["include_corr_pairlist"] if p != dk.pair}
    frame = dk.use_strategy_to_populate_indicators(strategy, others, base, dk.pair)
    return dk.remove_special_chars_from_feature_names(frame)


def expected_columns(candles: DataFrame, pair: str, strategy: IStrategy) -> int:
    """How many features FreqAI will make, from one call of each method on a few candles."""
    parameters = strategy.config["freqai"]["feature_parameters"]
    periods = parameters["indicator_periods_candles"]
    few = candles.tail(2 * max(periods) + 50).reset_index(drop=True)
    about = {"pair": pair, "tf": strategy.timeframe}

    def made(frame: DataFrame) -> int:
        return sum("%" in name for name in frame.columns)

    each = made(strategy.feature_engineering_expand_basic(few.copy(), metadata=about))
    each += len(periods) * made(
        strategy.feature_engineering_expand_all(few.copy(), periods[0], metadata=about)
    )
    copies = len(parameters["include_timeframes"]) * len(
        {pair, *parameters["include_corr_pairlist"]}
    )
    return each * copies * (1 + parameters.get("include_shifted_candles", 0))


def check_size(candles: DataFrame, pair: str, strategy: IStrategy) -> None:
    """Before FreqAI builds the frame, since that is where the memory runs out."""
    try:
        columns = expected_columns(candles, pair, strategy)
    except Exception:
        return  # its methods may need more candles. If they are faulty, FreqAI will show it next.
    refuse_huge(len(candles), columns, pair)
