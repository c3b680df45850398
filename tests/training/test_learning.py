"""Default settings on markets whose best policy is known, through the real pool."""

import pytest
from freqai_ppo.freqai.hooks import Training, report_importance

from freqai_ppo.market.generated import planted_market
from freqai_ppo.settings import Learning, read_settings
from freqai_ppo.training.plan import starvation
from freqai_ppo.training.pool import Pool
from freqai_ppo.training.trainer import choose_best, start_run
from tests.markets import rows_from, window_from

UNSEEN = 10_000


@pytest.fixture(scope="module")
def pool():
    pool = Pool(2)
    yield pool
    pool.close()


def learn(pool, seed, rows, columns, **freqai):
    settings = read_settings(freqai)
    market = planted_market(seed, candles=rows + UNSEEN, columns=columns)
    everything = rows_from(market.features, market.opens, settings.learning.conv_width)
    window = window_from(everything, rows, settings.learning)
    run = start_run(pool, window, settings.learning)
    agent, _ = choose_best(run, run.outcomes(), "backtest")
    report_importance(Training(agent, window, settings, None, ""))
    later = window.terms.market(everything.cut(rows, rows + UNSEEN), agent.scaling)
    share = market.share_of_best(later.play(agent.network.table(later.inputs)).positions, rows)
    ranked = [entry.feature for entry in agent.record.importance]
    return share, [ranked.index(f"%-f{column}") for column in market.planted], agent


@pytest.mark.parametrize("seed", range(2))
def test_it_learns_the_64_feature_market_and_names_its_features(pool, seed):
    share, ranks, agent = learn(pool, seed, 20_000, 64)
    assert share >= 0.85
    assert sorted(ranks[:2]) == [0, 1]
    assert ranks[2] < 5
    assert agent.record.validation.verdict == "edge"
    assert sum(entry.reliance == 0 for entry in agent.record.importance) > 50


def test_it_learns_from_2000_rows(pool):
    assert sum(learn(pool, seed, 2000, 16)[0] for seed in range(5)) / 5 >= 0.65


def test_importance_names_the_users_columns_behind_pca_and_conv_width(pool):
    pca = {"principal_component_analysis": True}
    _, ranks, _ = learn(pool, 0, 8000, 6, conv_width=2, feature_parameters=pca)
    assert sorted(ranks[:2]) == [0, 1]


@pytest.mark.parametrize(
    ("learning", "rows", "advice"),
    [
        (Learning(train_cycles=5), 1000, "only 5 updates on 1000 rows"),
        (Learning(ppo={"learning_rate": 0.00025}), 5000, "Remove learning_rate"),
    ],
)
def test_settings_that_starve_the_agent_draw_a_warning(learning, rows, advice):
    assert advice in starvation(learning, rows)
    assert starvation(Learning(), rows) is None
