"""The text of `runs`: what each run made, what made it, and what differs between two."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

import numpy as np

from freqai_ppo.agent.record import Record
from freqai_ppo.evaluation.performance import Headline
from freqai_ppo.evaluation.track_record import Origin, TrackRecord, flattened
from freqai_ppo.market.exits import Exits
from freqai_ppo.market.wallet import UNLIMITED_SLOTS
from freqai_ppo.storage.fingerprint import differing, phrases
from freqai_ppo.text import (
    Rows,
    columns,
    listed,
    moment,
    when,
    without_repeats,
)

Listed = tuple[str, Origin, Headline | None]  # a run's identifier, and no headline if it is damaged

_HIDDEN = ("learner", "reward", "code")  # the parts of a fingerprint that no setting shows


def origin_rows(track: TrackRecord) -> Rows:
    """Return the name and value of each fact and setting that made a run."""
    values = {
        "run": track.label,
        "note": track.origin.note,
        **_facts(track),
        "pairs": ", ".join(track.pairs),
    }
    if track.origin.made:
        values["made"] = f"{when(track.origin.made)} UTC"
    values |= _settings(track, as_written=True)
    return [(name, value) for name, value in values.items() if value]


def differences(first: TrackRecord, second: TrackRecord) -> list[str]:
    """Return a line for each thing that changed from the first run to the second."""
    changes = _changed_settings(first, second)
    changes += _changed_names("pairs", first.pairs, second.pairs)
    features = _changed_features(first, second)
    changes += features
    changes += _changed_fingerprints(first, second, same_features=not features)
    is_same_strategy = first.origin.strategy == second.origin.strategy
    rules = {first.origin.rules, second.origin.rules}
    if len(rules) > 1 and None not in rules:
        changes.append("the strategy's signals or callbacks changed")
    elif is_same_strategy and first.origin.source != second.origin.source:
        changes.append("the strategy's file was edited")
    return changes


def runs_text(runs: Sequence[Listed]) -> str:
    """Return the table that `freqai-ppo runs` prints."""
    note = "note" if any(origin.note for _, origin, _ in runs) else ""
    rows: Rows = [
        ("run", "made", "strategy", "pairs", "dates", "trades", "return", "no gate", "edge", note)
    ]
    for identifier, origin, headline in runs:
        made = f"{_date(origin.made):%m-%d %H:%M}" if origin.made else ""
        figures = _headline_cells(headline) if headline else ("", "damaged", "", "", "", "")
        rows.append((f"{identifier}@{origin.number}", made, origin.strategy, *figures, origin.note))
    shown = without_repeats(rows, "no gate")
    return "\n".join(columns(shown, "<<<><" + ">" * (len(shown[0]) - 7) + "<<"))


def runs_json(runs: Sequence[Listed]) -> dict[str, Any]:
    """Return what `freqai-ppo runs --format json` prints."""
    entries = []
    for identifier, origin, headline in runs:
        entry = {"run": f"{identifier}@{origin.number}", "damaged": not headline, **asdict(origin)}
        entry["made"] = _date(origin.made).isoformat() if origin.made else None
        if headline:
            entry |= asdict(headline)
            entry["start"] = _date(headline.start).isoformat()
            entry["end"] = _date(headline.end).isoformat()
        entries.append(entry)
    return {"version": 1, "runs": entries}


def _headline_cells(headline: Headline) -> tuple[str, ...]:
    edge = "proven" if headline.proven else "not shown"
    return (
        str(headline.pairs),
        f"{_date(headline.start):%Y%m%d}-{_date(headline.end):%Y%m%d}",
        str(headline.trades),
        f"{'on paper ' if headline.on_paper else ''}{headline.as_traded:+.1%}",
        f"{headline.no_gate:+.1%}",
        headline.doubt.upper() or edge,
    )


def _facts(track: TrackRecord) -> dict[str, str]:
    """Return what made a run, apart from the settings of the `freqai` block."""
    record = track.windows[-1].record
    wallet = track.wallets[-1]

    def costs(name: str) -> str:
        values = {getattr(window.record.costs, name) for window in track.windows} - {None}
        return listed([np.format_float_positional(value, trim="-") for value in sorted(values)])

    return {
        "strategy": track.origin.strategy,
        "model": track.origin.model,
        "dates": f"{moment(track.start)} to {moment(track.until)}",
        "timeframe": record.timeframe,
        "trading_mode": record.trading_mode,
        "fee": costs("fee"),
        "leverage": costs("leverage"),
        "stoploss": costs("stoploss"),
        **_exit_facts(record.costs.exits),
        "wallet": f"{wallet.balance:,.10g} {wallet.currency}",
        "stake_amount": f"{wallet.stake:,.10g}" if wallet.stake else "unlimited",
        "max_open_trades": str(wallet.slots) if wallet.slots < UNLIMITED_SLOTS else "any",
    }


def _exit_facts(exits: Exits | None) -> dict[str, str]:
    """Return the ROI table and the trailing stop, by freqtrade's keys."""
    facts = {"minimal_roi": "{}", "trailing_stop": "false"}
    if exits and exits.roi:
        facts["minimal_roi"] = json.dumps(dict(exits.roi))
    if exits and exits.trailing:
        trailing = exits.trailing
        text = "true"
        if trailing.positive is not None:
            text += f", positive {trailing.positive:g}"
        if trailing.offset:
            text += f", offset {trailing.offset:g}"
        if trailing.only_offset_is_reached:
            text += ", only once that is reached"
        facts["trailing_stop"] = text
    return facts


def _settings(track: TrackRecord, *, as_written: bool) -> dict[str, str]:
    """Return a run's settings as JSON text, by dotted key: as written, or as its agents had them.

    A bot's track record and an old stored run have only the latter.
    """
    if as_written and track.origin.strategy:
        settings = dict(track.origin.settings)
    else:
        trained = dict(track.windows[-1].record.settings)
        trained.pop("tuned", None)
        settings = {key: value for key, value in flattened(trained) if value}
        settings["trade_when"] = track.trade_when
    return {key: json.dumps(value, ensure_ascii=False) for key, value in settings.items()}


def _changed_settings(first: TrackRecord, second: TrackRecord) -> list[str]:
    """Return a line for each fact or setting that differs."""
    # Where only one run has stored its origin, what the other lacks is unknown, and not unset.
    stored_alike = bool(first.origin.strategy) == bool(second.origin.strategy)
    old = _facts(first) | _settings(first, as_written=stored_alike)
    new = _facts(second) | _settings(second, as_written=stored_alike)
    changes = []
    for name in old | new:
        before = old.get(name)
        after = new.get(name)
        if before != after and (stored_alike or (before and after)):
            changes.append(f"{name}: {before or 'unset'} -> {after or 'unset'}")
    return changes


def _changed_features(first: TrackRecord, second: TrackRecord) -> list[str]:
    """Name the indicators that were added or removed; or if there are none, the columns."""

    def names(track: TrackRecord, kind: str) -> list[str]:
        entries = (entry for window in track.windows for entry in window.groups.get(kind, []))
        return sorted({entry.feature for entry in entries})

    for kind in ("indicator", "column"):
        changes = _changed_names(f"{kind}s", names(first, kind), names(second, kind))
        if changes:
            return changes
    return []


def _changed_names(noun: str, old: Sequence[str], new: Sequence[str]) -> list[str]:
    """Return a line for the names that were added, and one for those that were removed."""
    kept = set(old) & set(new)
    added = [name for name in new if name not in kept]
    removed = [name for name in old if name not in kept]
    changes = []
    if added:
        changes.append(f"{noun} added: {listed(added, 8)}")
    if removed:
        changes.append(f"{noun} removed: {listed(removed, 8)}")
    return changes


def _changed_fingerprints(
    first: TrackRecord, second: TrackRecord, *, same_features: bool
) -> list[str]:
    """Name the changes that only the agents' fingerprints show."""

    def records(track: TrackRecord) -> dict[tuple[str, datetime], Record]:
        return {(window.record.owner, window.start): window.record for window in track.windows}

    old_records = records(first)
    new_records = records(second)
    shared = min(old_records.keys() & new_records.keys(), default=None)
    old = old_records[shared] if shared else first.windows[0].record
    new = new_records[shared] if shared else second.windows[0].record

    parts = list(_HIDDEN)
    # The rows' digests say something only if both agents learnt from the same dates and pairs.
    if shared and old.window == new.window and old.pairs.keys() == new.pairs.keys():
        parts.append("candles")
        if same_features:
            parts.append("values")
    changed = differing(old.fingerprint_parts, new.fingerprint_parts)
    return [f"{phrase} changed" for phrase in phrases([part for part in changed if part in parts])]


def _date(time: int) -> datetime:
    return datetime.fromtimestamp(time, UTC)
