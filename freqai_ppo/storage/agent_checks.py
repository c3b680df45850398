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
from freqai_ppo.agent.trees import SPLITS
from freqai_ppo.config.keys import AGENTS, LIGHTGBM, MOST_LEVELS
from freqai_ppo.config.limits import MOST_ENTRY_BYTES, MOST_EXPORT_BYTES
from freqai_ppo.storage.formats import READING_ARRAYS
from freqai_ppo.text import size

EXPORT_INDEX = "export.json"  # the entry that only an export has
# zipfile stops at an entry's stated size only for these.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


class Archive:
    """A zip file that counts what it unpacks, the zip files within it included."""

    def __init__(self, file: zipfile.ZipFile) -> None:
        self.names = file.namelist()
        self._file = file
        self._unpacked = 0  # bytes
        # A `best_model.zip` also holds SB3's entries, which are never read and so do not count.
        if EXPORT_INDEX in self.names:
            _check_size("it", _unpacked_size(file), MOST_EXPORT_BYTES)

    def read(self, name: str) -> bytes:
        """Return an entry's content, unless it is too large."""
        self._count(self._file.getinfo(name))
        return _content(self._file, name)

    def arrays(self, name: str) -> dict[str, NDArray]:
        """Return the arrays of an `.npz` entry by name, unless they are too large."""
        content = self.read(name)
        self._unpacked -= len(content)  # its arrays are counted instead
        with READING_ARRAYS, zipfile.ZipFile(io.BytesIO(content)) as inner:
            _check_size(name, _unpacked_size(inner), MOST_ENTRY_BYTES)
            for entry in inner.infolist():
                self._count(entry)
            return {entry.removesuffix(".npy"): _array(inner, entry) for entry in inner.namelist()}

    def _count(self, entry: zipfile.ZipInfo) -> None:
        """Add an entry to what has been unpacked, or refuse it."""
        if entry.compress_type not in _METHODS:
            raise ValueError(f"{entry.filename} is packed by another method than deflate")
        _check_size(entry.filename, entry.file_size, MOST_ENTRY_BYTES)
        self._unpacked += entry.file_size
        _check_size("it", self._unpacked, MOST_EXPORT_BYTES)


def _unpacked_size(file: zipfile.ZipFile) -> int:
    """Return the bytes that a zip file says its entries hold."""
    return sum(entry.file_size for entry in file.infolist())


def _check_size(what: str, unpacked: int, most: float) -> None:
    """Refuse something that unpacks to more than `most` bytes."""
    if unpacked > most:
        raise ValueError(f"{what} unpacks to {size(unpacked)}, and the limit is {size(most)}")


def _content(file: zipfile.ZipFile, name: str) -> bytes:
    """Return an entry's content, unpacking no more than its stated size."""
    with file.open(name) as entry:  # with no size, it would first unpack up to a gigabyte
        return entry.read(file.getinfo(name).file_size + 1)


def _array(file: zipfile.ZipFile, name: str) -> NDArray:
    """Load an `.npy` entry, if it is as long as its header says.

    NumPy sets aside whatever memory the header asks for.
    """
    content = _content(file, name)
    stream = io.BytesIO(content)
    if npy.read_magic(stream) == (1, 0):
        shape, _, kind = npy.read_array_header_1_0(stream)
    else:
        shape, _, kind = npy.read_array_header_2_0(stream)
    if not kind.hasobject and math.prod(shape) * kind.itemsize > len(content):
        raise ValueError(f"{name} is shorter than its shape {shape}")
    return np.load(io.BytesIO(content), allow_pickle=False)


def flaws(agent: Agent) -> Iterator[str]:
    """Yield the reasons why an agent could not trade. Only the first is sure to make sense."""
    scaling = agent.scaling
    columns = len(agent.features)
    width = agent.conv_width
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
    if agent.record.voters:
        yield from _vote_flaws(agent)


def _vote_flaws(agent: Agent) -> Iterator[str]:
    """Yield what is wrong with an agent's voters."""
    voters = agent.record.voters
    rules = [voter for voter in voters if voter.feature]
    expected = [AGENTS, *(voter.name for voter in rules), *([LIGHTGBM] if agent.trees else [])]
    if [voter.name for voter in voters] != list(dict.fromkeys(expected)) or agent.policy.levels:
        yield "its voters are not those that it holds"
    if any(voter.feature not in agent.features for voter in rules):
        yield "a voter of its is none of its features"
    weights = [voter.weight for voter in voters]
    if not (min(weights) >= 0 and math.isclose(sum(weights), 1)):
        yield "its voters' weights are no shares"
    for trees in filter(None, (agent.trees, agent.trees_before_refit)):
        count = len(trees.columns)
        for name, array in vars(trees).items():
            width = 2**SPLITS if name == "leaves" else SPLITS
            yield from _array_flaws(f"its trees' {name}", array, (count, width))
        # The compiled loop checks no index.
        is_a_feature = np.isin(trees.columns, np.arange(len(agent.features)))
        if trees.columns.dtype != np.int64 or not is_a_feature.all():
            yield "its trees read columns that it lacks"


def _policy_flaws(policy: MlpPolicy, inputs: int) -> Iterator[str]:
    """Yield what is wrong with a network that is to take this many features."""
    if type(policy.levels) is not int or not 0 <= policy.levels <= MOST_LEVELS:
        yield f"it has {policy.levels!r} steps of size"
    outputs = len(policy.biases[-1])
    if outputs not in ((1,) if policy.levels else (2, 3)):
        yield f"its network has {outputs} outputs"
    inputs += policy.state_inputs
    for number, (weights, bias) in enumerate(zip(policy.weights, policy.biases, strict=True), 1):
        units = weights.shape[-1]
        yield from _array_flaws(f"layer {number}", weights, (inputs, units))
        yield from _array_flaws(f"layer {number}'s bias", bias, (units,))
        inputs = units


def _array_flaws(name: str, array: Any, shape: tuple[int, ...]) -> Iterator[str]:
    """Yield what keeps an array from being finite numbers of this shape."""
    if array.shape != shape:
        yield f"{name} has the shape {array.shape}, and needs {shape}"
    if array.dtype.kind not in "fiu" or not np.isfinite(array).all():
        yield f"{name} holds values that are no finite numbers"
