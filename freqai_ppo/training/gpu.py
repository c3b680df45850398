"""Gathering the members of many windows into batches for a GPU.

A process of its own trains each batch. The pool's workers then show each member's checkpoints to
the `EvalCallback`, just as if they had trained it.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch

from freqai_ppo.config.settings import Settings
from freqai_ppo.errors import TrainingError, UserError
from freqai_ppo.training.job import COURSES, TRAIN_MEMBER, Course, Device, Job, Status
from freqai_ppo.workers.pool import Pool

MOST_MEMBERS = 256  # of a batch
_LINGER = 0.25  # seconds without a new member, after which a batch begins
_LEAST_STEPS = 5_000_000  # for each core. Fewer are done before CUDA would have started.


def device_of(settings: Settings) -> Device | None:
    if settings.device == "cpu":
        return None
    if torch.cuda.is_available():
        return Device("cuda", only_if_faster=settings.device == "auto")
    if settings.device == "auto":
        return None
    cause = "finds no GPU" if torch.version.cuda else f"({torch.__version__}) is built without CUDA"
    raise UserError(
        f'model_training_parameters.device is "cuda", but torch {cause}. Set it to "cpu" or '
        '"auto", which reuse the same agents, or install a driver and a torch for your GPU.'
    )


class _Waiting(NamedTuple):
    job: Job
    report: Callable[[Status], None]
    future: Future


class Batcher:
    def __init__(self, device: Device, pool: Pool) -> None:
        self._device, self._pool, self._process = device, pool, Pool(1)
        self._waiting: list[_Waiting] = []
        self._changed, self._closed = threading.Condition(), False
        threading.Thread(target=self._serve, name="freqai-ppo-gpu", daemon=True).start()

    def submit_all(self, jobs: Sequence[Job], note: Callable[[int, Status], None]) -> list[Future]:
        new = [_Waiting(job, partial(note, n), Future()) for n, job in enumerate(jobs)]
        with self._changed:
            if self._closed:
                raise TrainingError("Training was stopped.")
            self._waiting += new
            self._changed.notify()
        return [own.future for own in new]

    def close(self) -> None:
        with self._changed:
            self._closed = True
            for own in self._waiting:
                own.future.cancel()
            self._changed.notify()
        self._process.close()

    def _serve(self) -> None:
        while not self._closed:
            self._train(self._next())

    def _next(self) -> list[_Waiting]:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closed)
            while len(self._waiting) < MOST_MEMBERS and self._changed.wait(_LINGER):
                pass
            batch, self._waiting = self._waiting[:MOST_MEMBERS], self._waiting[MOST_MEMBERS:]
        return [own for own in batch if not own.future.cancelled()]

    def _train(self, batch: list[_Waiting]) -> None:
        try:
            for own, course in zip(batch, self._courses([own.job for own in batch]), strict=True):
                done = self._pool.submit(TRAIN_MEMBER, replace(own.job, course=course), own.report)
                done.add_done_callback(partial(_pass_on, own.future))
                own.future.add_done_callback(partial(_cancel, done))
        except Exception as error:
            for own in batch:
                with suppress(InvalidStateError):
                    own.future.cancel() if self._closed else own.future.set_exception(error)

    def _courses(self, jobs: list[Job]) -> Sequence[Course | None]:
        cores = self._pool.cores
        few = sum(job.plan.steps for job in jobs) < _LEAST_STEPS * cores
        if not jobs or (few and self._device.only_if_faster):
            return [None] * len(jobs)
        return self._process.submit(COURSES, (jobs, self._device, cores)).result()


def _cancel(future: Future, _: Future) -> None:
    future.cancel()


def _pass_on(future: Future, done: Future) -> None:
    with suppress(InvalidStateError):  # nobody waits for it any more
        if done.cancelled():
            future.cancel()
        elif error := done.exception():
            future.set_exception(error)
        else:
            future.set_result(done.result())
