"""What made a run, what differs between two, and a list of them."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

import numpy as np

from freqai_ppo.evaluation.origin import Origin, flattened
from freqai_ppo.evaluation.performance import Headline
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.text import Rows, columns, listed, moment, when

Listed = tuple[str, Origin, Headline | None]  # with its identifier

# Parts of a fingerprint that no setting shows
_HIDDEN = ("the reward", "the model's fit or callbacks", "the learner")


def origin_rows(track: TrackRecord) -> Rows:
    facts = {
        "run": track.label,
        "note": track.origin.note,
        **_facts(track),
        "pairs": ", ".join(track.pairs),
    }
    if track.origin.made:
        facts["made"] = f"{when(track.origin.made)} UTC"
    settings = {key: _shown(value) for key, value in _settings(track).items()}
    return [(name, value) for name, value in (facts | settings).items() if value]


def differences(first: TrackRecord, second: TrackRecord) -> list[str]:
    """From the first to the second."""
    both, found = (first, second), []
    alike = bool(first.origin.strategy) == bool(second.origin.strategy)  # in what was stored
    old, new = (
        _facts(each) | {k: _shown(v) for k, v in _settings(each, written=alike).items()}
        for each in both
    )
    for name in old | new:
        if old.get(name) != new.get(name) and (alike or (old.get(name) and new.get(name))):
            found.append(f"{name}: {old.get(name) or 'unset'} -> {new.get(name) or 'unset'}")
    found += _changed("pairs", first.pairs, second.pairs)
    indicators = list(_changed("indicators", *(_features(each, "indicator") for each in both)))
    features = indicators or list(_changed("columns", *(_features(e, "column") for e in both)))
    found += [*features, *_hidden(first, second, values=not features)]
    sources = first.origin.source, second.origin.source
    if first.origin.strategy == second.origin.strategy and sources[0] != sources[1]:
        found.append("the strategy's file was edited")
    return found


def runs_text(runs: Sequence[Listed]) -> str:
    head = ("run", "made", "strategy", "pairs", "dates", "trades", "return", "no gate", "edge")
    rows: Rows = [(*head, "note" * any(origin.note for _, origin, _ in runs))]
    for identifier, origin, own in runs:
        figures: tuple[str, ...] = ("", "damaged", "", "", "", "")
        if own:
            dates = "-".join(f"{_date(time):%Y%m%d}" for time in (own.start, own.end))
            returns = f"{own.as_traded:+.1%}", f"{own.no_gate:+.1%}"
            proven = own.doubt.upper() or ("proven" if own.proven else "not shown")
            figures = (str(own.pairs), dates, str(own.trades), *returns, proven)
        made = f"{_date(origin.made):%m-%d %H:%M}" if origin.made else ""
        rows.append((f"{identifier}@{origin.number}", made, origin.strategy, *figures, origin.note))
    return "\n".join(columns(rows, "<<<><>>><<"))


def runs_json(runs: Sequence[Listed]) -> dict[str, Any]:
    def entry(identifier: str, origin: Origin, own: Headline | None) -> dict[str, Any]:
        found = {"run": f"{identifier}@{origin.number}", "damaged": not own, **asdict(origin)}
        found |= asdict(own) if own else {}
        times = (key for key in ("made", "start", "end") if key in found)
        return found | {k: _date(t).isoformat() if (t := found[k]) else None for k in times}  # type: ignore[arg-type]

    return {"version": 1, "runs": [entry(*run) for run in runs]}


def _facts(track: TrackRecord) -> dict[str, str]:
    record, wallet, windows = track.windows[-1].record, track.wallets[-1], track.windows
    dates = min(window.start for window in windows), max(window.until for window in windows)

    def cost(name: str) -> str:
        values = {getattr(window.record.costs, name) for window in windows} - {None}
        return listed([np.format_float_positional(value, trim="-") for value in sorted(values)])

    return {
        "strategy": track.origin.strategy,
        "model": track.origin.model,
        "dates": " to ".join(map(moment, dates)),
        "timeframe": record.timeframe,
        "trading_mode": record.trading_mode,
        **{name: cost(name) for name in ("fee", "leverage", "stoploss")},
        "wallet": f"{wallet.balance:,.10g} {wallet.currency}",
        "stake_amount": f"{wallet.stake:,.10g}" if wallet.stake else "unlimited",
        "max_open_trades": str(wallet.slots) if wallet.slots < 10**6 else "any",
    }


def _settings(track: TrackRecord, *, written: bool = True) -> dict[str, Any]:
    """As written; or for a bot, or an older run, as its agents were trained."""
    if written and track.origin.strategy:
        return dict(track.origin.settings)
    trained = {k: v for k, v in track.windows[-1].record.settings.items() if k != "tuned"}
    return {k: v for k, v in flattened(trained) if v} | {"trade_when": track.trade_when}


def _features(track: TrackRecord, kind: str) -> list[str]:
    return sorted({entry.feature for w in track.windows for entry in w.groups.get(kind, [])})


def _changed(name: str, old: Sequence[str], new: Sequence[str]) -> Iterator[str]:
    for verb, own, other in (("added", new, set(old)), ("removed", old, set(new))):
        if only := [each for each in own if each not in other]:
            yield f"{name} {verb}: {listed(only, 8)}"


def _hidden(first: TrackRecord, second: TrackRecord, *, values: bool) -> Iterator[str]:
    """What only the fingerprints show. Rows can be told apart only where both had the same."""
    old, new = ({(w.record.owner, w.start): w.record for w in t.windows} for t in (first, second))
    key = min(old.keys() & new.keys(), default=None)
    a, b = (own[key] if key else next(iter(own.values())) for own in (old, new))
    names = list(_HIDDEN)
    if key and a.window == b.window and a.pairs.keys() == b.pairs.keys():
        names += ["the candles", "the feature values"][: 1 + values]
    for name in names:
        if a.fingerprint_parts.get(name) != b.fingerprint_parts.get(name):
            yield f"{name} changed"


def _shown(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _date(time: int) -> datetime:
    return datetime.fromtimestamp(time, UTC)
