"""An agent's file may come from anywhere, so its size and its arrays are checked as it loads."""

import io
import math
import zipfile
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.policy import MlpPolicy
from freqai_ppo.agent.record import VERDICTS
from freqai_ppo.config.keys import MOST_LEVELS
from freqai_ppo.config.limits import MOST_AGENT_BYTES, MOST_EXPORT_BYTES
from freqai_ppo.text import size

# zipfile stops at an entry's stated size only for these.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_MOST_ENTRY_BYTES = 1.25 * MOST_AGENT_BYTES  # the estimate leaves out the biases and the scaling


class Archive:
    """A zip file that counts what it unpacks, the zip files within it included."""

    def __init__(self, file: zipfile.ZipFile) -> None:
        self._file, self.names, self._unpacked = file, file.namelist(), 0
        if "export.json" in self.names:  # SB3's own entries, in the other kind, are never read
            _refuse(sum(entry.file_size for entry in file.infolist()), MOST_EXPORT_BYTES, "it")

    def read(self, name: str) -> bytes:
        self._count(self._file.getinfo(name))
        return _content(self._file, name)

    def arrays(self, name: str) -> dict[str, NDArray]:
        content = self.read(name)
        self._unpacked -= len(content)
        with zipfile.ZipFile(io.BytesIO(content)) as inner:
            _refuse(sum(entry.file_size for entry in inner.infolist()), _MOST_ENTRY_BYTES, name)
            for entry in inner.infolist():
                self._count(entry)
            return {n.removesuffix(".npy"): _array(_content(inner, n), n) for n in inner.namelist()}

    def _count(self, entry: zipfile.ZipInfo) -> None:
        if entry.compress_type not in _METHODS:
            raise ValueError(f"{entry.filename} is packed by another method than deflate")
        _refuse(entry.file_size, _MOST_ENTRY_BYTES, entry.filename)
        self._unpacked += entry.file_size
        _refuse(self._unpacked, MOST_EXPORT_BYTES, "it")


def _refuse(unpacked: int, most: float, what: str) -> None:
    if unpacked > most:
        raise ValueError(f"{what} unpacks to {size(unpacked)}, and the limit is {size(most)}")


def _content(file: zipfile.ZipFile, name: str) -> bytes:
    with file.open(name) as entry:  # with no size, it would first unpack up to a gigabyte
        return entry.read(file.getinfo(name).file_size + 1)


def _array(content: bytes, name: str) -> NDArray:
    """NumPy sets aside whatever memory the header asks for."""
    stream = io.BytesIO(content)
    header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else None
    shape, _, kind = (header or npy.read_array_header_2_0)(stream)
    if not kind.hasobject and math.prod(shape) * kind.itemsize > len(content):
        raise ValueError(f"{name} is shorter than its shape {shape}")
    return np.load(io.BytesIO(content), allow_pickle=False)


def flaws(agent: Agent) -> Iterator[str]:
    """Why it could not be traded. Only the first is sure to make sense."""
    scaling, columns, width = agent.scaling, len(agent.features), agent.conv_width
    if not all(isinstance(name, str) for name in agent.features):
        yield "its features are no list of names"
    if type(width) is not int or width < 1:
        yield f"its conv_width is {width!r}"
    if agent.record.validation.verdict not in VERDICTS:
        yield f"its verdict is {agent.record.validation.verdict!r}"
    yield from _array_flaws("the scaling's mean", scaling.mean, (columns,))
    yield from _array_flaws("the scaling's gain", scaling.gain, (columns,))
    inputs = columns
    if scaling.components is not None:
        inputs = scaling.components.shape[-1]
        yield from _array_flaws("the PCA's matrix", scaling.components, (columns, inputs))
    rows = (len(agent.record.pairs) or 1, columns)
    yield from _array_flaws("the last row", np.nan_to_num(np.atleast_2d(agent.last_row)), rows)
    for policy in (agent.policy, agent.judged, *agent.members):
        yield from _policy_flaws(policy, width * inputs)


def _policy_flaws(policy: MlpPolicy, inputs: int) -> Iterator[str]:
    if type(policy.levels) is not int or not 0 <= policy.levels <= MOST_LEVELS:
        yield f"it has {policy.levels!r} steps of size"
    if (outputs := len(policy.biases[-1])) not in ((1,) if policy.levels else (2, 3)):
        yield f"its network has {outputs} outputs"
    inputs += policy.state_inputs
    for number, (weights, bias) in enumerate(zip(policy.weights, policy.biases, strict=True), 1):
        units = weights.shape[-1]
        yield from _array_flaws(f"layer {number}", weights, (inputs, units))
        yield from _array_flaws(f"layer {number}'s bias", bias, (units,))
        inputs = units


def _array_flaws(name: str, array: Any, shape: tuple[int, ...]) -> Iterator[str]:
    if array.shape != shape:
        yield f"{name} has the shape {array.shape}, and needs {shape}"
    if array.dtype.kind not in "fiu" or not np.isfinite(array).all():
        yield f"{name} holds values that are no finite numbers"
