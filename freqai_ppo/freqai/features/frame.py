"""FreqAI's feature frame."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from functools import cache, partial
from typing import Any, NamedTuple, NoReturn

from freqtrade.data.converter import clean_ohlcv_dataframe
from freqtrade.enums import CandleType
from freqtrade.freqai.data_kitchen import FreqaiDataKitchen
from freqtrade.strategy import IStrategy
from pandas import DataFrame

from freqai_ppo.data.gaps import Gap, without_stale
from freqai_ppo.data.pair import refuse_huge
from freqai_ppo.data.window import TooEarlyError
from freqai_ppo.freqai.checks.rows import (
    check_indicators,
    never_started,
    row_dates,
    with_row_checks,
)
from freqai_ppo.freqai.features.correlated import Correlated, FeatureKitchen
from freqai_ppo.freqai.features.other_series import find_gaps
from freqai_ppo.freqai.features.strategy_copy import Overlay, with_provider
from freqai_ppo.market.candles import seconds_of

# From a pair, a timeframe, a kind and the date that they are wanted from
Candles = Callable[[str, str, CandleType, datetime], DataFrame]


class Featured(NamedTuple):
    given: DataFrame  # what `freqai.start` got
    frame: DataFrame
    gaps: list[Gap]


class _Reached(BaseException):
    """`freqai.start`, with the frame so far. No `except Exception` of a strategy's may stop it."""


def feature_frame(
    candles: DataFrame,
    dk: FreqaiDataKitchen,
    strategy: IStrategy,
    gaps: Sequence[Gap],
    correlated: Correlated,
) -> DataFrame:
    """Run the strategy's feature methods as FreqAI does, and check what each returns."""
    frame = FeatureKitchen(dk.config, dk.pair, correlated).use_strategy_to_populate_indicators(
        with_row_checks(strategy), prediction_dataframe=candles, pair=dk.pair
    )
    return without_stale(dk.remove_special_chars_from_feature_names(frame), gaps)


def unlabelled_frame(candles: DataFrame, dk: FreqaiDataKitchen, strategy: IStrategy) -> DataFrame:
    """A bot's frame has the strategy's own targets too, which would pass for predictions."""
    copy = with_provider(strategy)
    copy.set_freqai_targets = lambda dataframe, **_: dataframe
    return feature_frame(candles, dk, copy, (), Correlated())


def frame_since(
    start: datetime,
    candles: Candles,
    dk: FreqaiDataKitchen,
    strategy: IStrategy,
    correlated: Correlated,
) -> Featured:
    """From candles of our own, since freqtrade hands over one pair's, and too few of them.

    They take the way that freqtrade's do: informative pairs, `populate_indicators`, then FreqAI.
    """
    config = strategy.config
    parameters = config["freqai"]["feature_parameters"]
    # Every timeframe warms up for as many of its own candles as in freqtrade's backtester.
    warm_up = max(config["startup_candle_count"], *parameters["indicator_periods_candles"])

    @cache
    def filled(pair: str, timeframe: str, kind: CandleType) -> DataFrame:
        since = start - timedelta(seconds=warm_up * seconds_of(timeframe))
        if (own := candles(pair, timeframe, kind, since)).empty:
            return own
        options: Any = {"fill_missing": True, "drop_incomplete": False, "candle_type": kind}
        clean = partial(clean_ohlcv_dataframe, own, timeframe, pair, **options)
        if pair not in parameters["include_corr_pairlist"]:
            return clean()
        return correlated.made_of((pair, timeframe, kind), [own], clean)

    def provide(
        pair: str, timeframe: str | None = None, candle_type: str = "", copy: bool = True
    ) -> DataFrame:
        kind = CandleType.from_string(candle_type) if candle_type else config["candle_type_def"]
        if kind == CandleType.FUNDING_RATE:
            timeframe = strategy.dp.get_funding_rate_timeframe()
        return filled(pair, str(timeframe or config["timeframe"]), kind).copy()

    if (base := provide(dk.pair)).empty:
        raise TooEarlyError(f"There are no {config['timeframe']} candles of {dk.pair} yet.")
    check_size(base, dk.pair, strategy)
    readers = dict.fromkeys(("get_pair_dataframe", "historic_ohlcv", "ohlcv"), provide)
    own = with_provider(strategy, **readers)
    try:
        gaps, given = find_gaps(base, dk.pair, own), until_freqai(base, dk.pair, own)
        return Featured(given, feature_frame(given, dk, own, gaps, correlated), gaps)
    finally:
        filled.cache_clear()


def until_freqai(candles: DataFrame, pair: str, copy: Any) -> DataFrame:
    """Run a copy of the strategy up to `freqai.start`, and return the frame that it hands over."""

    def start(dataframe: DataFrame, *_: Any, **__: Any) -> NoReturn:
        raise _Reached(dataframe)

    copy.freqai = Overlay(copy.freqai, start=start)
    dates = row_dates(candles)
    try:
        copy.advise_indicators(candles, {"pair": pair})
    except _Reached as reached:
        check_indicators(copy, pair, dates, reached.args[0])
        return reached.args[0]
    raise never_started(copy, pair)


def expected_columns(candles: DataFrame, pair: str, strategy: IStrategy) -> int:
    """Count the features that FreqAI will expand, from one call of each method on a few candles."""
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
