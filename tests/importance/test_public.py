import gymnasium
import numpy as np
import pandas as pd
import pytest
from stable_baselines3 import PPO

from freqai_ppo import feature_importance
from freqai_ppo.errors import UserError
from harness.arrays import config_of, data_from, trained, window_from
from harness.planted import planted_market

MARKET = planted_market(0, candles=4000, columns=5)
FRAME = pd.DataFrame(MARKET.features, columns=[f"%-f{i}" for i in range(5)])
SIGNAL = FRAME.columns[MARKET.planted[0]]
NOISE = FRAME.columns.delete(MARKET.planted)[0]


def follow(frame):
    return np.where(frame[SIGNAL] + 0.3 * frame[NOISE] > 0, 1, 2)


def test_without_prices_it_gives_the_share_of_actions_that_change():
    table = feature_importance(lambda f: (f[SIGNAL] < 0).astype(int), FRAME, perturbation="shuffle")
    assert list(table) == ["reliance", "direction"]
    assert table.loc[SIGNAL].tolist() == pytest.approx([0.5, -1], abs=0.02)
    assert (table["reliance"].drop(SIGNAL) == 0).all()


def test_a_continuous_policy_gets_the_mean_absolute_change():
    table = feature_importance(lambda f: 3 * f[NOISE], FRAME, perturbation=lambda v, _: v + 0.5)
    assert table["reliance"].to_dict() == pytest.approx(dict.fromkeys(FRAME, 0) | {NOISE: 1.5})


@pytest.mark.parametrize("perturbation", ["circular_shift", "block_shuffle"])
def test_with_prices_the_signal_is_significant_and_used_noise_is_not(perturbation):
    table = feature_importance(
        follow, FRAME, prices=MARKET.opens, fee=0.0005, perturbation=perturbation
    )
    assert list(table.index[table["significant"]]) == [SIGNAL]
    assert table.loc[NOISE, "reliance"] > 0.05
    np.testing.assert_allclose(table["gross"] + table["fees"], table["value"])


def test_the_interval_of_a_noise_feature_covers_zero_19_times_in_20():
    def z(seed):
        market = planted_market(seed, candles=1500, columns=4)
        columns = [market.planted[0], np.delete(np.arange(4), market.planted)[0]]
        frame = pd.DataFrame(market.features[:, columns], columns=[SIGNAL, NOISE])
        options = {
            "prices": market.opens,
            "fee": 0.0005,
            "groups": {"noise": [NOISE]},
            "seed": seed,
        }
        row = feature_importance(follow, frame, **options).iloc[0]
        return row["value"] / (row["value_high"] - row["value"])

    assert np.std([1.96 * z(seed) for seed in range(80)]) == pytest.approx(1, abs=0.2)


def test_a_shuffle_makes_fees_pass_for_value_and_that_is_still_not_significant():
    options = {"prices": MARKET.opens, "fee": 0.001, "perturbation": "shuffle"}
    row = feature_importance(lambda f: (f[NOISE] > 0).astype(int), FRAME, **options).loc[NOISE]
    assert row["value_low"] > 0
    assert not row["significant"]


def test_numpy_scalars_are_arguments_and_each_repeat_is_kept():
    options = {"repeats": np.int64(3), "fraction": np.float32(0.5), "seed": np.int8(1)}
    table = feature_importance(follow, FRAME, prices=MARKET.opens, fee=np.float64(0), **options)
    for figure in ("reliance", "value"):
        repeats = pd.DataFrame(table.attrs["repeats"][figure])
        assert repeats[SIGNAL].nunique() == 3
        np.testing.assert_allclose(repeats.mean()[table.index], table[figure])


def test_threads_change_no_result_and_the_frame_is_untouched():
    frame = FRAME.assign(open=MARKET.opens, word="a")
    options = {"prices": "open", "groups": {"a": [SIGNAL, "word"], "b": [NOISE]}, "fraction": 0.5}
    serial, parallel = (feature_importance(follow, frame, n_jobs=n, **options) for n in (1, 2))
    pd.testing.assert_frame_equal(serial, parallel, check_exact=True)
    assert not serial.equals(feature_importance(follow, frame, seed=1, **options))
    pd.testing.assert_frame_equal(frame, FRAME.assign(open=MARKET.opens, word="a"))


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
def test_any_sb3_model_is_a_policy(name):
    model = PPO("MlpPolicy", gymnasium.make(name), seed=0, device="cpu")
    model.policy.mlp_extractor.policy_net[0].weight.data[:, 1] = 0
    table = feature_importance(model, MARKET.features[:, : model.observation_space.shape[0]])
    assert table.loc[1, "reliance"] == 0 < table["reliance"].drop(1).min()


def test_an_agents_shortcut_equals_calling_it_on_the_whole_frame(pool):
    data = data_from(MARKET.features, MARKET.opens, width=2)
    agent = trained(pool, window_from(data, 4000, config_of(agents=1, conv_width=2)))
    options = {"prices": MARKET.opens, "fee": 0.0005}
    quick, plain = (feature_importance(p, FRAME, **options) for p in (agent, agent.action_table))
    pd.testing.assert_frame_equal(quick, plain, atol=0.01)
    assert quick.index[0] == SIGNAL


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        (lambda f: [1], {}, "for each of the 4000 rows"),
        (follow, {"prices": [1.0]}, "a price above zero for each"),
        (follow, {"groups": {"a": ["nothing"]}}, "missing: nothing"),
        (follow, {"perturbation": "roll"}, '"circular_shift" or'),
        (follow, {"fraction": 0}, "fraction is 0"),
        (lambda f: np.full(len(f), 4), {"prices": MARKET.opens}, "must give positions"),
        ("model.zip", {}, "The policy is a str"),
    ],
)
def test_a_wrong_argument_is_named(policy, options, message):
    with pytest.raises(UserError, match=message):
        feature_importance(policy, FRAME, **options)
