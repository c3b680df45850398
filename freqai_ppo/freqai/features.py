"""FreqAI's feature frame, and which of its columns an agent gets."""

from collections.abc import Sequence
from functools import cache

from freqtrade.freqai.data_kitchen import FreqaiDataKitchen
from freqtrade.strategy import IStrategy
from pandas import DataFrame

from freqai_ppo.config.settings import Settings
from freqai_ppo.data.columns import Naming
from freqai_ppo.data.groups import select
from freqai_ppo.errors import UserError
from freqai_ppo.importance.evaluator import Evaluator

MAX_VALUES = 500_000_000  # candles times columns, for one pair
BYTES_A_VALUE = 40  # FreqAI's copies of the frame in float64, and ours in float32
_RAW_PRICES = ("%-raw_open", "%-raw_high", "%-raw_low", "%-raw_close")


def feature_frame(candles: DataFrame, dk: FreqaiDataKitchen, strategy: IStrategy) -> DataFrame:
    frame = dk.use_strategy_to_populate_indicators(
        strategy, prediction_dataframe=candles, pair=dk.pair
    )
    return dk.remove_special_chars_from_feature_names(frame)


class Features:
    """What the settings make of a frame's columns. A bot asks on every candle, so it remembers."""

    def __init__(self, settings: Settings, naming: Naming) -> None:
        self._settings, self._naming = settings, naming
        self._nothing = DataFrame()
        self._chosen = cache(self._choose)
        self.evaluator = cache(self._reviewer)

    def names(self, pair: str, frame: DataFrame) -> tuple[str, ...]:
        """Those that the agent gets."""
        return self._chosen(pair, tuple(frame.columns.tolist()))[0]

    def kept(self, pair: str, frame: DataFrame) -> DataFrame:
        """Those that stay in the strategy's frame."""
        if not self._settings.keep_features:
            return self._nothing
        return frame[self._chosen(pair, tuple(frame.columns.tolist()))[1]]

    def _reviewer(self, pair: str, names: tuple[str, ...]) -> Evaluator:
        return Evaluator(
            [self._naming.parse(name, pair) for name in names], self._settings.importance
        )

    def _choose(self, pair: str, columns: tuple[str, ...]) -> tuple[tuple[str, ...], list[str]]:
        settings, patterns = self._settings, self._settings.importance.patterns
        made = [name for name in columns if "%" in name]
        if not made:
            raise UserError(
                'The strategy makes no features. Add a column whose name starts with "%-" in one '
                "of its feature_engineering_* methods."
            )

        def named(setting: str, wanted: Sequence[str]) -> set[str]:
            return select(setting, wanted, made, pair, self._naming, patterns)

        named("importance.patterns", list(patterns))
        named("categorical_features", settings.categorical_features)
        dropped = named("exclude_features", settings.exclude_features)
        dropped.update(_RAW_PRICES if settings.drop_ohlc_from_features else ())
        if not (names := tuple(name for name in made if name not in dropped)):
            raise UserError("rl_config.exclude_features leaves no feature. Take one off the list.")
        kept = named("keep_features", settings.keep_features)
        return names, [name for name in made if name in kept]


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


def refuse_huge(candles: int, columns: int, pair: str) -> None:
    if candles * columns > MAX_VALUES:
        raise UserError(
            f"{pair} would have {candles:,} candles by {columns:,} features, which needs about "
            f"{candles * columns * BYTES_A_VALUE / 1e9:,.0f} GB of memory. The limit is "
            f"{MAX_VALUES:,} values. Shorten the timerange or train_period_days, or make fewer "
            "features."
        )


def check_size(candles: DataFrame, pair: str, strategy: IStrategy) -> None:
    """Before FreqAI builds the frame, since that is where the memory runs out."""
    try:
        columns = expected_columns(candles, pair, strategy)
    except Exception:
        return  # its methods may need more candles. If they are faulty, FreqAI will show it next.
    refuse_huge(len(candles), columns, pair)
