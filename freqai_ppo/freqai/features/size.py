"""How large a pair's feature frame will be, known before FreqAI builds it."""

from freqtrade.strategy import IStrategy
from pandas import DataFrame

from freqai_ppo.data.pair import refuse_huge
from freqai_ppo.freqai.features.strategy_copy import with_provider


def expected_columns(candles: DataFrame, pair: str, strategy: IStrategy) -> int:
    """Count the features that FreqAI will expand, from one call of each method on a few candles."""
    strategy = with_provider(strategy)  # so that what those calls assign is dropped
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
    """Refuse a feature frame that would be too large, before building it uses up the memory."""
    try:
        columns = expected_columns(candles, pair, strategy)
    except Exception:
        return  # its methods may need more candles. If they are faulty, FreqAI will show it next.
    refuse_huge(len(candles), columns, pair)
