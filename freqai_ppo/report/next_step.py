"""The one thing to try next, after a backtest or a screen."""

from collections.abc import Iterable

from freqai_ppo.config.keys import AGENTS, LIGHTGBM, RECORD
from freqai_ppo.evaluation.account import Account
from freqai_ppo.evaluation.performance import TREND_DAYS, Performance
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.importance.pooled import learned_something, pooled
from freqai_ppo.screening.screen import Relation, Screen
from freqai_ppo.text import joined, listed, percent, printable

_TOO_GOOD = 0.25  # a correlation with the next candle's return
_REAL_SHARPE = 2  # of the best edges that real markets have
_NOTABLE = 0.02  # of the balance: a difference that is worth a step
_OTHER_FEATURES = (
    "add a feature that knows something else, such as funding or another pair, and try it with "
    "`freqai-ppo screen`, which needs no training."
)


def after_screen(screen: Screen) -> str:
    """Return the line that ends a screen."""
    backtest = "backtest later dates than these, to see whether an agent makes money of it."
    return f"Next: {_step_for_leak(screen) or _step_if_nothing_pays(screen) or backtest}"


def next_step(track: TrackRecord, result: Performance | None) -> str:
    """Return the line that ends a summary."""
    return f"Next: {_step(track, result)}"


def _step(track: TrackRecord, result: Performance | None) -> str:
    """Return the step that the gravest finding calls for."""
    if track.doubts:
        return track.doubts[0].next_step
    if track.windows[-1].trade_when:  # only a bot's windows have their own
        return (
            "run `freqai-ppo status`, which sets this against what the backtest led one to expect."
        )
    if not result:
        return "backtest a longer timerange."
    screen = track.screen
    leak = _step_for_leak(screen) if screen else None
    if leak:
        return leak
    step = _step_for_own_rules(track, result)
    if step:
        return step
    if track.proven and track.origin.rules:
        return "run `freqai-ppo placebo` and `freqtrade lookahead-analysis`, and then a dry-run."
    if track.proven:
        return "run `freqai-ppo placebo` to rule out a leak, and then a dry-run."
    step = _step_for_vote(result)
    if step:
        return step
    step = _step_for_fees(result) or _step_if_beaten(track, result) or _step_if_idle(track, result)
    if step:
        return step
    if not screen:
        return "run `freqai-ppo screen`, to see whether these features say anything."
    has_earned = result.ungated.profit > 0
    if has_earned and not screen.informative and _has_helpful_indicator(track):
        return "run `freqai-ppo placebo`. A feature helps, though alone it says nothing."
    return _step_if_nothing_pays(screen) or _step_if_unproven(track, screen, has_earned=has_earned)


def _step_for_own_rules(track: TrackRecord, result: Performance) -> str | None:
    """Return a step if the strategy's own rules cost much, and not only by taking less risk."""

    def cost(with_rules: Account, without: Account) -> float:
        gap = without.total_return - with_rules.total_return
        return gap if gap > _NOTABLE and without.sharpe > with_rules.sharpe + 0.1 else 0.0

    # Paper trades have the ROI table and the trailing stop, and no callback.
    of_exits = cost(result.allowed, result.without_exits) if result.without_exits else 0.0
    rules = track.origin.settings.get("rules", [])
    of_callbacks = cost(result.account, result.allowed) if rules else 0.0
    if of_exits > of_callbacks:
        return (
            f"turn off the ROI table and any trailing stop. On paper, they cost {of_exits:.1%} of "
            "the wallet."
        )
    if of_callbacks:
        return (
            f"backtest without {joined(rules, 'or')}. On paper, the same signals made "
            f"{percent(result.allowed.total_return)}."
        )
    return None


def _step_for_vote(result: Performance) -> str | None:
    """Return a step if a voter alone beat the vote, by more than luck and by no flattering fill."""
    for alone in result.voting.alone if result.voting else ():
        if alone.vote_lead.high >= 0 or alone.account.profit <= 0 or alone.is_flattered:
            continue
        if alone.voter == AGENTS:
            return 'backtest with "voters": []. The agents did better alone.'
        if alone.voter != LIGHTGBM:
            return (
                f"trade {printable(alone.voter)} without the agents, or give them other features."
            )
    return None


def _step_for_fees(result: Performance) -> str | None:
    """Return a step if costs turned a gain into a loss, and no rule did better even before them."""
    account = result.ungated
    gross = account.trades["gross"].sum() / account.balance
    if account.profit < 0 and gross > max(_NOTABLE, result.trend.total_return):
        return (
            f"try a slower timeframe, or cheaper orders. On paper, costs turned {percent(gross)} "
            f"into {percent(account.total_return)}."
        )
    return None


def _step_if_beaten(track: TrackRecord, result: Performance) -> str | None:
    """Return a step if a plainer way made more than what was traded, and more for its risk."""

    def beats(winner: Account, loser: Account) -> bool:
        makes_more = winner.total_return > max(loser.total_return, 0) + _NOTABLE
        return makes_more and winner.sharpe > loser.sharpe

    rivals = {"the trend rule": result.trend, "holding": result.holding}
    winners = [name for name, rival in rivals.items() if beats(rival, result.account)]
    if not winners:
        return None
    name = winners[0]
    if track.trade_when != "always" and beats(result.ungated, rivals[name]):
        return _step_if_idle(track, result) or (
            f"{name} beat what was traded, but not the paper trades. Backtest with trade_when "
            '"always", which is no further trial.'
        )
    if name == "holding":
        return "holding beat the agents. Backtest a falling market too, before you prefer either."
    if result.voting:
        return (
            f"the trend rule beat the vote. Let the sign of the {TREND_DAYS}-day return vote, if "
            "no voter follows the trend yet, or trade that rule alone."
        )
    return (
        f"the trend rule beat the agents. Make the sign of the {TREND_DAYS}-day return a feature "
        "and a voter, or trade that rule without them."
    )


def _step_if_idle(track: TrackRecord, result: Performance) -> str | None:
    """Return a step if nothing was traded, though the paper trades gained."""
    if not result.account.trades.empty or result.ungated.total_return < _NOTABLE:
        return None
    if track.trade_when == RECORD:
        return "start the timerange earlier. The paper trades gained, but too little for the gate."
    if track.trade_when != "always":
        return (
            'set rl_config.trade_when to "record". No verdict let it trade, yet on paper it gained.'
        )
    return None


def _has_helpful_indicator(track: TrackRecord) -> bool:
    return any(result.entry.significant for result in pooled(track, "indicator"))


def _step_for_leak(screen: Screen) -> str | None:
    """Return a step if a column predicts the next candle better than a real market allows."""
    for relation in screen.informative:
        correlation = relation.correlations[0]
        if abs(correlation) >= _TOO_GOOD:
            return (
                f"run `freqai-ppo placebo`. {_names([relation])} correlates {correlation:+.2f} "
                "with the next candle, which on a real market means that it holds a later one."
            )
    return None


def _step_if_nothing_pays(screen: Screen) -> str | None:
    """Return a step if the screen has no column that could pay the fees."""
    if any(map(screen.pays, screen.relations)):
        return None
    if screen.informative:
        most = max(relation.break_even_fee for relation in screen.informative)
        return (
            f"try a slower timeframe, or cheaper orders. What {_names(screen.informative)} can "
            f"earn is {most:.3%} of an order, and each costs {screen.fee:.3%}."
        )
    if screen.detectable_sharpe > 1.25 * _REAL_SHARPE:
        return (
            'use more years: download earlier candles, and set rl_config.history_days to "all". '
            f"These show a Sharpe ratio from {screen.detectable_sharpe:.1f}, and real edges have 1 "
            f"or {_REAL_SHARPE}."
        )
    hints = [relation for relation in screen.relations if relation.hinted]
    if hints:
        return f"keep {_names(hints)}, of which the screen has a hint. Then {_OTHER_FEATURES}"
    return _OTHER_FEATURES


def _step_if_unproven(track: TrackRecord, screen: Screen, *, has_earned: bool) -> str:
    """Return the step where the screen has a column that could pay, and no edge is proven."""
    paying = [relation for relation in screen.relations if screen.pays(relation)]
    used = {result.entry.feature for result in pooled(track, "indicator") if result.used_in}
    if has_earned and learned_something(track) and paying[0].indicator in used:
        return (
            "gather more paper trades, from a longer timerange or a dry-run. The agents use "
            f"{_names(paying[:1])}, which is informative, and with no gate they gained."
        )

    names = _names(paying)
    record = track.windows[-1].record
    settings = []
    if len(track.pairs) > 1 and not record.pairs:
        settings.append('train_on to "whitelist"')
    if record.settings.get("history_days") != "all":
        settings.append('history_days to "all"')
    if settings:
        return (
            f"give the agents more rows: set rl_config.{' and '.join(settings)}. The screen finds "
            f"{names}, and they made nothing of it."
        )
    if len(screen.informative) < len(screen.relations) / 2:
        return (
            f"keep {names}, list the rest in rl_config.exclude_features, and check that on later "
            "dates. The agents made nothing of what the screen finds."
        )
    return (
        f"read by year, in `freqai-ppo screen`, whether {names} has faded. The agents made nothing "
        "of it."
    )


def _names(relations: Iterable[Relation]) -> str:
    """Return the first few of these columns' indicators, each named once."""
    return listed(list(dict.fromkeys(relation.indicator for relation in relations)), 3)
