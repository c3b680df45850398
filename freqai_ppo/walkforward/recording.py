"""A backtest's track record and screen, and the summary that ends it."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.predictions import Predictions
from freqai_ppo.agent.vote import Solo
from freqai_ppo.config.keys import RECORD
from freqai_ppo.config.settings import BEGINNING, Settings
from freqai_ppo.data.pair import PairData
from freqai_ppo.data.window import Panel, Split, no_window
from freqai_ppo.errors import logger
from freqai_ppo.evaluation.out_of_sample import OutOfSample
from freqai_ppo.evaluation.track_record import Origin, TrackRecord, flattened
from freqai_ppo.files import write_atomically
from freqai_ppo.hashing import digest
from freqai_ppo.importance.evaluator import evaluator_of
from freqai_ppo.market.candles import DAY
from freqai_ppo.market.ledger import UNREWARDED
from freqai_ppo.market.prices import Costs
from freqai_ppo.market.wallet import Wallet
from freqai_ppo.report.gate_text import change_sentence
from freqai_ppo.report.page import track_page
from freqai_ppo.report.summary import summary
from freqai_ppo.screening.screener import Screener
from freqai_ppo.storage.fingerprint import traded_key
from freqai_ppo.storage.formats import stored
from freqai_ppo.storage.track_store import TrackStore
from freqai_ppo.text import duration
from freqai_ppo.walkforward.loop import WalkForward
from freqai_ppo.walkforward.paper import predictions_of
from freqai_ppo.walkforward.progress import Progress


def splits_between(
    start: datetime, end: datetime, settings: Settings, earliest: datetime = BEGINNING
) -> list[Split]:
    """Cut a timerange as FreqAI does. No window starts before `earliest`."""
    period = timedelta(seconds=int(settings.freqai.backtest_period_days * DAY))
    periods = math.ceil((end - start) / period)
    splits = []
    for number in range(periods):
        first = start + number * period
        window_start = settings.window_start(first, earliest)
        label = f"window {number + 1}/{periods}"
        splits.append(Split(window_start, first, min(first + period, end), label))
    return splits


def screened_rows(data: PairData, splits: Sequence[Split]) -> PairData:
    """Return the rows that some agent of these splits learns from or trades."""
    return data.between(splits[0].start, splits[-1].until)


def written(settings: Settings) -> dict[str, Any]:
    """Return the keys of the `freqai` block that the user gave, and that have an effect."""
    return settings.freqai.model_dump(
        mode="json", exclude={"enabled", "identifier"}, exclude_unset=True, warnings=False
    )


def origin_of(settings: Settings, others: Mapping[str, Any], **names: Any) -> Origin:
    """Return what made a run. `others` are settings from outside the `freqai` block."""
    all_settings = dict(flattened(written(settings))) | dict(others)
    return Origin(0, **names, made=int(time.time()), settings=all_settings)


class Recording:
    """Collect a backtest's paper trades, then store the run and write its report."""

    def __init__(self, loop: WalkForward, progress: Progress) -> None:
        assert loop.store
        self._loop = loop
        self.store = loop.store
        self._tracks = TrackStore(loop.store.records_root)
        self.progress = progress
        self._seconds = 0.0  # that its windows took
        self._traded: dict[Path, OutOfSample] = {}
        self._run: Path | None = None  # once it is published
        self._screener = Screener(loop.features)

    @property
    def traded(self) -> list[OutOfSample]:
        """What each agent did on each pair so far."""
        return list(self._traded.values())

    def add(self, agent: Agent, panel: Panel, split: Split) -> dict[str, Predictions]:
        """Paper-trade an agent on the candles after its window, and measure importance there.

        Return its predictions on them, by pair.
        """

        def needed_rows(data: PairData) -> PairData:
            rows = data.cut(data.before(split.start), data.before(split.until) + UNREWARDED)
            return rows.in_order(agent.features)

        panel = panel.trading_in(split)
        predictions = predictions_of(agent, panel, split)
        panel = panel.each(needed_rows)
        evaluator = evaluator_of(self._loop.features, agent)
        key = traded_key(agent.record, evaluator.method, panel, split.end, split.until)
        # The volatility can look back on earlier candles than these rows.
        key = digest(key, *(each.volatility for each in predictions.values()))
        paths = [self._tracks.traded_path(data.spec.pair, split.end, key) for data in panel]
        traded = list(filter(None, map(self._tracks.traded, paths)))
        if len(traded) < len(paths):  # else an earlier run has stored them all
            trade = partial(evaluator.traded, agent, panel, split.end, split.until)
            traded = self._loop.trainer.pool().call(trade)
        for path, window, data in zip(paths, traded, panel, strict=True):
            if window.claims is None:
                window = replace(
                    window,
                    reasons=evaluator.reasons(agent, data, window),
                    claims=predictions[data.spec.pair].claims,
                    solos=agent.solos(data.between(split.end, split.until).features),
                )
                self._tracks.save_traded(path, window)
            self._traded[path] = window
        return predictions

    def add_signals(self, pair: str, times: NDArray, signals: NDArray) -> None:
        """Give a pair's windows the strategy's final signals, which are for these Unix times."""

        def filtered(window: OutOfSample) -> tuple[OutOfSample, str]:
            window = window.with_signals_at(times, signals)
            return window, "" if window.signals is None else digest(window.signals)

        self._amend(pair, filtered)

    def add_rule(
        self, pair: str, feature: str, times: NDArray, signals: NDArray, costs: Costs
    ) -> None:
        """Let the voter in this feature trade alone by a strategy's own signals and exits.

        Its side alone would not say at what price a trade ends, nor which entries can take a slot.
        """

        def with_rule(window: OutOfSample) -> tuple[OutOfSample, str]:
            rows = window.own_rows(times, signals)
            solo = Solo(rows, np.zeros(len(rows), np.float32), costs)
            voters = [voter.name for voter in window.record.voters if voter.feature == feature]
            solos = {**window.solos, **dict.fromkeys(voters, solo)}
            return replace(window, solos=solos), digest(rows, stored(costs)) if voters else ""

        self._amend(pair, with_rule)

    def _amend(self, pair: str, change: Callable[[OutOfSample], tuple[OutOfSample, str]]) -> None:
        """Change a pair's windows. `change` also returns a digest of what is new, if anything is.

        Runs share a window's file, so a changed window gets another.
        """
        traded = {}
        for path, window in self._traded.items():
            if window.record.pair == pair:
                window, key = change(window)
                if key:
                    path = path.with_stem(f"{path.stem}_{key}")
                    self._tracks.save_traded(path, window)
            traded[path] = window
        self._traded = traded

    def screen(self, panel: Panel, splits: Sequence[Split]) -> None:
        """Add a panel's rows to the screen of the features."""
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
        tuning_trials = config.trials_at(min(window.start for window in self.traded))
        if tuning_trials > 1:
            logger.warning(
                "The settings were tuned on candles up to %s, so earlier results flatter them.",
                config.tuned.until or "an unknown day",
            )
        return TrackRecord(
            name=self._tracks.root.name,
            windows=self.traded,
            trade_when=loop.settings.rl.trade_when,
            checks=loop.checks or [],
            trials=tuning_trials,
            known_wallets=[wallet],
            firsts=firsts,
            caveats=[*caveats, *loop.data_warnings.said],
            screen=self._screener.result(),
            origin=origin,
        )

    def publish(self, track: TrackRecord) -> TrackRecord:
        """Store the run, log its summary and write its page. A second call replaces the first's."""
        settings = self._loop.settings.rl
        self.store.keep_last(window.record for window in track.windows)
        track, self._run = self._tracks.save_backtest(track, list(self._traded), self._run)
        if settings.trade_when == RECORD:
            for entry in track.gate.changes:
                logger.info(change_sentence(track.gate, entry, track.wallets[0]))
        trained = self.progress.trained
        work = f"{trained} trained, {len(track.trainings) - trained} reused"
        work = "a frozen agent" if settings.frozen else work
        logger.info("Windows: %s, in %s", work, duration(self._seconds))
        logger.info(summary(track, settings.importance.top))
        page = self.store.root / "report.html"
        write_atomically(page, track_page(track))
        logger.info("Report: %s", page)
        return track
