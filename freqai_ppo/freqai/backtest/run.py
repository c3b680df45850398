"""A backtest: load every pair, walk forward and judge the gate, then hand out the predictions."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace

from freqtrade.enums import RunMode
from freqtrade.strategy import IStrategy
from pandas import DataFrame
from rich.console import Console

from freqai_ppo.agent.predictions import GATE
from freqai_ppo.config.keys import RECORD
from freqai_ppo.config.settings import Settings
from freqai_ppo.data.schedule import times_of
from freqai_ppo.data.window import Fold
from freqai_ppo.evaluation.track_record import Origin, TrackRecord
from freqai_ppo.freqai.backtest.books import BacktestBooks
from freqai_ppo.freqai.backtest.loader import Frames, PanelLoader
from freqai_ppo.freqai.backtest.plot import plotted
from freqai_ppo.freqai.backtest.predicted import Predicted
from freqai_ppo.freqai.backtest.trimming import check_trimming, first_signals, padded
from freqai_ppo.freqai.checks.rows import check_handed
from freqai_ppo.freqai.checks.signals import has_custom_signals, naming_old_columns
from freqai_ppo.freqai.checks.strategy import StrategyChecks
from freqai_ppo.freqai.config import hide_api_secrets, is_analysis
from freqai_ppo.freqai.internals import backtester_config
from freqai_ppo.freqai.leverage import leverage_varies
from freqai_ppo.freqai.market import whitelist_of
from freqai_ppo.freqai.rule_strategy import RULE, RuleStrategy
from freqai_ppo.freqai.rules import rules_of
from freqai_ppo.freqai.strategy import AgentStrategy
from freqai_ppo.freqai.wallet import wallet_of
from freqai_ppo.hashing import digest
from freqai_ppo.market.candles import seconds_of
from freqai_ppo.market.prices import PRICE_COLUMNS
from freqai_ppo.market.ticks import ticks_per_unit
from freqai_ppo.text import listed
from freqai_ppo.walkforward.frozen import Frozen
from freqai_ppo.walkforward.loop import Fit, WalkForward
from freqai_ppo.walkforward.progress import Progress
from freqai_ppo.walkforward.recording import Recording, origin_of

Analyse = Callable[[Frames], Frames]  # freqtrade's analysis of every pair's candles


@dataclass
class Backtest:
    """The predictions for all of a backtest's pairs, made before freqtrade asks for the first."""

    loop: WalkForward
    fit: Fit
    frozen: Frozen | None
    strategy_checks: StrategyChecks
    console: Console | None  # for the progress bar
    _ready: tuple[PanelLoader, Predicted] | None = None  # while freqtrade analyses the pairs

    def run(self, candles: Frames, strategy: AgentStrategy, analyse: Analyse) -> Frames:
        """Load, train and paper-trade all pairs, then return freqtrade's analysis of them.

        `analyse` runs the strategy's `populate_indicators`, which comes to `look_up`.
        """
        settings = self.loop.settings
        shared = settings.training.shared
        origin = _origin(strategy, settings)  # now, before the user can edit the strategy's file
        loader = self._loader(candles, strategy)
        predicted = Predicted(strategy.timeframe, settings.training.levels)
        try:
            recording = self._walk(loader, predicted)
        finally:
            self.loop.trainer.stop_workers()
        is_gated = settings.rl.trade_when == RECORD
        # The gate follows from the signals, which follow from this analysis.
        predicted.is_open = is_gated
        with self._answering(loader, predicted):
            frames = analyse(candles)
        if has_custom_signals(strategy):
            _add_signals(recording, frames, strategy)
        if isinstance(strategy, RuleStrategy):
            for pair, frame in frames.items():
                signals = strategy.rule_signals(frame)
                recording.add_rule(pair, RULE, times_of(frame), signals, strategy.rule_costs(pair))
        track = recording.finish(
            origin=origin,
            wallet=wallet_of(strategy),
            firsts=first_signals(candles, strategy, shared=shared),
            caveats=_leverage_caveats(strategy, recording),
        )
        track = replace(track, first_ticks=_first_ticks(track, candles))
        if is_gated:
            for frame in frames.values():
                fills = times_of(frame) + seconds_of(strategy.timeframe)
                frame[GATE] = track.gate.allows(fills).astype(float)
        _publish(recording, track, strategy, candles)
        return padded(frames, strategy) if shared else frames

    def rehearse(
        self, candles: Frames, strategy: IStrategy, analyse: Analyse
    ) -> tuple[list[Fold], Frames]:
        """Return the folds that `run` would train, and its frames as if no agent predicted."""
        loader = self._loader(candles, strategy)
        folds = loader.folds(loader.panels())
        idle = Predicted(strategy.timeframe, self.loop.settings.training.levels)
        with self._answering(loader, idle):
            return folds, analyse(candles)

    def look_up(self, given: DataFrame, pair: str, strategy: IStrategy) -> DataFrame:
        """Return the frame that a strategy hands to `freqai.start`, with its predictions."""
        check_handed(strategy, pair, given)
        if not self._ready:  # a plot asks for one pair, with no run
            return plotted(given, pair, strategy, self.loop, self.frozen)
        loader, predicted = self._ready
        return predicted.added_to(loader.returned_frame(given, pair), pair)

    def _loader(self, candles: Frames, strategy: IStrategy) -> PanelLoader:
        """Return a loader that tries the signals, to which freqtrade comes after the training."""
        check_trimming(candles, strategy)

        def try_signals(pair: str, frame: DataFrame) -> None:
            self.strategy_checks.try_signals(lambda: frame, pair, strategy)

        return PanelLoader(strategy, self.loop, candles, on_frame=try_signals)

    def _walk(self, loader: PanelLoader, predicted: Predicted) -> Recording:
        """Get each window's agent, and let it predict and paper-trade the candles that follow."""
        # Each panel moves to a mapped file as it is loaded, so that they need not fit in memory.
        panels = list(map(self.loop.trainer.pool().share, loader.panels()))
        folds = loader.folds(panels)
        recording = Recording(self.loop, Progress(self.console, windows=len(folds)))
        if self.frozen:
            agents = self.frozen.walk(panels, loader.splits)
        else:
            agents = self.loop.walk(folds, self.fit, recording.progress)
        with closing(agents):
            for agent, panel, split in agents:
                predicted.add(panel, split, recording.add(agent, panel, split))
        for panel in panels:
            recording.screen(panel, loader.splits)
        return recording

    @contextmanager
    def _answering(self, loader: PanelLoader, predicted: Predicted) -> Iterator[None]:
        """Let `look_up` answer from these, and free them afterwards."""
        self._ready = (loader, predicted)
        try:
            yield
        finally:
            self._ready = None


def _add_signals(recording: Recording, frames: Frames, strategy: AgentStrategy) -> None:
    """Give each pair's paper trades the strategy's final signals."""
    for pair, frame in frames.items():
        with naming_old_columns(strategy):
            signals = strategy.paper_signals(frame, pair)
        recording.add_signals(pair, times_of(frame), signals)


def _first_ticks(track: TrackRecord, candles: Frames) -> dict[str, float]:
    """Return, by pair, the price steps that make 1 in the month of its first window."""
    ticks = {}
    for window in sorted(track.windows, key=lambda window: window.start):
        pair = window.record.pair
        if pair in candles and pair not in ticks:
            times = times_of(candles[pair])
            by_candle = ticks_per_unit(times, candles[pair][list(PRICE_COLUMNS)].to_numpy(float))
            ticks[pair] = float(by_candle[times[:-1].searchsorted(window.times[0])])
    return ticks


def _publish(
    recording: Recording, track: TrackRecord, strategy: AgentStrategy, candles: Frames
) -> None:
    """Store the run: a backtest's once freqtrade has traded it, and hyperopt's at once."""
    if strategy.dp.runmode == RunMode.BACKTEST:
        hide_api_secrets(backtester_config(strategy))
        BacktestBooks(recording, track, strategy, candles).follow_backtester()
    elif not is_analysis(strategy.config):
        recording.publish(track)


def _origin(strategy: AgentStrategy, settings: Settings) -> Origin:
    """Return what made this run, for `runs` and `compare`."""
    config = strategy.config
    others = {"rules": rules_of(strategy), "timeframe_detail": config.get("timeframe_detail")}
    origin = origin_of(
        settings,
        {name: value for name, value in others.items() if value},
        strategy=strategy.get_strategy_name(),
        model=type(strategy.freqai).__name__,
        source=digest(strategy.__source__),
        note=str(strategy.config.get("backtest_notes") or ""),
    )
    epochs = config.get("epochs", 0) if strategy.dp.runmode == RunMode.HYPEROPT else 0
    return replace(origin, rules=strategy.rules_digest, epochs=epochs)


def _leverage_caveats(strategy: IStrategy, recording: Recording) -> list[str]:
    """Return a warning for the summary, if the strategy's leverage is not the agents' fixed one."""
    if not leverage_varies(strategy, whitelist_of(strategy)):
        return []
    leverages = sorted({window.record.costs.leverage for window in recording.traded})
    named = listed([f"{leverage:g}" for leverage in leverages])
    return [
        f"The agents and the paper trades are at leverage {named}, but the strategy's leverage() "
        "changes from trade to trade, and its stops with it."
    ]
