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
from freqai_ppo.evaluation.wallet import Wallet
from freqai_ppo.storage.store import Store
from freqai_ppo.walkforward.loop import MOST_AT_ONCE, Fit, WalkForward
from freqai_ppo.walkforward.paper import walked

T = TypeVar("T")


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
        return replace(self, loop=replace(self.loop, store=self.stored)).run(self.folds)

    def run(self, folds: Sequence[Fold]) -> TrackRecord:
        return self.track(walked(self.loop, self.fit, self.loop.trainer.pool().share(folds)))

    def runs(self, each: Iterable[tuple[T, Sequence[Fold]]]) -> Iterator[tuple[T, TrackRecord]]:
        """In order. The next are loaded and queued meanwhile, as far as there are workers."""
        queue: deque[tuple[T, Future[TrackRecord]]] = deque()
        with ThreadPoolExecutor(MOST_AT_ONCE, "freqai-ppo-run") as threads:
            try:
                for about, folds in each:
                    queue.append((about, threads.submit(self.run, folds)))
                    busy = math.ceil(self.loop.windows_at_once() / len(folds))
                    while len(queue) > busy or (queue and queue[0][1].done()):
                        yield queue[0][0], queue[0][1].result()
                        queue.popleft()
                yield from ((about, future.result()) for about, future in queue)
            except BaseException:
                self.loop.trainer.close()  # else the threads would train to the end
                raise

    def track(self, windows: Sequence[OutOfSample]) -> TrackRecord:
        rule = self.loop.settings.rl.trade_when
        return TrackRecord("", windows, rule, known_wallets=[self.wallet], firsts=self.firsts)


def pairs_of(folds: Sequence[Fold]) -> dict[str, PairData]:
    return {data.spec.pair: data for panel, _ in folds for data in panel}
