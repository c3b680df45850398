"""A backtest that can be run again on other candles."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from freqai_ppo.data.pair import PairData
from freqai_ppo.data.window import Fold
from freqai_ppo.evaluation.out_of_sample import OutOfSample
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.evaluation.wallet import Wallet
from freqai_ppo.storage.store import Store
from freqai_ppo.walkforward.loop import Fit, WalkForward
from freqai_ppo.walkforward.paper import walked


@dataclass(frozen=True)
class Subject:
    loop: WalkForward  # with no store and no hooks
    fit: Fit
    wallet: Wallet
    firsts: Mapping[str, int]  # as a track record's
    folds: Sequence[Fold]  # of the real candles
    tossed: Callable[[int], Sequence[Fold]]  # from a seed, those of a placebo's
    stored: Store | None = None  # the real backtest's agents, to read only

    def real(self) -> TrackRecord:
        return self.track(walked(replace(self.loop, store=self.stored), self.fit, self.folds))

    def run(self, folds: Sequence[Fold]) -> TrackRecord:
        return self.track(walked(self.loop, self.fit, folds))

    def track(self, windows: Sequence[OutOfSample]) -> TrackRecord:
        rule = self.loop.settings.rl.trade_when
        return TrackRecord("", windows, rule, known_wallets=[self.wallet], firsts=self.firsts)


def pairs_of(folds: Sequence[Fold]) -> dict[str, PairData]:
    return {data.spec.pair: data for panel, _ in folds for data in panel}
