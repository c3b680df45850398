"""A backtest's track record and screen, and the summary that ends it."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from itertools import count, takewhile
from pathlib import Path
from typing import Any

from freqai_ppo.agent.agent import Agent
from freqai_ppo.config.keys import RECORD
from freqai_ppo.config.settings import BEGINNING, Settings
from freqai_ppo.data.pair import PairData
from freqai_ppo.data.window import Panel, Split, no_window
from freqai_ppo.errors import logger
from freqai_ppo.evaluation.origin import Origin, flattened
from freqai_ppo.evaluation.out_of_sample import OutOfSample
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.evaluation.wallet import Wallet
from freqai_ppo.files import write_atomically
from freqai_ppo.importance.evaluator import evaluator_of
from freqai_ppo.market.candles import DAY
from freqai_ppo.market.ledger import UNREWARDED
from freqai_ppo.report.gate_text import change_sentence
from freqai_ppo.report.page import track_page
from freqai_ppo.report.summary import summary
from freqai_ppo.screening.screener import Screener
from freqai_ppo.storage.fingerprint import traded_key
from freqai_ppo.storage.track_store import TrackStore
from freqai_ppo.text import duration
from freqai_ppo.walkforward.loop import WalkForward
from freqai_ppo.walkforward.progress import Progress


def splits_between(
    start: datetime, end: datetime, settings: Settings, earliest: datetime = BEGINNING
) -> list[Split]:
    """Cut a timerange as FreqAI does. No window starts before `earliest`."""
    period = timedelta(seconds=int(settings.freqai.backtest_period_days * DAY))
    firsts = list(takewhile(lambda first: first < end, (start + n * period for n in count())))
    return [
        Split(
            settings.window_start(s, earliest), s, min(s + period, end), f"window {n}/{len(firsts)}"
        )
        for n, s in enumerate(firsts, 1)
    ]


def screened_rows(data: PairData, splits: Sequence[Split]) -> PairData:
    """All that an agent learns from or trades."""
    return data.between(splits[0].start, splits[-1].until)


def written(settings: Settings) -> dict[str, Any]:
    """The keys of the `freqai` block that the user gave, and that have an effect."""
    return settings.freqai.model_dump(
        mode="json", exclude={"enabled", "identifier"}, exclude_unset=True, warnings=False
    )


def origin_of(settings: Settings, others: Mapping[str, Any], **names: str) -> Origin:
    """`others` are settings from outside the `freqai` block."""
    own = dict(flattened(written(settings))) | dict(others)
    return Origin(0, **names, made=int(time.time()), settings=own)


class Recording:
    """Collects a backtest's paper trades, then stores the run and writes its report."""

    def __init__(self, loop: WalkForward, progress: Progress) -> None:
        assert loop.store
        self._loop = loop
        self.store = loop.store
        self._tracks = TrackStore(loop.store.records_root)
        self.progress = progress
        self._seconds = 0.0  # that its windows took
        self._traded: dict[Path, OutOfSample] = {}
        self._screener = Screener(loop.features)

    @property
    def windows(self) -> list[OutOfSample]:
        return list(self._traded.values())

    def add(self, agent: Agent, panel: Panel, split: Split) -> None:
        """What the agent does on the candles that it trades."""
        loop, tracks = self._loop, self._tracks
        panel = panel.trading_in(split).each(
            lambda d: d.cut(d.before(split.start), d.before(split.until) + UNREWARDED)
        )
        ordered = panel.each(lambda data: data.in_order(agent.features))
        about, evaluator = (ordered, split.end, split.until), evaluator_of(loop.features, agent)
        key = traded_key(agent.record, evaluator.method, *about)
        paths = [tracks.traded_path(data.spec.pair, split.end, key) for data in panel]
        if len(traded := list(filter(None, map(tracks.traded, paths)))) < len(paths):
            traded = loop.trainer.pool().call(partial(evaluator.traded, agent, *about))
        for path, window, data in zip(paths, traded, ordered, strict=True):
            if not window.reasons:  # it is new, or from a release that stored none
                window = replace(window, reasons=evaluator.reasons(agent, data, window))
                tracks.save_traded(path, window)
            self._traded[path] = window

    def screen(self, panel: Panel, splits: Sequence[Split]) -> None:
        for data in panel:
            self._screener.add(screened_rows(data, splits))

    def finish(
        self, origin: Origin, wallet: Wallet, firsts: Mapping[str, int], caveats: Sequence[str] = ()
    ) -> TrackRecord:
        """End the training, and return the track record. It is not yet a stored run."""
        loop = self._loop
        loop.trainer.stop_workers()
        self._seconds = time.monotonic() - self.progress.began
        if not self._traded:
            raise no_window(self.progress.too_early)
        config = loop.settings.training
        tuning_trials = config.trials_at(min(window.start for window in self.windows))
        if tuning_trials > 1:
            logger.warning(
                "The settings were tuned on candles up to %s, so earlier results flatter them.",
                config.tuned.until or "an unknown day",
            )
        return TrackRecord(
            name=self._tracks.root.name,
            windows=self.windows,
            trade_when=loop.settings.rl.trade_when,
            checks=loop.checks or [],
            trials=tuning_trials,
            known_wallets=[wallet],
            firsts=firsts,
            caveats=[*caveats, *loop.lacks.said],
            screen=self._screener.result(),
            origin=origin,
        )

    def publish(self, track: TrackRecord) -> tuple[TrackRecord, Path]:
        """Store the run, log its summary and write its page. Returns it, with its file."""
        settings = self._loop.settings.rl
        self.store.keep_last(window.record for window in track.windows)
        track, run = self._tracks.save_backtest(track, list(self._traded))
        for entry in track.gate.changes if settings.trade_when == RECORD else ():
            logger.info(change_sentence(track.gate, entry, track.wallets[0]))
        trained = self.progress.trained
        work = f"{trained} trained, {len(track.trainings) - trained} reused"
        work = "a frozen agent" if settings.frozen else work
        logger.info("Windows: %s, in %s", work, duration(self._seconds))
        logger.info(summary(track, settings.importance.top))
        page = self.store.root / "report.html"
        write_atomically(page, track_page(track))
        logger.info("Report: %s", page)
        return track, run
