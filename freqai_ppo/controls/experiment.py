"""A backtest that can be run again on other candles."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TypeVar

from freqai_ppo.data.pair import PairData
from freqai_ppo.data.window import Fold
from freqai_ppo.evaluation.out_of_sample import OutOfSample
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.market.wallet import Wallet
from freqai_ppo.storage.store import Store
from freqai_ppo.walkforward.loop import MOST_AT_ONCE, Fit, WalkForward
from freqai_ppo.walkforward.paper import walked

T = TypeVar("T")


@dataclass(frozen=True)
class Experiment:
    """A user's backtest, ready to run on its real candles or on others."""

    loop: WalkForward  # with no store and no hooks
    fit: Fit
    wallet: Wallet
    firsts: Mapping[str, int]  # as a track record's
    folds: Sequence[Fold]  # of the real candles
    tossed: Callable[[int], Sequence[Fold]]  # from a seed, those of a placebo's
    stored: Store | None = None  # the real backtest's agents, to read only

    def real(self) -> TrackRecord:
        """Walk forward on the real candles, with the backtest's stored agents where they fit."""
        with_store = replace(self, loop=replace(self.loop, store=self.stored))
        return with_store.run(self.folds)

    def run(self, folds: Sequence[Fold]) -> TrackRecord:
        """Walk forward over these folds, and return their track record."""
        shared_folds = self.loop.trainer.pool().share(folds)
        return self.track(walked(self.loop, self.fit, shared_folds))

    def runs(self, tasks: Iterable[tuple[T, Sequence[Fold]]]) -> Iterator[tuple[T, TrackRecord]]:
        """Run the folds of each (tag, folds), and yield each (tag, track record) in that order.

        The next tasks are loaded and queued meanwhile, as far as there are workers for them.
        """
        tags: deque[T] = deque()
        futures: deque[Future[TrackRecord]] = deque()
        with ThreadPoolExecutor(MOST_AT_ONCE, "freqai-ppo-run") as threads:
            try:
                for tag, folds in tasks:
                    tags.append(tag)
                    futures.append(threads.submit(self.run, folds))
                    most_at_once = math.ceil(self.loop.windows_at_once() / len(folds))
                    while futures and (len(futures) > most_at_once or futures[0].done()):
                        yield tags.popleft(), futures.popleft().result()
                while futures:
                    yield tags.popleft(), futures.popleft().result()
            except BaseException:
                self.loop.trainer.close()  # else the threads would train to the end
                raise

    def track(self, windows: Sequence[OutOfSample]) -> TrackRecord:
        """Return the track record of these windows, with the backtest's rule and wallet."""
        rule = self.loop.settings.rl.trade_when
        return TrackRecord("", windows, rule, known_wallets=[self.wallet], firsts=self.firsts)


def pairs_of(folds: Sequence[Fold]) -> dict[str, PairData]:
    """Return the data of each pair in these folds, by its name."""
    return {data.spec.pair: data for panel, _ in folds for data in panel}
