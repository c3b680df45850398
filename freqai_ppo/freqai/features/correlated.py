"""A correlated pair's features, which FreqAI would compute again for every traded pair."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from freqtrade.constants import DEFAULT_DATAFRAME_COLUMNS, ORDERFLOW_ADDED_COLUMNS, Config
from freqtrade.freqai.data_kitchen import FreqaiDataKitchen
from freqtrade.strategy import IStrategy
from pandas import DataFrame, Index, concat

T = TypeVar("T")


class Correlated:
    """Remember what was last made from each series, for as long as its candles are the same."""

    def __init__(self) -> None:
        self._candles: dict[Hashable, list[DataFrame]] = {}
        self._results: dict[Hashable, Any] = {}

    def made_of(self, key: Hashable, candles: list[DataFrame], make: Callable[[], T]) -> T:
        """Return what `make` returns, which is not called again for equal candles."""
        earlier = self._candles.get(key)
        if not (earlier and all(map(DataFrame.equals, earlier, candles))):
            copies = [frame.copy() for frame in candles]
            self._results[key] = make()
            self._candles[key] = copies
        return self._results[key]


class FeatureKitchen(FreqaiDataKitchen):
    """FreqAI's feature engineering for one pair, which reuses its correlated pairs' features."""

    def __init__(self, config: Config, pair: str, correlated: Correlated) -> None:
        # A bot's kitchen needs no timerange, but would add the strategy's labels to the frame.
        super().__init__(config, live=True, pair=pair)
        self.live = False
        self._correlated = correlated
        self._merges: list[tuple] = []  # the arguments of each, but for the frame merged into

    def populate_features(
        self,
        dataframe: DataFrame,
        pair: str,
        strategy: IStrategy,
        corr_dataframes: dict,
        base_dataframes: dict,
        is_corr_pairs: bool = False,
    ) -> DataFrame:
        """Return the frame with one pair's features on every timeframe merged in."""
        populate = super().populate_features
        if not is_corr_pairs:
            return populate(dataframe, pair, strategy, corr_dataframes, base_dataframes)
        timeframes = self.freqai_config["feature_parameters"]["include_timeframes"]
        candles = {each: strategy.dp.get_pair_dataframe(pair, each) for each in timeframes}

        def noted_merges() -> list[tuple]:
            # FreqAI makes and merges in one call. Merging into one row costs next to nothing.
            self._merges = []
            populate(dataframe[-1:], pair, strategy, {pair: candles}, {}, is_corr_pairs=True)
            return self._merges

        for merge in self._correlated.made_of(pair, list(candles.values()), noted_merges):
            dataframe = self._merged(dataframe, *merge)
        return dataframe

    def merge_features(
        self, df_main: DataFrame, df_to_merge: DataFrame, tf: str, timeframe_inf: str, suffix: str
    ) -> DataFrame:
        """Merge as FreqAI does, and note each merge of a whole timeframe's features."""
        if suffix.endswith(f"_{timeframe_inf}"):  # one period's features have a plain suffix
            self._merges.append((df_to_merge, tf, timeframe_inf, suffix))
        return self._merged(df_main, df_to_merge, tf, timeframe_inf, suffix)

    def _merged(
        self, frame: DataFrame, other: DataFrame, timeframe: str, other_timeframe: str, suffix: str
    ) -> DataFrame:
        """Return FreqAI's merge. Frames of the same candles are joined, which is far quicker."""
        names = other.columns.tolist()
        is_plain = (
            timeframe == other_timeframe
            and set(frame.columns.tolist()).isdisjoint(
                [*(f"{name}_{suffix}" for name in names), *ORDERFLOW_ADDED_COLUMNS]
            )
            and frame["date"].array.equals(other["date"].array)
        )
        if not is_plain:
            return super().merge_features(frame, other, timeframe, other_timeframe, suffix)
        frame = frame.reset_index(drop=True)
        added = [place for place, name in enumerate(names) if name not in DEFAULT_DATAFRAME_COLUMNS]
        if not added:
            return frame
        columns = other.take(added, axis=1)
        columns.columns = Index([f"{names[place]}_{suffix}" for place in added])
        columns.index = frame.index
        return concat([frame, columns], axis=1)
