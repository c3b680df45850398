"""The model's part in a running bot: decide for all pairs of a candle, then look each one up."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

from freqtrade.constants import DEFAULT_DATAFRAME_COLUMNS
from freqtrade.exceptions import FreqtradeException
from freqtrade.persistence import Trade
from freqtrade.strategy import IStrategy
from pandas import DataFrame, Timestamp, to_datetime
from rich.console import Console

from freqai_ppo.agent.predictions import stays
from freqai_ppo.errors import UserError, logger
from freqai_ppo.evaluation.bot_activity import Fill
from freqai_ppo.freqai.bot.database import TradeReader
from freqai_ppo.freqai.bot.fills import FORCED
from freqai_ppo.freqai.bot.host import FreqtradeHost, stop_bot
from freqai_ppo.freqai.bot.loop_state import LoopState, open_trades
from freqai_ppo.freqai.checks.rows import StrategyCodeError
from freqai_ppo.freqai.checks.signals import has_custom_signals
from freqai_ppo.freqai.checks.strategy import StrategyChecks, with_kept
from freqai_ppo.freqai.features.maker import Assignments, FeatureMaker, PairFeatures
from freqai_ppo.freqai.features.other_series import NoSeriesError, find_gaps, is_awaited
from freqai_ppo.freqai.market import whitelist_of
from freqai_ppo.freqai.rule_strategy import RuleStrategy
from freqai_ppo.live.background import in_thread
from freqai_ppo.live.narrator import keep_fill
from freqai_ppo.live.trader import Answer, PairFrame, Trader
from freqai_ppo.storage.prediction_log import stored_predictions
from freqai_ppo.text import printable

# Seconds that the loop waits for a candle's decisions, before it goes on to its stop-losses
PATIENCE = 0.5
PATIENCE_FOR_EACH_PAIR = 0.02
GRACE = 3  # seconds for which a bot that is stopping still fetches pages


class EndOfBotError(FreqtradeException):
    """A mistake on which freqtrade cleans up, prints the message, and exits with status 2.

    An `OperationalException` would only pause its trading.
    """


class PairStatus(NamedTuple):
    """How a loop's pairs stand. One that is in neither list has failed, and the log says why."""

    ready: list[str]  # for freqtrade's analysis
    put_off: set[str]  # whose newest candle awaits its decision


@dataclass(frozen=True)
class _Decided:
    """What `freqai.start` returns for a pair, until its next candle."""

    candle: Timestamp  # the newest that freqtrade held
    frame: DataFrame  # with the predictions, and with only those features that are kept
    made_columns: list[str]  # those that the feature methods or the model added or changed
    assigned: Assignments
    has_prediction: bool

    @classmethod
    def of(cls, candle: Timestamp, features: PairFeatures, answer: Answer) -> "_Decided":
        """Join a pair's answer to the frame that it was decided on."""
        frame = with_kept(answer.predictions.added_to(features.frame), answer.kept)
        given = features.given
        made = [
            name
            for name in frame.columns.tolist()
            if name not in DEFAULT_DATAFRAME_COLUMNS
            and (name not in given or not frame[name].equals(given[name]))
        ]
        return cls(candle, frame, made, features.assigned, bool(answer.predictions.usable[-1]))


class Bot:
    """Answer freqtrade's trading loop, and never keep it from its stop-losses for long.

    Each loop calls `decide` first. freqtrade then analyses the pairs that are ready, and their
    `freqai.start` comes to `frame_of`. Last comes `end_analysis`.
    """

    def __init__(
        self, model: Any, strategy_checks: StrategyChecks, console: Console | None
    ) -> None:
        self.trader: Trader | None = None  # from the first candle on
        self.loop_state = LoopState()
        self._host: FreqtradeHost | None = None
        self._reader: TradeReader | None = None
        self._reading = threading.Lock()  # a forced exit fills in the thread that was asked for it
        self._recall: Future[None] | None = None
        self._model = model
        self._strategy_checks = strategy_checks
        self._console = console
        # All by pair
        self._asked: dict[str, tuple[Timestamp, PairFeatures]] = {}  # what the trader has in hand
        self._decided: dict[str, _Decided] = {}
        self._faults: dict[str, str] = {}  # how the strategy's code last spoilt its frame

    def decide(self, pairs: list[str], strategy: IStrategy) -> PairStatus:
        """Have all pairs with a new candle decided together, and say which are ready.

        A slow decision goes on in the background, and a later loop collects it. A pair whose candle
        or correlated candle is late is decided in the loop in which that has come.
        """
        newest = _newest_candles(pairs, strategy)
        failed: set[str] = set()
        self._note_trades()
        try:
            self._collect()
            due = [pair for pair in newest if self._is_due(pair, newest[pair], strategy)]
            if due and self._ensure_trader(strategy).background.is_free:
                due = self._with_rule_recalled(due, strategy)
                failed = self._ask({pair: newest[pair] for pair in due}, strategy)
                self._collect(PATIENCE + PATIENCE_FOR_EACH_PAIR * len(due))
        except UserError as error:
            raise EndOfBotError(str(error)) from error
        except Exception:  # freqtrade would end the bot, and leave its trades without stop-losses
            logger.exception("No pair could be decided. The next loop tries again.")
            failed = set(newest)

        self._decided = {pair: self._decided[pair] for pair in pairs if pair in self._decided}
        undecided = {pair for pair in newest if not self._is_decided(pair, newest[pair])}
        ready = [pair for pair in pairs if pair not in undecided]  # freqtrade warns of empty ones
        return PairStatus(ready, put_off=undecided - failed)

    def await_decisions(self) -> bool:
        """Wait for what the last loop has left in the background, and return whether there was any.

        A real bot never waits, as it has stop-losses to check. A rehearsal's clock stands still.
        """
        if self._recall and not self._recall.done():
            wait([self._recall])
            return True
        return self.trader is not None and self.trader.background.await_job()

    def frame_of(self, given: DataFrame, pair: str, strategy: IStrategy) -> DataFrame:
        """Return the frame that a strategy hands to `freqai.start`, with its predictions."""
        decided = self._decided.get(pair)
        if not decided:
            try:
                self._strategy_checks.check(strategy)
            except UserError as error:  # it is no AgentStrategy, so nothing calls `decide`
                stop_bot(error)
            raise ValueError(
                f"{printable(pair)} has no decision. In a bot, freqai.start answers only within "
                "AgentStrategy.analyze, and for the pair that is being analysed."
            )
        decided.assigned.restore(strategy)
        if len(given) != len(decided.frame):  # only with disable_dataframe_checks
            return decided.frame.copy()
        # The strategy's other columns may be newer, as with process_only_new_candles = False.
        settled = {*DEFAULT_DATAFRAME_COLUMNS, *decided.made_columns}
        names = [name for name in given.columns.tolist() if stays(name) and name not in settled]
        return decided.frame.assign(**{name: given[name].array for name in names})

    def note_signals(self, frame: DataFrame, pair: str, strategy: Any) -> None:
        """Hand the paper trades the strategy's final signals on an analysed frame."""
        if self.trader and has_custom_signals(strategy):
            times = PairFrame(pair, frame).times
            self.trader.decisions.note_signals(pair, times, strategy.paper_signals(frame, pair))

    @contextmanager
    def analysing(self, pair: str) -> Iterator[None]:
        """Note whether the strategy's code spoils a pair's frame during freqtrade's analysis."""
        try:
            yield
        except StrategyCodeError as error:
            self._faults[pair] = str(error)
            raise ValueError(str(error)) from None  # freqtrade logs this kind briefly
        self._faults.pop(pair, None)

    def end_analysis(self, strategy: IStrategy) -> None:
        """End the bot if the strategy spoils every pair's frame, and no trade needs a stop-loss."""
        pairs = whitelist_of(strategy) if self._faults else []
        if pairs and all(pair in self._faults for pair in pairs) and not open_trades():
            raise EndOfBotError(self._faults[pairs[0]])
        if self.trader:
            self.trader.scheduler.wake()  # only now: that thread would compete for the interpreter

    def filled(self, fill: Fill, trade: Trade) -> None:
        """Note a filled order. freqtrade can report one before the first candle."""
        if self.trader:
            self.trader.narrator.filled(fill, forced=fill.tag in FORCED)
            self._note_trades(trade)
        else:
            keep_fill(self._model.folders.records, fill, self._model.trainer.mode)

    def stop(self) -> None:
        """End the trainings and downloads, and store what is not yet stored."""
        if not (self.trader and self._host):
            return
        self._note_trades()
        history = self._host.history
        self.trader.interrupt()
        self._model.trainer.close()
        # The track record's last candles may need a page of funding. A download is cut short.
        cut_short = threading.Timer(GRACE, history.stop)
        cut_short.start()
        self.trader.stop()
        cut_short.cancel()
        history.stop()
        with suppress(OSError):  # the candles stay in their log
            history.close()

    def _ensure_trader(self, strategy: IStrategy) -> Trader:
        """Return the trader, which the first call makes and starts."""
        model = self._model
        if not self._host:
            self._host = FreqtradeHost(strategy, model.loop, model.fitter(), model.folders.records)
        if not self.trader:
            model.dd.historic_predictions = {}  # FreqAI has read its copy, which may be behind
            trader = Trader(model.loop, self._host, stored_predictions(model.folders), model.frozen)
            if "start_dry_live_date" not in model.metadata:
                model.update_metadata(model.metadata | {"start_dry_live_date": int(time.time())})
            self.trader = trader
            self._reader = TradeReader(strategy)
            self._note_trades(is_first=True)
            trader.scheduler.start(self._console)
        return self.trader

    def _note_trades(self, filled: Trade | None = None, *, is_first: bool = False) -> None:
        """Hand the trader the database's trades if any has changed, or one has just been filled."""
        if not (self.trader and self._reader):
            return
        try:
            with self._reading:
                has_changed = self._reader.refresh()
                if filled:
                    self._reader.read(filled)
                if has_changed or filled or is_first:
                    self.trader.note_trades(self._reader.trades)
        except Exception:  # freqtrade would end the bot
            logger.exception("The database's trades cannot be read. The next loop tries again.")

    def _is_decided(self, pair: str, candle: Timestamp) -> bool:
        return pair in self._decided and self._decided[pair].candle == candle

    def _is_due(self, pair: str, candle: Timestamp, strategy: IStrategy) -> bool:
        """Return whether to ask for a decision. Only a candle with no prediction gets another."""
        if not self._is_decided(pair, candle):
            return True
        return not strategy.process_only_new_candles and not self._decided[pair].has_prediction

    def _with_rule_recalled(self, pairs: list[str], strategy: IStrategy) -> list[str]:
        """Return the pairs that can be decided. A rule's earlier signals load in the background."""
        assert self._host
        memory = strategy.rule_memory if isinstance(strategy, RuleStrategy) else None
        if memory is None:
            return pairs

        def is_recalled(pair: str) -> bool:
            return memory.reaches(pair, strategy.dp.ohlcv(pair, copy=False)["date"].iat[0])

        lacking = [pair for pair in pairs if not is_recalled(pair)]
        if not lacking:
            return pairs
        if not self._recall or self._recall.done():
            self._recall = in_thread(partial(self._host.recall_rule, lacking, datetime.now(UTC)))
        wait([self._recall], PATIENCE)
        # At the start they all wait for each other, since they compete for the slots.
        return list(filter(is_recalled, pairs)) if self._recall.done() or self._decided else []

    def _ask(self, candles: dict[str, Timestamp], strategy: IStrategy) -> set[str]:
        """Make these pairs' features, and start one job for all. Return the pairs that failed."""
        assert self._host
        assert self.trader
        self._host.read_trades()
        maker = FeatureMaker(strategy)
        self._asked = {}
        failed = set()
        for pair, candle in candles.items():
            try:
                features = self._features(pair, maker, strategy)
            except Exception as error:
                self._report_failure(pair, error, strategy)
                failed.add(pair)
                continue
            if features:
                self._asked[pair] = (candle, features)
        frames = [
            PairFrame(pair, features.frame, features.gaps)
            for pair, (_, features) in self._asked.items()
        ]
        if frames:
            self.trader.background.start(partial(self.trader.decide, frames))
        return failed

    def _features(self, pair: str, maker: FeatureMaker, strategy: IStrategy) -> PairFeatures | None:
        """Return a pair's features, or None while another series' candle may still come."""
        candles = strategy.dp.ohlcv(pair, strategy.timeframe, copy=False)
        # Once a live candle has been joined on, `date` can be a column of objects.
        if candles["date"].dtype == object:
            candles = candles.assign(date=to_datetime(candles["date"], utc=True))
        gaps = find_gaps(candles, pair, strategy)
        if is_awaited(gaps, candles, strategy.timeframe):
            return None
        features = maker.from_candles(candles, pair, gaps)
        self._strategy_checks.try_signals(lambda: features.frame, pair, strategy)
        return features

    def _report_failure(self, pair: str, error: Exception, strategy: IStrategy) -> None:
        """Log why a pair has no features. Raise a mistake that no later loop can get past."""
        if isinstance(error, StrategyCodeError):
            self._faults[pair] = str(error)
            reason = str(error)
        elif isinstance(error, NoSeriesError) and strategy.dp.market(error.pair):
            reason = f"{printable(error.pair)} has no candles yet, and features need them."
        elif isinstance(error, NoSeriesError):
            name = printable(error.pair)
            reason = f"The exchange does not list {name}. Take it off include_corr_pairlist."
            if not open_trades():
                raise UserError(reason) from error
        elif isinstance(error, UserError):
            raise error
        else:
            logger.error("%s gets no decision: the strategy fails on it.", pair, exc_info=error)
            return
        logger.warning("%s gets no decision. %s", pair, reason)

    def _collect(self, patience: float = 0) -> None:
        """Take the trader's answers, if they come within this many seconds."""
        answers = self.trader.background.collect(patience) if self.trader else None
        if answers is None:
            return
        for pair, answer in answers.items():
            candle, features = self._asked[pair]
            self._decided[pair] = _Decided.of(candle, features, answer)
        self._asked = {}  # which frees the features


def _newest_candles(pairs: list[str], strategy: IStrategy) -> dict[str, Timestamp]:
    """Return the date of the last candle that freqtrade holds, for each pair that has any."""
    frames = {pair: strategy.dp.ohlcv(pair, strategy.timeframe, copy=False) for pair in pairs}
    return {pair: frame["date"].iat[-1] for pair, frame in frames.items() if not frame.empty}
