"""A backtest's analysis. FreqAI hands over one pair at a time, and agents may need them all."""

from collections.abc import Callable
from dataclasses import dataclass

from freqtrade.freqai.data_kitchen import FreqaiDataKitchen
from freqtrade.strategy import IStrategy
from pandas import DataFrame, DatetimeIndex

from freqai_ppo.agent.predictions import with_predictions
from freqai_ppo.data.window import Fold, Panel, Split
from freqai_ppo.freqai.backtest.loader import (
    Loader,
    check_trimming,
    first_signals,
    padded,
    splits_of,
)
from freqai_ppo.freqai.backtest.run import Backtest
from freqai_ppo.freqai.checks.rows import check_handed
from freqai_ppo.freqai.checks.strategy import Vetting, idle
from freqai_ppo.freqai.config import is_backtest
from freqai_ppo.freqai.market import READ_ONLY
from freqai_ppo.walkforward.frozen import Frozen
from freqai_ppo.walkforward.loop import Fit, WalkForward

Frames = dict[str, DataFrame]  # by pair


@dataclass
class Analysis:
    loop: WalkForward
    fit: Fit
    frozen: Frozen | None
    backtest: Backtest
    vetting: Vetting
    _gathered: list[Fold] | None = None  # while folds are collected, and nothing is trained
    _loader: Loader | None = None

    def of_all(
        self, data: Frames, strategy: IStrategy, analyse: Callable[[Frames], Frames]
    ) -> Frames:
        """`analyse` is freqtrade's, which comes to `of_pair` for each."""
        check_trimming(data, strategy)
        backtest, shared = self.backtest, self.loop.settings.training.shared
        backtest.firsts, backtest.last = first_signals(data, strategy, shared=shared), [*data][-1]
        trains = self._gathered is None and not (self.frozen or strategy.dp.runmode in READ_ONLY)
        try:
            if trains and not shared:  # a shared agent's panel has all pairs anyway
                self._loader = Loader(strategy, self.loop)
                self._loader.load_ahead(data)
            frames = {pair: backtest.gated(frame) for pair, frame in analyse(data).items()}
        finally:
            self._loader, backtest.last = None, ""
        return padded(frames, strategy) if shared else frames

    def untrained(self, analyse: Callable[[], Frames]) -> tuple[list[Fold], Frames]:
        found: list[Fold] = []
        self._gathered = found
        try:
            return found, analyse()
        finally:
            self._gathered = None

    def of_pair(
        self, candles: DataFrame, dk: FreqaiDataKitchen, strategy: IStrategy
    ) -> tuple[DataFrame, DataFrame]:
        """Its frame with the predictions, and the features that are to stay in it."""
        check_handed(strategy, dk.pair, candles)
        backtest, frame, kept = self.backtest, candles, DataFrame()
        loader = self._loader = self._loader or Loader(strategy, self.loop)
        if self._gathered is not None:
            return self._gather(self._gathered, loader, candles, dk, strategy)
        with backtest.one_pair(dk, strategy) as trains:
            self.vetting.check(strategy)
            # A shared agent has predicted for all pairs by the time that the second comes.
            if not (dk.pair in backtest.predicted and dk.pair in loader.bare):
                frame, data = loader.pair(candles, dk)
                kept = self.loop.features.kept(dk.pair, frame)
                self.vetting.try_signals(lambda: frame, dk.pair, strategy)
            frame, splits = dk.remove_features_from_df(frame), splits_of(dk, self.loop.settings)
            if dk.pair not in backtest.predicted and trains:
                self._trade(self._shared(_folds(loader.panel(data, splits), splits)))
            elif dk.pair not in backtest.predicted:
                backtest.show(data, splits, self.frozen, strategy)
            times = DatetimeIndex(frame["date"]).as_unit("s").asi8
            values = backtest.predicted.pop(dk.pair).reindex(times, fill_value=0.0)
        frame = with_predictions(frame, values.to_numpy(), self.loop.settings.training.levels)
        return frame if trains else backtest.gated(frame), kept

    def _gather(
        self,
        folds: list[Fold],
        loader: Loader,
        candles: DataFrame,
        dk: FreqaiDataKitchen,
        strategy: IStrategy,
    ) -> tuple[DataFrame, DataFrame]:
        self.vetting.check(strategy)
        frame, data = loader.pair(candles, dk)
        config, splits = self.loop.settings.training, splits_of(dk, self.loop.settings)
        if not (config.shared and folds):
            folds += _folds(loader.panel(data, splits), splits)
        if is_backtest(strategy.config):
            self.vetting.try_signals(lambda: frame, dk.pair, strategy)
        return idle(frame, config.levels), self.loop.features.kept(dk.pair, frame)

    def _shared(self, folds: list[Fold]) -> list[Fold]:
        """A step of its own, so that the rows' first copy is gone before the training."""
        return self.loop.trainer.pool().share(folds)

    def _trade(self, folds: list[Fold]) -> None:
        backtest = self.backtest
        backtest.progress.windows = max(backtest.progress.windows, len(folds))
        self.loop.lacks.say()
        if self.frozen:
            agents = backtest.frozen(self.frozen, folds[0][0], [split for _, split in folds])
        else:
            agents = self.loop.agents(folds, self.fit, backtest.progress)
        backtest.trade(agents, folds, record=True)


def _folds(panel: Panel, splits: list[Split]) -> list[Fold]:
    return [(panel, split) for split in splits]
