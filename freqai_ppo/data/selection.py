"""What the settings make of a frame's columns."""

from collections.abc import Sequence
from functools import cache

from pandas import DataFrame

from freqai_ppo.config.keys import RLConfig
from freqai_ppo.data.columns import Column, Naming
from freqai_ppo.data.groups import select
from freqai_ppo.errors import UserError

_RAW_PRICES = ("%-raw_open", "%-raw_high", "%-raw_low", "%-raw_close")


class Features:
    """A bot asks on every candle, so it remembers."""

    def __init__(self, settings: RLConfig, naming: Naming) -> None:
        self._settings, self._naming = settings, naming
        self._nothing = DataFrame()
        self._categorical: dict[str, set[str]] = {}  # by pair
        self._chosen = cache(self._choose)
        self.columns = cache(self._columns)

    def names(self, pair: str, frame: DataFrame) -> tuple[str, ...]:
        """Those that the agent gets."""
        return self._chosen(pair, tuple(frame.columns.tolist()))[0]

    def kept(self, pair: str, frame: DataFrame) -> DataFrame:
        """Those that stay in the strategy's frame."""
        if not self._settings.keep_features:
            return self._nothing
        return frame[self._chosen(pair, tuple(frame.columns.tolist()))[1]]

    def categorical(self, pair: str, names: tuple[str, ...]) -> list[int]:
        """Which of its `names` the baseline treats as categories."""
        return [n for n, name in enumerate(names) if name in self._categorical.get(pair, ())]

    def _columns(self, pair: str, names: tuple[str, ...]) -> list[Column]:
        return [self._naming.parse(name, pair) for name in names]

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
        self._categorical[pair] = named("categorical_features", settings.categorical_features)
        dropped = named("exclude_features", settings.exclude_features)
        dropped.update(_RAW_PRICES if settings.drop_ohlc_from_features else ())
        if not (names := tuple(name for name in made if name not in dropped)):
            raise UserError("rl_config.exclude_features leaves no feature. Take one off the list.")
        kept = named("keep_features", settings.keep_features)
        return names, [name for name in made if name in kept]
