from dataclasses import replace

import numpy as np
import pytest

from freqai_ppo.agent.record import Importance
from freqai_ppo.errors import UserError
from freqai_ppo.evaluation.account import account_of
from freqai_ppo.evaluation.comparison import Contender, compare, overfitting
from freqai_ppo.evaluation.performance import break_even_fee, intervals_of, performance
from freqai_ppo.market.wallet import Wallet
from freqai_ppo.report.comparison_text import comparison_text
from freqai_ppo.report.window_table import change_of_lead, message, window_table
from freqai_ppo.text import markdown_escaped
from tests.track_records import CANDLES, random_market, record_of, track_of


def account_in(*market, **options):
    track = track_of(*market, **options)
    return account_of(track.stretches, track.wallets)


def test_a_trade_runs_across_windows_and_a_forbidden_window_is_flat():
    positions = np.ones(3 * CANDLES, int)
    returns = np.full(3 * CANDLES, 0.001)
    result = performance(track_of(positions, returns))
    (trade,) = result.account.trades.itertuples()
    assert [trade.gross, result.holding.profit] == pytest.approx([np.expm1(0.6)] * 2)
    assert result.account.profit == pytest.approx(np.exp(0.6) * 0.999 - 1.001)
    assert result.trend.profit == pytest.approx(result.account.profit, abs=0.06)  # a day later
    forbidden = performance(track_of(positions, returns, verdict="no_edge"))
    assert (len(forbidden.account.trades), len(forbidden.ungated.trades)) == (0, 1)


def test_a_loss_on_the_first_day_counts_in_the_sharpe_ratio():
    returns = np.where(np.arange(CANDLES) < 10, -0.05, 0.001)
    account = account_in(np.ones(CANDLES, int), returns)
    assert account.profit < 0
    assert account.sharpe < 0


def test_holding_cannot_lose_more_than_its_stake():
    result = performance(track_of(np.zeros(CANDLES, int), np.full(CANDLES, -0.02)))
    assert result.holding.profit == pytest.approx(np.exp(-4) - 1)
    assert result.trend.profit > 0.9


def test_holding_stakes_no_more_than_the_slots_can():
    a, b = (track_of(np.zeros(CANDLES, int), np.full(CANDLES, 0.001), pair=p) for p in "AB")
    both = replace(a, windows=[*a.windows, *b.windows], known_wallets=[Wallet.of_stakes("AB", 1)])
    assert performance(both).holding.profit == pytest.approx(np.expm1(0.2))


def test_at_the_break_even_fee_nothing_is_left():
    market = random_market(0, skill=0.15)
    account = account_in(*market)
    fee = break_even_fee(account)
    gross = account.trades["gross"].sum()
    assert account_in(*market, fee=fee).profit == pytest.approx(0, abs=0.02 * gross)

    losing = random_market(0, skill=-0.15)
    assert break_even_fee(account_in(*losing)) is None


def test_intervals_cover_the_truth():
    accounts = (account_in(*random_market(seed, windows=4), fee=0.0) for seed in range(60))
    results = [intervals_of(account, 3600) for account in accounts]
    assert 52 <= sum(result.sharpe.low < 0 < result.sharpe.high for result in results) < 60


def test_choosing_among_noise_overfits_half_the_time_and_a_real_lead_never():
    noise = np.random.default_rng(0).standard_normal((60, 20, 8))
    assert np.mean([overfitting(returns) for returns in noise]) == pytest.approx(0.5, abs=0.08)
    assert overfitting(noise[0] + 3 * (np.arange(20) == 7)[:, None]) == 0


def test_compare_tells_skill_from_luck():
    positions, returns = random_market(0, skill=0.3)

    def contender(positions, **record):
        return Contender.of(track_of(positions, returns, **record))

    skilled, lucky, other = map(contender, (positions, random_market(1)[0], random_market(2)[0]))
    assert comparison_text(lucky, skilled).startswith("B IS BETTER")
    assert comparison_text(skilled, lucky).startswith("B IS WORSE")
    assert comparison_text(lucky, other).startswith("CANNOT TELL")
    assert comparison_text(lucky, lucky).startswith("NO DIFFERENCE")
    closed = comparison_text(*(contender(p, verdict="no_edge") for p in (0 * positions, positions)))
    assert closed.startswith("NEITHER TRADED")
    assert "B IS BETTER" in " ".join(closed.split())
    assert compare(lucky, skilled).totals[1] == pytest.approx(account_in(positions, returns).profit)

    windows = [replace(w, log_returns=[0.0, 1.0]) for w in skilled.track.windows]
    assert compare(lucky, Contender.of(replace(skilled.track, windows=windows))).seeds == 0
    windows = [replace(w, record=replace(w.record, fingerprint=str(w.start))) for w in windows]
    unsteady = Contender.of(replace(skilled.track, windows=windows))
    assert compare(lucky, unsteady).seeds == pytest.approx(np.sqrt(10 * 0.5))
    assert comparison_text(lucky, unsteady).startswith("CANNOT TELL")
    halves = (windows[:5], windows[5:])
    with pytest.raises(UserError, match="share no dates"):
        compare(*(Contender.of(replace(skilled.track, windows=half)) for half in halves))


def test_a_pair_that_is_listed_within_a_shared_window_adds_no_training():
    track = track_of(*random_market(0, windows=2))
    windows = [replace(w, record=replace(w.record, pairs={"A/B": None})) for w in track.windows]
    late = replace(windows[0], times=windows[0].times[50:], table=windows[0].table[50:])
    assert list(map(len, replace(track, windows=[*windows, late]).trainings)) == [2, 1]


def relying_on(name, reliance=0.4, **validation):
    record = record_of()
    groups = {"indicator": [Importance(name, reliance)]}
    return replace(record, groups=groups, validation=replace(record.validation, **validation))


def test_an_agent_that_hardly_trades_gets_a_sentence_and_no_ranking():
    assert "2 trades cannot rank features. The agent uses rsi." in window_table(
        relying_on("rsi", trades=2, verdict="no_edge"), "always", 10, ""
    )
    assert "nothing to rank" in window_table(relying_on("rsi", 0), "always", 10, "")


def test_a_name_cannot_break_a_line_or_telegrams_markdown():
    record = relying_on("a_b*[`\n")
    assert r"a_b*[`\n" in window_table(record, "always", 10, "")
    assert markdown_escaped(message(record, "always")).endswith(r"Top features: a\_b\*\[\`\n.")


def test_a_change_of_the_leading_feature_is_noted():
    assert (
        change_of_lead(relying_on("a"), relying_on("b"))
        == "A/B: the leading feature changed from a to b."
    )
    assert change_of_lead(relying_on("a"), relying_on("a")) is None
