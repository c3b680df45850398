"""The one thing to try next."""

from collections.abc import Iterable

from freqai_ppo.evaluation.performance import Performance
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.importance.pooled import learned_something, pooled
from freqai_ppo.screening.screen import Relation, Screen
from freqai_ppo.text import listed

_TOO_GOOD = 0.25  # a correlation with the next candle's return
_REAL_SHARPE = 2  # of the best edges that real markets have
_OTHER_FEATURES = (
    "add a feature that knows something else, such as funding or another pair, and try it with "
    "`freqai-ppo screen`, which needs no training."
)


def after_screen(screen: Screen) -> str:
    backtest = "backtest later dates than these, to see whether an agent makes money of it."
    return f"Next: {_leak(screen) or _obstacle(screen) or backtest}"


def next_step(track: TrackRecord, result: Performance | None) -> str:
    return f"Next: {_step(track, result)}"


def _step(track: TrackRecord, result: Performance | None) -> str:
    screen = track.screen
    if track.doubts:
        return track.doubts[0].next_step
    if track.windows[-1].trade_when:  # only a bot's windows have their own
        return (
            "run `freqai-ppo status`, which sets this against what the backtest led one to expect."
        )
    if not result:
        return "backtest a longer timerange."
    if screen and (leak := _leak(screen)):
        return leak
    if track.proven:
        return "run `freqai-ppo placebo` to rule out a leak, and then a dry-run."
    if not screen:
        return "run `freqai-ppo screen`, to see whether these features say anything."
    earned = result.ungated.profit > 0
    if not screen.found and earned and any(r.entry.significant for r in pooled(track, "indicator")):
        return "run `freqai-ppo placebo`. A feature helps, though alone it says nothing."
    return _obstacle(screen) or _with_signal(track, screen, earned=earned)


def _leak(screen: Screen) -> str | None:
    if suspects := [own for own in screen.found if abs(own.correlations[0]) >= _TOO_GOOD]:
        return (
            f"run `freqai-ppo placebo`. {_names(suspects[:1])} correlates "
            f"{suspects[0].correlations[0]:+.2f} with the next candle, which on a real market "
            "means that it holds a later one."
        )
    return None


def _obstacle(screen: Screen) -> str | None:
    if any(map(screen.pays, screen.relations)):
        return None
    if screen.found:
        most = max(relation.break_even_fee for relation in screen.found)
        return (
            f"try a slower timeframe, or cheaper orders. What {_names(screen.found)} can earn is "
            f"{most:.3%} of an order, and each costs {screen.fee:.3%}."
        )
    if screen.detectable_sharpe > 1.25 * _REAL_SHARPE:
        return (
            'use more years: download earlier candles, and set rl_config.history_days to "all". '
            f"These show a Sharpe ratio from {screen.detectable_sharpe:.1f}, and real edges have 1 "
            f"or {_REAL_SHARPE}."
        )
    if hints := [relation for relation in screen.relations if relation.hinted]:
        return f"keep {_names(hints)}, of which the screen has a hint. Then {_OTHER_FEATURES}"
    return _OTHER_FEATURES


def _with_signal(track: TrackRecord, screen: Screen, *, earned: bool) -> str:
    """The screen finds what could pay, and no edge is proven."""
    paying, record = list(filter(screen.pays, screen.relations)), track.windows[-1].record
    names, lead = _names(paying), paying[0]
    used = {result.entry.feature for result in pooled(track, "indicator") if result.used_in}
    uses_it = learned_something(track) and lead.indicator in used
    if earned and uses_it:
        return (
            f"gather more paper trades, from a longer timerange or a dry-run. The agents use "
            f"{_names([lead])}, which is informative, and with no gate they gained."
        )
    more = ['train_on to "whitelist"'] * (len(track.pairs) > 1 and not record.pairs)
    more += ['history_days to "all"'] * (record.settings.get("history_days") != "all")
    if more:
        return (
            f"give the agents more rows: set rl_config.{' and '.join(more)}. The screen finds "
            f"{names}, and they made nothing of it."
        )
    if len(screen.found) < len(screen.relations) / 2:
        return (
            f"keep {names}, list the rest in rl_config.exclude_features, and check that on later "
            "dates. The agents made nothing of what the screen finds."
        )
    return (
        f"read by year, in `freqai-ppo screen`, whether {names} has faded. The agents made nothing "
        "of it."
    )


def _names(relations: Iterable[Relation]) -> str:
    return listed(list(dict.fromkeys(relation.indicator for relation in relations)), 3)
