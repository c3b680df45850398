import numpy as np
import pytest
from scipy import stats

from freqai_ppo.screening import signflip


def test_the_p_value_of_equal_gains_is_the_binomial_tail():
    gains = np.array([[1.0] * 14 + [-1.0] * 6])
    tail = stats.binom.sf(13, 20, 0.5)  # 14 heads or more
    one_sided = signflip.best_by_luck(gains, seed=0)
    two_sided = signflip.best_by_luck(gains, seed=0, two_sided=True)
    assert signflip.p_value(8, one_sided) == pytest.approx(tail, abs=0.015)
    assert signflip.p_value(8, two_sided) == pytest.approx(2 * tail, abs=0.02)
    assert signflip.p_value([21, -21], one_sided).tolist() == [1 / (signflip.DRAWS + 1), 1]


def test_independent_candidates_raise_luck_and_copies_do_not():
    gains = np.random.default_rng(0).standard_normal((10, 5000))  # more dates than one chunk
    standard_error = np.linalg.norm(gains[0])
    alone = signflip.best_by_luck(gains[:1], seed=0)
    copies = signflip.best_by_luck(gains[[0] * 10], seed=0)
    best_of_ten = signflip.best_by_luck(gains, seed=0)
    assert alone.std() == pytest.approx(standard_error, rel=0.05)
    np.testing.assert_allclose(copies, alone, atol=1e-9)
    # The expected maximum of ten standard normals
    assert best_of_ten.mean() == pytest.approx(1.539 * standard_error, rel=0.05)


def test_the_z_score_agrees_with_the_draws():
    gains = np.random.default_rng(0).standard_t(4, 1000) + 0.05
    z = signflip.z_score(gains.sum(), gains @ gains)
    drawn = signflip.p_value(gains.sum(), signflip.best_by_luck(gains[None], seed=0))
    assert 0.01 < drawn < 0.5
    assert stats.norm.sf(z) == pytest.approx(drawn, abs=0.02)
    assert signflip.z_score(0, 0) == 0
