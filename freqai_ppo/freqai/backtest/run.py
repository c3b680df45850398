"""A backtest around the loop: its predictions, its track record, and the summary that ends it."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import timedelta
from itertools import groupby

import numpy as np
from freqtrade.configuration import TimeRange
from freqtrade.enums import RunMode
from freqtrade.freqai.data_kitchen import FreqaiDataKitchen
from freqtrade.strategy import IStrategy
from pandas import DataFrame, DatetimeIndex
from rich.console import Console

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.predictions import GATE, prediction_columns
from freqai_ppo.config.keys import RECORD
from freqai_ppo.config.settings import Settings
from freqai_ppo.data.pair import PairData
from freqai_ppo.data.window import Fold, Panel, Split
from freqai_ppo.errors import UserError, logger
from freqai_ppo.evaluation.origin import Origin
from freqai_ppo.evaluation.out_of_sample import OutOfSample
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.freqai.backtest.ending import publish_at_end
from freqai_ppo.freqai.config import hide_api_secrets, is_analysis
from freqai_ppo.freqai.leverage import leverage_varies
from freqai_ppo.freqai.market import READ_ONLY, rules_of, whitelist_of
from freqai_ppo.freqai.wallet import wallet_of
from freqai_ppo.hashing import digest
from freqai_ppo.storage.store import Store
from freqai_ppo.storage.track_store import TrackStore
from freqai_ppo.text import listed, moment
from freqai_ppo.walkforward.backtest import Recording, origin_of
from freqai_ppo.walkforward.frozen import Frozen
from freqai_ppo.walkforward.loop import WalkForward
from freqai_ppo.walkforward.progress import Progress

Agents = Generator[tuple[Agent, Panel, Split], None, None]


class Backtest:
    def __init__(self, loop: WalkForward, store: Store, console: Console | None) -> None:
        self._loop = loop
        self._store = store
        self._tracks = TrackStore(store.records_root)
        self._console, self._recording = console, Recording(loop, Progress(console))
        self.predicted: dict[str, DataFrame] = {}  # by pair and date, until FreqAI asks for them
        self.firsts: dict[str, int] = {}  # as a track record's
        self.last = ""  # the pair that is analysed last, where that is known
        self._track: TrackRecord | None = None  # once every pair is done

    @property
    def progress(self) -> Progress:
        return self._recording.progress

    @contextmanager
    def one_pair(self, dk: FreqaiDataKitchen, strategy: IStrategy) -> Iterator[bool]:
        """FreqAI calls once for each pair. It yields whether this is a backtest, and not a plot."""
        if trains := strategy.dp.runmode not in READ_ONLY:
            pairs = (
                1 if self._loop.settings.training.shared else len(strategy.dp.current_whitelist())
            )
            self.progress.windows = pairs * len(dk.training_timeranges)
        with self.stopping_workers():
            yield trains
        if trains and (dk.pair == self.last if self.last else _is_last(dk.pair, strategy)):
            self._finish(strategy)

    @contextmanager
    def stopping_workers(self) -> Iterator[None]:
        """If anything goes wrong."""
        try:
            yield
        except BaseException:
            self._loop.trainer.stop_workers()
            raise

    def show(
        self, data: PairData, splits: list[Split], frozen: Frozen | None, strategy: IStrategy
    ) -> None:
        """Predict for a plot, which neither trains nor records."""
        panel = Panel(data)
        agents = self.frozen(frozen, panel, splits) if frozen else self._stored(data, strategy)
        self.trade(agents, [(panel, split) for split in splits], record=False)

    def frozen(self, frozen: Frozen, panel: Panel, splits: list[Split]) -> Agents:
        for data in panel:
            agent = frozen.agent(data.spec, data.names, splits[0].end)
            last = agent.record.window.end - timedelta(seconds=data.spec.candle_seconds)
            seen = data.between(last, agent.record.window.end).in_order(agent.features)
            # Only past the warm-up can a difference be blamed on the formula.
            warm = len(seen.dates) and last >= splits[0].start
            if warm and (moved := agent.drifted(data.spec.pair, seen.features[-1])):
                logger.warning(
                    "%s: %s had other values when the frozen agent was trained. Has a formula "
                    "changed?",
                    data.spec.pair,
                    listed(moved),
                )
        yield from ((agent, panel, split) for split in splits if panel.trades_in(split))

    def _stored(self, data: PairData, strategy: IStrategy) -> Agents:
        """A backtest's agents. A plot may show part of its range, and must not train."""
        dates = TimeRange.parse_timerange(strategy.config.get("timerange"))
        try:
            self._track = self._track or self._tracks.charted(
                digest(strategy.__source__), dates.startts, dates.stopts
            )
        except UserError:
            self._track = None
        found, windows = False, self._track.windows if self._track else []
        for window in (window for window in windows if window.record.pair == data.spec.pair):
            if Panel(data).trades_in(split := Split(window.start, window.start, window.until)):
                agent = self._store.agent(self._store.find(window.record))
                if agent and not agent.misfit(data.spec, data.names, data.width):
                    found = True
                    yield agent, Panel(data), split
        if not found:
            logger.warning(
                "%s has no stored agent with these features from %s on. Run a backtest first.",
                data.spec.pair,
                moment(data.dates[0]),
            )

    def trade(self, agents: Agents, folds: Sequence[Fold], *, record: bool) -> None:
        """Predict for each pair of these folds, with each agent in its turn."""
        columns = len(prediction_columns(self._loop.settings.training.levels))
        pairs = {data.spec.pair: data for panel, _ in folds for data in panel}
        values = {pair: np.zeros((len(data.dates), columns)) for pair, data in pairs.items()}
        with closing(agents):
            for agent, panel, split in agents:
                for data in panel.trading_in(split):
                    first, stop = data.before(split.end), data.before(split.until)
                    features = data.cut(first, stop).in_order(agent.features).features
                    values[data.spec.pair][first:stop] = agent.predict(features)
                if record:
                    self._recording.add(agent, panel, split)
        for panel, own in groupby(folds if record else (), key=lambda fold: fold[0]):
            self._recording.screen(panel, [split for _, split in own])
        self.predicted = {p: DataFrame(values[p], pairs[p].dates.asi8, copy=False) for p in pairs}

    def gated(self, frame: DataFrame) -> DataFrame:
        """With the gate, which is known only once every pair has been paper-traded."""
        if not self._track or self._loop.settings.rl.trade_when != RECORD:
            return frame
        fills = DatetimeIndex(frame["date"]).as_unit("s").asi8 + self._track.windows[0].step
        return frame.assign(**{GATE: self._track.gate.allows(fills).astype(float)})

    def _finish(self, strategy: IStrategy) -> None:
        recording, self._recording = self._recording, Recording(self._loop, Progress(self._console))
        caveats = _leverage_caveat(strategy, recording.windows)
        origin = _origin(strategy, self._loop.settings)
        self._track = recording.finish(origin, wallet_of(strategy), self.firsts, caveats)
        if strategy.dp.runmode == RunMode.BACKTEST:
            # With --strategy-list, the backtester's config is not the strategy's.
            hide_api_secrets(strategy.dp._config)
            publish_at_end(recording, self._track, self._store, strategy)
        elif not is_analysis(strategy.config):
            recording.publish(self._track)


def _origin(strategy: IStrategy, settings: Settings) -> Origin:
    config = strategy.config
    return origin_of(
        settings,
        {"rules": rules} if (rules := rules_of(strategy)) else {},
        strategy=strategy.get_strategy_name(),
        model=type(strategy.freqai).__name__,
        source=digest(strategy.__source__),
        note=str(config.get("backtest_notes") or ""),
    )


def _leverage_caveat(strategy: IStrategy, windows: Iterable[OutOfSample]) -> list[str]:
    if not leverage_varies(strategy, whitelist_of(strategy)):
        return []
    own = listed([f"{n:g}" for n in sorted({window.record.costs.leverage for window in windows})])
    return [
        f"THAT IS NOT WHAT FREQTRADE BOOKS: it is at leverage {own}, and the strategy's leverage() "
        "changes from trade to trade, and its stops with it. Go by freqtrade's tables."
    ]


def _is_last(pair: str, strategy: IStrategy) -> bool:
    """FreqAI has no call at the end of a backtest, and skips the pairs that have no candles."""
    pairs = strategy.dp.current_whitelist()
    later = pairs[pairs.index(pair) + 1 :] if pair in pairs else []
    return all(strategy.dp.historic_ohlcv(p, strategy.timeframe).empty for p in later)
