"""What agents did after their training, what of it was allowed, and what makes it no evidence."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.agent.predictions import may_trade
from freqai_ppo.agent.record import LIVE, VERDICTS
from freqai_ppo.config.keys import RECORD
from freqai_ppo.evaluation.account import Account, account_of, booked_account
from freqai_ppo.evaluation.booked import BookedTotal, BookedTrade, Valuer
from freqai_ppo.evaluation.doubts import Doubt, doubts_about
from freqai_ppo.evaluation.gate import RULE, Gate, GateRule, PaperDays, days_of, needed, paper_days
from freqai_ppo.evaluation.out_of_sample import OutOfSample
from freqai_ppo.evaluation.shortfall import Shortfall, ShortfallMeter
from freqai_ppo.evaluation.stretch import PaperBooks, Stretch
from freqai_ppo.market.prices import Costs
from freqai_ppo.market.table import FLAT
from freqai_ppo.market.wallet import Wallet
from freqai_ppo.screening.screen import Screen


@dataclass(frozen=True)
class Origin:
    """The strategy, model and settings that made a run. An old stored run has only its number."""

    number: int = 0  # among its identifier's backtests
    strategy: str = ""
    model: str = ""
    source: str = ""  # a digest of the strategy's file
    note: str = ""  # freqtrade's --notes
    made: int = 0  # Unix time
    settings: Mapping[str, Any] = field(default_factory=dict)  # as written, by dotted key
    rules: str | None = None  # a digest of the strategy's signals and callbacks, if it was kept
    epochs: int = 0  # of a hyperopt, each of which tries other rules


def flattened(block: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value of nested settings with its dotted key, such as "rl_config.agents"."""
    for key, value in block.items():
        # An empty `sizing` turns sizing on, so it is a value.
        if isinstance(value, Mapping) and (value or key != "sizing"):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


LEAST_TRADED_DAYS = 20  # for a proof, where paper trades cannot know all that decides a result


@dataclass(frozen=True, eq=False)
class TrackRecord:
    """The traded windows of one backtest, or of a bot's life so far."""

    name: str
    windows: Sequence[OutOfSample]
    trade_when: str
    checks: Sequence[str] = ()  # what was said of the features
    trials: int = 1  # backtests and tuning trials that these dates have seen, this one included
    known_wallets: Sequence[Wallet] = ()  # oldest first
    gate_rule: GateRule = RULE
    # freqtrade's trades. Without them, as in a notebook or an old run, every figure is on paper.
    booked: Sequence[BookedTrade] | None = None
    shortfall: Shortfall = field(default_factory=Shortfall)  # of all the trading that it continues
    booked_total: BookedTotal | None = None
    # In a backtest: by pair, the first candle whose signal freqtrade reads; and the price steps
    # that make 1 in its first month, which freqtrade takes from earlier candles too
    firsts: Mapping[str, int] = field(default_factory=dict)
    first_ticks: Mapping[str, float] = field(default_factory=dict)
    # In a bot: the backtest's paper trades that it continues; and files that cannot be read
    earlier: Sequence[OutOfSample] = ()
    lost: Sequence[str] = ()
    caveats: Sequence[str] = ()  # what its figures leave out, or assume
    # In a backtest: what its features say with no agent, and what made it
    screen: Screen | None = None
    origin: Origin = field(default_factory=Origin)
    # In a bot: dry_run or live; and its windows in the other mode, which count only on paper
    mode: str = ""
    other_mode: Sequence[OutOfSample] = ()

    @property
    def label(self) -> str:
        """Its name, with a backtest's number, so that later backtests do not change it."""
        return f"{self.name}@{self.origin.number}" if self.origin.number else self.name

    @property
    def start(self) -> datetime:
        """The date of its first candle."""
        return min(window.start for window in self.windows)

    @property
    def until(self) -> datetime:
        """The date of the first candle after its last decision."""
        return max(window.until for window in self.windows)

    @cached_property
    def pairs(self) -> list[str]:
        """Its pairs, in the order of their first windows."""
        return list(dict.fromkeys(window.record.pair for window in self.windows))

    @cached_property
    def wallets(self) -> Sequence[Wallet]:
        """The wallets that its windows were traded in, oldest first."""
        if not (self.other_mode and self.known_wallets):
            return self._all_wallets
        return _wallets_during(self.windows, self.other_mode, self.known_wallets)

    @property
    def trainings(self) -> list[list[OutOfSample]]:
        """The windows of each training: one pair's, or with a shared agent several pairs'."""
        by_agent: dict[str, list[list[OutOfSample]]] = defaultdict(list)
        for window in sorted(self.windows, key=lambda window: window.start):
            record = window.record
            trainings = by_agent[record.fingerprint if record.pairs else record.pair]
            # A pair that is listed within a shared window begins later than the others.
            if not trainings or window.start >= max(other.until for other in trainings[-1]):
                trainings.append([])
            trainings[-1].append(window)
        return [training for trainings in by_agent.values() for training in trainings]

    @cached_property
    def gate(self) -> Gate:
        """The gate and the evidence on each day, from all of its trades, booked or on paper."""
        return self.paper_days.gate(self.shortfall, self.gate_rule) if self.paper_days else Gate()

    @property
    def is_gate_closed(self) -> bool:
        """Whether the gate decides, and its score keeps it closed on the last day."""
        return self.trade_when == RECORD and not self.gate.opened[-1]

    @cached_property
    def paper_days(self) -> PaperDays | None:
        """Each day's result with no gate, or None while too few candles were decided on."""
        books = self.books
        if self.earlier or self.other_mode:
            books = PaperBooks(self._on_paper, self._all_wallets, {})
        if not books.listings:
            return None
        return paper_days(books, self._all_wallets, days_of(self._on_paper))

    @cached_property
    def books(self) -> PaperBooks:
        """Its own windows in its wallets, ready to be paper-traded."""
        return PaperBooks(self.windows, self.wallets, self.first_ticks)

    @cached_property
    def doubts(self) -> list[Doubt]:
        """The reasons why it can prove nothing. Most runs have none."""
        return doubts_about(self._on_paper)

    @property
    def all_caveats(self) -> list[str]:
        """What must be read before its figures are believed, the gravest first."""
        return [*(doubt.sentence for doubt in self.doubts), *self.caveats]

    @property
    def proven(self) -> bool:
        """Whether the evidence is enough for the number of runs tried, and nothing spoils it."""
        has_evidence = self.gate.evidence >= needed(self.trials)
        return has_evidence and not (self.lost or self.doubts or self.objection)

    @property
    def objection(self) -> str:
        """What keeps even enough evidence from being a proof, if anything does."""
        if not self.mode and self.account and self.account.profit < 0:  # a bot's record goes on
            return "it lost money, whatever the paper trades did"
        has_real_fills = bool(self.mode) and self.booked is not None
        is_unlike_paper = has_real_fills or self.origin.settings.get("rules")
        if is_unlike_paper and np.count_nonzero(self.shortfall.held) < LEAST_TRADED_DAYS:
            return f"freqtrade has traded it on fewer than {LEAST_TRADED_DAYS} days"
        return ""

    @cached_property
    def account(self) -> Account | None:
        """Its trades: freqtrade's, or else the paper trades that were allowed. None is too few."""
        if not self.stretches:
            return None
        if self.booked is None:
            return account_of(self.stretches, self.wallets)
        times = np.concatenate([stretch.times[1:] for stretch in self.stretches])
        return booked_account(self.booked, self._valuer, times, self.wallets[0])

    @cached_property
    def stretches(self) -> list[Stretch]:
        """The paper trades that were allowed, with no slippage: freqtrade's, if it has no rules."""
        return self.books.stretches(self.followed)

    def followed(self, window: OutOfSample, gate: Gate | None = None) -> NDArray:
        """Return the table that a window's signals carried out, under this gate or its own."""
        if window.followed is not None:
            return window.followed
        rule = window.trade_when or self.trade_when
        verdict = VERDICTS.index(window.record.validation.verdict)
        # Judging the gate books every window once more, so it is asked only where it counts.
        fills = window.decision_times + window.step
        gate_open = rule == RECORD and (gate or self.gate).allows(fills)
        allowed = may_trade(rule, verdict, gate_open)
        return self.tradable(window, np.where(allowed[..., None], window.signalled, FLAT))

    def new_meter(self) -> ShortfallMeter:
        """Return a meter for the shortfall on its own windows' days."""
        return ShortfallMeter(
            days_of(self.windows), self._valuer, revalues_stops=self._has_own_stops
        )

    def measured_shortfall(self) -> Shortfall:
        """Return how far its booked trades fell short, where their permission is already known."""
        if self.booked is None or not self.books.listings:
            return Shortfall()
        meter = self.new_meter()
        meter.follow(self.books.stretches(self.followed, self.comparable_costs))
        return meter.shortfall(self.booked)

    def comparable_costs(self, costs: Costs) -> Costs:
        """Return the costs of the paper trades that freqtrade's are compared with.

        Whatever freqtrade's lack of the gate's own costs is then charged to them too.
        """
        if self.mode == LIVE:
            return costs
        if self.mode or self._has_own_stops:
            return costs.without_slippage
        return costs.booked

    def tradable(self, window: OutOfSample, table: NDArray) -> NDArray:
        """Return a window's action table, flat on the first candles, which the backtester drops."""
        is_read = window.decision_times >= self.firsts.get(window.record.pair, 0)
        return np.where(is_read[:, None], table, FLAT)

    @property
    def _has_own_stops(self) -> bool:
        """Whether it is a backtest whose stops move in a way that paper trades cannot repeat."""
        settings = self.origin.settings
        has_callback = "custom_stoploss" in settings.get("rules", ())
        return not self.mode and (has_callback or "timeframe_detail" in settings)

    @property
    def _on_paper(self) -> list[OutOfSample]:
        return [*self.earlier, *self.other_mode, *self.windows]

    @cached_property
    def _all_wallets(self) -> Sequence[Wallet]:
        """Every wallet that is known, or else one with a stake for each pair."""
        pairs = list(dict.fromkeys(window.record.pair for window in self._on_paper))
        return self.known_wallets or [Wallet.of_stakes(pairs)]

    @cached_property
    def _valuer(self) -> Valuer:
        return Valuer(self.books.listings, self.windows[-1].step)


def _wallets_during(
    windows: Sequence[OutOfSample], others: Sequence[OutOfSample], wallets: Sequence[Wallet]
) -> list[Wallet]:
    """Return the wallets from the first order of these windows, until the other mode took over."""
    first = min(map(_first_order, windows))
    last = max(map(_first_order, windows))
    end = min((time for time in map(_first_order, others) if time > last), default=math.inf)
    follows_other = any(_first_order(window) < first for window in others)
    before = [wallet for wallet in wallets if wallet.since <= first]
    during = [wallet for wallet in wallets if first < wallet.since < end]
    return [*(before[-1:] if follows_other else before), *during] or [wallets[0]]


def _first_order(window: OutOfSample) -> int:
    """Return the Unix time at which a window's first decision would fill."""
    return int(window.fills[0])
