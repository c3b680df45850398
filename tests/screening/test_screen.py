from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from freqai_ppo.market.prices import Prices
from freqai_ppo.report.screen_text import screen_text
from harness.arrays import data_from, screened
from harness.faint import empty_market, faint_market, trending_market
from harness.planted import planted_market

RNG = np.random.default_rng


def with_next_return(correlation, candles=20_000, volatility=0.01, **spec):
    """White noise, of which the first column correlates with the return that its action earns."""
    features = RNG(0).standard_normal((candles, 2))
    noise = RNG(1).standard_normal(candles)
    returns = volatility * (correlation * features[:, 0] + np.sqrt(1 - correlation**2) * noise)
    opens = 100 * np.cumprod(np.append([1, 1], 1 + returns[:-2]))
    return data_from(features, opens, ["%-signal", "%-noise"], **spec)


def test_white_noise_has_its_planted_correlation_which_fades_as_the_root_of_the_horizon():
    screen = screened([with_next_return(-0.1)])
    signal, noise = screen.relations
    assert (signal.indicator, signal.horizon) == ("signal", 1)
    assert (signal.informative, noise.informative) == (True, False)
    assert signal.correlations == pytest.approx(-0.1 / np.sqrt([1, 6, 24, 96]), abs=0.015)
    assert signal.score == pytest.approx(-0.1 * np.sqrt(20_000), rel=0.15)
    assert (screen.years, signal.years_alike) == ([2024, 2025, 2026], (3, 3))


@pytest.mark.parametrize(("fee", "pays"), [(0.0005, True), (0.002, False)])
def test_the_break_even_fee_is_the_gain_over_the_turnover(fee, pays):
    screen = screened([with_next_return(0.1, fee=fee)])
    # A unit normal position earns 0.1 * 1% a candle, and changes by 2 / sqrt(pi).
    assert screen.relations[0].break_even_fee == pytest.approx(0.001 * np.sqrt(np.pi) / 2, rel=0.2)
    assert screen.pays(screen.relations[0]) == pays
    assert ("try a slower timeframe" in screen_text(screen, "indicator", 5)) != pays


@pytest.mark.parametrize(
    ("make", "name"), [(faint_market, "strong"), (trending_market, "momentum120")]
)
def test_the_strongest_feature_of_a_faint_edge_is_found(make, name):
    screens = [screened(make(seed).panel) for seed in range(3)]
    runs = [[relation.indicator for relation in screen.informative] for screen in screens]
    assert all(name in names for names in runs)
    assert sum(names[0] == name for names in runs) >= 2
    assert sum(any(each.startswith("noise") for each in names) for names in runs) <= 1


@pytest.mark.parametrize("drift", [0, 4])
def test_features_of_prices_say_nothing_in_a_market_that_only_wanders_or_rises(drift):
    markets = (empty_market(seed, drift=drift, pairs=2, years=(1, 0)) for seed in range(15))
    assert sum(bool(screened(market.panel).informative) for market in markets) <= 1


def test_copies_of_a_pair_are_no_further_evidence():
    data = with_next_return(0.03, 3000)
    copies = [replace(data, spec=replace(data.spec, pair=f"{name}/X")) for name in "ABCDE"]
    one, many = (screened(pairs).relations[0] for pairs in ([data], copies))
    assert (many.score, many.p_value) == pytest.approx((one.score, one.p_value), rel=1e-3)


def test_each_further_column_raises_the_hurdle_but_a_copy_does_not():
    market = planted_market(0, candles=4000, correlation=0)
    few, copied, many = (
        screened([data_from(features, market.opens)]).hurdle
        for features in (market.features[:, :2], market.features[:, [0, 1] * 32], market.features)
    )
    assert copied == pytest.approx(few, abs=0.01)
    assert many > few + 0.6


def test_a_feature_that_holds_the_last_return_or_the_future_is_told_apart():
    data = with_next_return(0, 3000)
    closes = pd.Series(data.prices.opens).shift(-1)
    columns = {"%-last": closes.pct_change(), "%-next": closes.pct_change().shift(-1)}
    screen = screened([data_from(pd.DataFrame(columns).to_numpy(), data.prices.opens, columns)])
    assert [relation.indicator for relation in screen.informative] == ["next"]
    assert "Next: run `freqai-ppo placebo`. next correlates" in screen_text(screen, "column", None)


def test_holes_constants_outliers_and_a_late_listing_change_no_finding():
    data = with_next_return(0.1)
    features = np.column_stack([data.features, np.ones((20_000, 3))])
    features[:, 0] += 5000
    features[5000:5100, 0] = np.nan
    features[:, 2] = np.nan
    features[7, 3] = 1e38
    features[9, 1] = np.inf
    opens = data.prices.opens.copy()
    opens[9000:9500] = opens[9000]
    rough = replace(data_from(features, opens), prices=Prices.from_opens(opens))
    late = replace(rough.cut(15_007, 20_000), spec=replace(rough.spec, pair="B/X"))
    screen = screened([late, rough, rough.cut(0, 50)])
    assert ([relation.column for relation in screen.informative], screen.pairs) == (["%-f0"], 2)
    assert screen.informative[0].correlations[0] == pytest.approx(0.1, abs=0.025)
    assert np.isfinite(
        [[r.score, r.break_even_fee, *r.correlations] for r in screen.relations]
    ).all()
    assert screened([rough.cut(0, 50)]) is None
