"""The batched torch program, run on the CPU, against the compiled learner."""

import io
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from threadpoolctl import threadpool_limits

from freqai_ppo.config.settings import OwnCode, read_settings
from freqai_ppo.data.window import Panel, Split
from freqai_ppo.errors import TrainingError, UserError
from freqai_ppo.training import courses, gpu
from freqai_ppo.training.batched import Batch
from freqai_ppo.training.job import Device, Job
from freqai_ppo.training.member import exact_learners, train_member
from freqai_ppo.workers.pool import Pool
from harness.arrays import config_of, data_from, fit_with, hour, loop_of
from harness.planted import planted_market
from tests.markets import panel_of, random_market

CPU = Device("cpu")
ODD = {"batch_size": 300, "n_epochs": 2, "n_steps": 7, "normalize_advantage": True}


def jobs_of(ppo=None, net_arch=(32, 32), **shape):
    """Two windows of different lengths, the first with two members."""
    config = config_of(train_cycles=8, eval_cycles=3, ppo=ppo or {}, net_arch=net_arch)
    first, second = (
        Job(*(panel_of(random_market(n, rows, **shape)) for n in (1, 2)), config, seed=rows)
        for rows in (1500, 2000)
    )
    return [first, second, replace(first, member=1, seed=1)]


def trained_in_a_batch(jobs, device=CPU):
    found = courses.courses((jobs, device, 2), None)
    return [train_member(replace(j, course=c), repr) for j, c in zip(jobs, found, strict=True)]


def parameters(member):
    return PPO.load(io.BytesIO(member.best_model), device="cpu").policy.parameters_to_vector()


@pytest.fixture(autouse=True)
def _one_thread():
    with threadpool_limits(1):
        yield


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"ppo": ODD | {"clip_range": 0.02, "clip_range_vf": 0.02}, "net_arch": (9,), "actions": 2},
        {"ppo": {"target_kl": 1e-5}, "net_arch": (40, 5, 17), "width": 2, "holes": 0.02},
    ],
)
def test_a_batch_gives_each_member_the_weights_that_it_learns_alone(options):
    jobs = jobs_of(columns=11, **options)
    for job, ours in zip(jobs, trained_in_a_batch(jobs), strict=True):
        alone = train_member(job, repr)
        assert [steps for steps, _ in ours.curve] == [steps for steps, _ in alone.curve]
        start = exact_learners([job])[0].adam.values
        moved = np.linalg.norm(parameters(alone) - start)
        # Rounding flips a ReLU now and then, and the two runs drift apart from there.
        assert np.linalg.norm(parameters(ours) - parameters(alone)) < 0.05 * moved
        both = np.abs([parameters(ours), parameters(alone)])
        assert np.mean((both.min(axis=0) == 0) & (both.max(axis=0) > 1e-3)) < 0.03  # pruned alike


def test_every_tensor_of_an_update_is_on_the_device():
    """torch's meta device holds no values, but refuses to mix with the CPU as a GPU does."""
    jobs = jobs_of(ODD | {"target_kl": 0.1, "clip_range_vf": 0.1})
    batch = Batch(exact_learners(jobs), [2, 3, 2], "meta")
    batch.update(0)
    assert {own.device.type for own in vars(batch).values() if torch.is_tensor(own)} == {"meta"}


def limited_to(monkeypatch, members):
    sizes = []

    def batch(own, *others):
        if len(own) > members:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")
        sizes.append(len(own))
        return Batch(own, *others)

    monkeypatch.setattr(courses, "Batch", batch)
    return sizes


def test_a_batch_that_does_not_fit_is_halved_and_a_full_gpu_is_named(monkeypatch):
    sizes = limited_to(monkeypatch, 2)
    assert all(member.best for member in trained_in_a_batch(jobs_of()))
    assert sizes == [1, 2]
    limited_to(monkeypatch, 0)
    with pytest.raises(TrainingError, match=r'GPU is full.*allocate 2 GiB.*device to "cpu"'):
        trained_in_a_batch(jobs_of())
    assert courses.courses((jobs_of(), Device("cpu", only_if_faster=True), 2), None) == [None] * 3


@pytest.mark.parametrize(("cores", "wins"), [(1, True), (2, False)])
def test_auto_takes_the_device_only_where_it_beats_the_cores(monkeypatch, cores, wins):
    """On its clock, an update of all three takes 2 s there, and one of one member 1 s here."""
    ticks = iter(np.cumsum([0, 2, 1] * 4))
    clock = type("Clock", (), {"perf_counter": ticks.__next__, "time": float})
    monkeypatch.setattr(courses, "time", clock)
    found = courses.courses((jobs_of(), Device("cpu", only_if_faster=True), cores), None)
    assert [course is not None for course in found] == [wins] * 3


@pytest.mark.slow
def test_a_walk_trains_its_windows_as_one_batch_and_finds_the_same_edge(pool, monkeypatch):
    market, sizes, real = planted_market(0, candles=4000, columns=6), [], gpu.Batcher._courses
    monkeypatch.setattr(gpu, "_LINGER", 1)
    monkeypatch.setattr(gpu.Batcher, "_courses", lambda b, j: sizes.append(len(j)) or real(b, j))
    panel = Panel(data_from(market.features, market.opens))
    folds = [(panel, Split(hour(end - 3000), hour(end))) for end in (3000, 3400, 3800)]
    settings = read_settings({"rl_config": {"agents": 2, "train_cycles": 12, "refit": True}})

    def agents(loop):
        return [agent for agent, _ in loop.walk(folds, fit_with(loop.trainer))]

    with closing((loop := loop_of(Pool(1), settings, device=CPU)).trainer):
        batched = agents(loop)
    assert sizes[:2] == [6, 3]  # the members, and then the refits
    for ours, theirs in zip(batched, agents(loop_of(pool, settings)), strict=True):
        assert ours.record.validation.verdict == theirs.record.validation.verdict == "edge"
        tables = [own.policy.table(own.inputs(panel.pairs[0].features)) for own in (ours, theirs)]
        assert np.mean(tables[0] == tables[1]) > 0.98


def settings_for(device, callbacks=False, **rl_config):
    written = {"model_training_parameters": {"device": device}, "rl_config": rl_config}
    return read_settings(written, OwnCode(callbacks=callbacks))


def test_without_a_gpu_cuda_is_refused_and_auto_is_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(UserError, match=r'device is "cuda", but torch .* Set it to "cpu"'):
        gpu.device_of(settings_for("cuda"))
    assert gpu.device_of(settings_for("auto")) is None
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    found = [gpu.device_of(settings_for(name)) for name in ("cpu", "cuda", "auto")]
    assert found == [None, Device("cuda"), Device("cuda", only_if_faster=True)]
    assert settings_for("cuda").training == settings_for("cpu").training


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"sizing": {}}, "sizing has continuous actions"),
        ({"rollouts": "batched"}, 'rollouts is "batched"'),
        ({"callbacks": True}, "the model has callbacks"),
        ({"ray_address": "auto"}, "ray_address"),
    ],
)
def test_what_a_gpu_cannot_train_refuses_cuda_and_keeps_auto_on_the_cpu(options, cause):
    with pytest.raises(UserError, match=cause):
        settings_for("cuda", **options)
    assert settings_for("auto", **options).device == "cpu"
