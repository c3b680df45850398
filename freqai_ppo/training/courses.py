"""What the process with the GPU does: it trains batches of members, and keeps their checkpoints."""

import time
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch

from freqai_ppo.errors import TrainingError
from freqai_ppo.training.batched import Batch
from freqai_ppo.training.exact_ppo import ExactPPO
from freqai_ppo.training.job import Course, Device, Job, Stage
from freqai_ppo.training.member import exact_learners

_MOST_VALUES = 2**30  # of the rows that one batch holds, before anything is tried on the device
_RACE = 3  # updates that are timed


def courses(task: tuple[Sequence[Job], Device, int], _: object) -> list[Course | None]:
    """None for a member that is better left to so many cores."""
    jobs, device, cores = task
    alike: dict[str, list[int]] = defaultdict(list)
    for number, job in enumerate(jobs):
        plan, market = job.plan, job.training.each[0]
        shape = market.observation_size, market.actions, plan.episodes, plan.policy
        alike[repr((shape, plan.ppo | {"ent_coef": None}))].append(number)
    found: dict[int, Course | None] = {}
    for numbers in alike.values():
        own = _fitting([jobs[number] for number in numbers], device, cores)
        found.update(zip(numbers, own, strict=True))
    return [found[number] for number in range(len(jobs))]


def _fitting(jobs: Sequence[Job], device: Device, cores: int) -> Sequence[Course | None]:
    """In halves, until they fit."""
    windows = {id(job.training): job.training for job in jobs}.values()
    values = sum(own.steps * own.each[0].observation_size for own in windows)
    if len(windows) == 1 or values <= _MOST_VALUES:
        try:
            if device.only_if_faster and not _is_faster(jobs, device.name, cores):
                return [None] * len(jobs)
            return _trained(jobs, device.name)
        except RuntimeError as error:
            full = isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)
            if not (full and len(jobs) > 1):
                if device.only_if_faster:
                    return [None] * len(jobs)
                raise _failure(error, full) from None
    half = len(jobs) // 2
    return [*_fitting(jobs[:half], device, cores), *_fitting(jobs[half:], device, cores)]


def _trained(jobs: Sequence[Job], device: str) -> list[Course]:
    started, plans = time.time(), [job.plan for job in jobs]
    batch = Batch(exact_learners(jobs), [plan.updates for plan in plans], device)
    stages: list[list[Stage]] = [[] for _ in jobs]
    for done in range(1, 1 + max(plan.updates for plan in plans)):
        batch.update(done - 1)
        if due := [n for n, plan in enumerate(plans) if plan.evaluates_after(done)]:
            states, steps = batch.state[:, due].cpu().numpy(), batch.steps[due].tolist()
            for at, n in enumerate(due):
                stages[n].append(Stage(done, states[:, at].copy(), int(steps[at])))
    return [Course(own, started) for own in stages]


def _is_faster(jobs: Sequence[Job], device: str, cores: int) -> bool:
    """A race over a few updates, of the whole batch against one member on one core."""
    members = exact_learners(jobs)
    batch, seconds = Batch(members, [1 + _RACE] * len(jobs), device), []
    for number in range(1 + _RACE):  # the first one loads code
        began = time.perf_counter()
        batch.update(number)
        batch.steps.cpu()  # which waits for the device
        between = time.perf_counter()
        _gradients(members[0])
        seconds.append((between - began, time.perf_counter() - between))
    there, here = np.min(seconds[1:], axis=0)
    updates = [job.plan.updates for job in jobs]
    return there * max(updates) < here * max(sum(updates) / cores, *updates)


def _gradients(member: ExactPPO) -> None:
    member._rollout = member.expected(member.stretches.draw(member.n_envs))
    for rows in member._batches():
        member._gradients(rows)


def _failure(error: RuntimeError, full: bool) -> TrainingError:
    cause = "is full: not even one member fits" if full else "cannot be used"
    fix = "End what else runs on it, use fewer features or candles" if full else "Mend its driver"
    return TrainingError(
        f"The GPU {cause} ({str(error).splitlines()[0]}). {fix}, or set "
        'model_training_parameters.device to "cpu".'
    )
