"""A correlated pair's features, which FreqAI would compute again for every traded pair."""

from collections.abc import Callable, Hashable
from copy import copy
from typing import Any, TypeVar

from freqtrade.freqai.data_kitchen import FreqaiDataKitchen
from freqtrade.strategy import IStrategy
from pandas import DataFrame

T = TypeVar("T")


class Correlated:
    """It remembers what was last made of each series, for as long as its candles are the same."""

    def __init__(self) -> None:
        self._known: dict[Hashable, tuple[list[DataFrame], Any]] = {}

    def made_of(self, key: Hashable, candles: list[DataFrame], make: Callable[[], T]) -> T:
        known = self._known.get(key)
        if not (known and all(map(DataFrame.equals, known[0], candles))):
            known = self._known[key] = [own.copy() for own in candles], make()
        return known[1]

    def kitchen(self, dk: FreqaiDataKitchen) -> FreqaiDataKitchen:
        """A copy that makes the same frames."""
        own: Any = copy(dk)
        own.__class__, own.correlated = _Kitchen, self
        return own


class _Kitchen(FreqaiDataKitchen):
    correlated: Correlated
    _merges: list[tuple]  # the arguments of each, but for the frame that is merged into

    def populate_features(
        self,
        dataframe: DataFrame,
        pair: str,
        strategy: IStrategy,
        corr_dataframes: dict,
        base_dataframes: dict,
        is_corr_pairs: bool = False,
    ) -> DataFrame:
        populate, self._merges = super().populate_features, []
        if not is_corr_pairs:
            return populate(dataframe, pair, strategy, corr_dataframes, base_dataframes)
        timeframes = self.freqai_config["feature_parameters"]["include_timeframes"]
        candles = {tf: strategy.dp.get_pair_dataframe(pair, tf) for tf in timeframes}

        def merges() -> list[tuple]:
            populate(dataframe[-1:], pair, strategy, {pair: candles}, {}, True)
            return self._merges

        for own, *how in self.correlated.made_of(pair, list(candles.values()), merges):
            dataframe = super().merge_features(dataframe, own, *how)
        return dataframe

    def merge_features(
        self, df_main: DataFrame, df_to_merge: DataFrame, tf: str, timeframe_inf: str, suffix: str
    ) -> DataFrame:
        if suffix.endswith(f"_{timeframe_inf}"):  # a whole timeframe's, not one period's
            self._merges.append((df_to_merge, tf, timeframe_inf, suffix))
        return super().merge_features(df_main, df_to_merge, tf, timeframe_inf, suffix)
