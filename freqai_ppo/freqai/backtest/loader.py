"""Loading every pair's rows for a backtest, before anything is trained."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import cache, partial

from freqtrade.enums import CandleType
from freqtrade.freqai.data_kitchen import FreqaiDataKitchen
from freqtrade.strategy import IStrategy
from pandas import DataFrame, concat

from freqai_ppo.agent.predictions import stays
from freqai_ppo.config.settings import Settings
from freqai_ppo.data.pair import PairData, refuse_huge
from freqai_ppo.data.window import Fold, Panel, Split
from freqai_ppo.freqai.backtest.trimming import Frames
from freqai_ppo.freqai.features.maker import Assignments, FeatureMaker, PairFeatures
from freqai_ppo.freqai.features.other_series import find_gaps
from freqai_ppo.freqai.features.size import check_size
from freqai_ppo.freqai.market import funding_series, spec_of, stored_candles, stored_payments
from freqai_ppo.walkforward.loop import WalkForward


class PanelLoader:
    """Turn a backtest's candles into the panels that its agents learn from and trade.

    `candles` are freqtrade's, by pair. They reach back only `train_period_days` before the
    timerange, so a shared agent and `history_days` read the data folder instead. `on_frame` is
    called with each pair and its feature frame.
    """

    def __init__(
        self,
        strategy: IStrategy,
        loop: WalkForward,
        candles: Frames,
        on_frame: Callable[[str, DataFrame], None] = lambda pair, frame: None,
    ) -> None:
        self._strategy = strategy
        self._loop = loop
        self._config = loop.settings.training
        self._candles = candles
        self._on_frame = on_frame
        self._maker = FeatureMaker(strategy)
        # By pair and date, the columns that its feature methods leave in the strategy's frame
        self._left_columns: Frames = {}
        self._assigned: dict[str, Assignments] = {}  # by pair
        self.splits = splits_of(strategy, loop.settings)

    def pairs(self) -> Iterator[tuple[DataFrame, PairData]]:
        """Yield each pair's feature frame and arrays, one pair at a time."""
        pairs = list(self._candles)
        if self._config.shared:
            # It also learns from the listed pairs whose candles end before the timerange.
            pairs = list(dict.fromkeys([*pairs[:1], *self._strategy.dp.current_whitelist()]))
        for pair in pairs:
            features = self._features(pair)
            if features:
                data = self._arrays(pair, features)
                self._left_columns[pair] = self._left_by(features, pair)
                self._assigned[pair] = features.assigned
                self._on_frame(pair, features.frame)
                yield features.frame, data
        self._loop.data_warnings.say()

    def panels(self) -> Iterator[Panel]:
        """Yield a panel for each pair, or for a shared agent one panel of them all."""
        if not self._config.shared:
            yield from (Panel(data) for _, data in self.pairs())
            return
        pairs = []
        rows = 0
        for _, data in self.pairs():
            pairs.append(data)
            rows += len(data.dates)
            refuse_huge(rows, len(data.names), "The whitelist")
        if pairs:
            yield Panel(*pairs, shared=True)

    def folds(self, panels: Iterable[Panel]) -> list[Fold]:
        """Return every panel with every split, one panel after the other."""
        return [(panel, split) for panel in panels for split in self.splits]

    def returned_frame(self, given: DataFrame, pair: str) -> DataFrame:
        """Return what `freqai.start` gives back for this frame, but for the predictions."""
        left = self._left_columns.get(pair)
        # With a short `history_days`, the loaded rows begin later than freqtrade's.
        if left is None or not (left.empty or given["date"].isin(left.index).all()):
            frame = self._maker.on_real_strategy(
                given, pair, find_gaps(given, pair, self._strategy)
            )
            return returned_frame(frame, pair, self._loop)
        self._assigned[pair].restore(self._strategy)
        frame = given[[name for name in given.columns if stays(name)]]
        if left.empty:
            return frame
        rows = left.loc[given["date"]].set_axis(given.index)
        return concat([frame.drop(columns=rows.columns, errors="ignore"), rows], axis=1)

    def _features(self, pair: str) -> PairFeatures | None:
        """Make a pair's features, unless it has no candles for these splits."""
        strategy = self._strategy
        if not (self._config.shared or self._config.history_days):
            candles = self._candles[pair]
            check_size(candles, pair, strategy)
            return self._maker.from_candles(candles, pair, find_gaps(candles, pair, strategy))
        stored = cache(partial(stored_candles, strategy))

        def read(name: str, timeframe: str, kind: CandleType, since: datetime) -> DataFrame:
            candles = stored(name, timeframe, kind)
            if candles.empty:
                return candles
            return candles[candles["date"].between(since, self.splits[-1].until)]

        start = self.splits[0].start
        if read(pair, strategy.timeframe, strategy.config["candle_type_def"], start).empty:
            return None
        features = self._maker.from_history(read, pair, start)
        stored.cache_clear()
        return features

    def _arrays(self, pair: str, features: PairFeatures) -> PairData:
        """Return a pair's arrays, and note what its candles and funding lack."""
        loop = self._loop
        start = self.splits[0].start
        dates = features.frame["date"]
        spec = spec_of(pair, self._strategy, loop.settings)
        payments = stored_payments(pair, self._strategy)
        if funding_series(self._strategy):
            loop.data_warnings.funding(pair, payments, max(start, dates.iat[0]), dates.iat[-1])
        data = loop.pair_data(features.frame, spec, payments, features.gaps)
        loop.data_warnings.gaps(data, start)
        return data

    def _left_by(self, features: PairFeatures, pair: str) -> DataFrame:
        """Return, by date, the kept features and any other column that was added or changed."""
        given = features.given.reset_index(drop=True)
        frame = returned_frame(features.frame, pair, self._loop).reset_index(drop=True)
        names = [
            name
            for name in frame.columns.drop("date")
            if not (stays(name) and frame[name].equals(given.get(name)))
        ]
        return frame[names].set_axis(frame["date"]).copy()


def returned_frame(frame: DataFrame, pair: str, loop: WalkForward) -> DataFrame:
    """Return a feature frame without the features, but for those that `keep_features` names."""
    kept = loop.features.kept(pair, frame).columns
    return frame[[name for name in frame.columns if stays(name) or name in kept]]


def splits_of(strategy: IStrategy, settings: Settings) -> list[Split]:
    """Return a split for each of FreqAI's backtesting periods."""
    periods = FreqaiDataKitchen(strategy.config).backtesting_timeranges
    return [
        Split(
            start=settings.window_start(period.startdt),
            end=period.startdt,
            until=period.stopdt,
            label=f"window {number}/{len(periods)}",
        )
        for number, period in enumerate(periods, 1)
    ]
