"""An agent in a zip file, as JSON and arrays: reading one runs no code from it.

`best_model.zip` holds these entries beside SB3's own, so that one atomic write stores the stock
model together with its scaling.
"""

import io
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.policy import MlpPolicy, SizedMlpPolicy
from freqai_ppo.config.keys import WHITELIST
from freqai_ppo.config.limits import MOST_EXPORT_BYTES
from freqai_ppo.data.scaling import Scaling
from freqai_ppo.errors import DAMAGE, DamagedError, UserError
from freqai_ppo.storage.checks import Archive, flaws
from freqai_ppo.storage.formats import read_json, read_record, write_json, write_record
from freqai_ppo.text import listed, size

_FOLDER, _INDEX = "agent", "export.json"


def load_agent(path: str | Path, pair: str | None = None) -> Agent:
    """Read the agent in a `best_model.zip`, or in an export. Of several there, name the `pair`."""
    with _opened(path) as archive:
        exported = _INDEX in archive.names
        agents = _exported(archive) if exported else {WHITELIST: _read(archive, _FOLDER)}
    if WHITELIST in agents or (pair is None and len(agents) == 1):
        return next(iter(agents.values()))
    if pair is None or pair not in agents:
        raise UserError(
            f"{path} has agents for {listed(list(agents))}. Name one: load_agent(path, pair)."
        )
    return agents[pair]


def with_agent(stock_model: bytes, agent: Agent) -> bytes:
    content = io.BytesIO(stock_model)
    with zipfile.ZipFile(content, "a") as archive:
        _write(archive, _FOLDER, agent)
    return content.getvalue()


def export(agents: Sequence[Agent]) -> bytes:
    """A file with one agent for each pair, or a shared one, and nothing of SB3's."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        pairs = [agent.record.pair for agent in agents]
        archive.writestr(_INDEX, write_json("export", {"pairs": pairs}))
        for number, agent in enumerate(agents):
            _write(archive, f"{_FOLDER}{number}", agent)
        if (unpacked := sum(entry.file_size for entry in archive.infolist())) > MOST_EXPORT_BYTES:
            raise UserError(
                f"These agents hold {size(unpacked)}, and an export may hold "
                f"{size(MOST_EXPORT_BYTES)}. Export fewer at once, with --pairs."
            )
    return content.getvalue()


def load_export(path: str | Path) -> dict[str, Agent]:
    with _opened(path) as archive:
        return _exported(archive)


@contextmanager
def _opened(path: str | Path) -> Iterator[Archive]:
    with Path(path).open("rb") as stream:
        try:
            with zipfile.ZipFile(stream) as file:
                yield Archive(file)
        # zipfile has the last two for a wrong offset, a password, and a method that it lacks.
        except (*DAMAGE, OSError, RuntimeError) as error:
            raise DamagedError(f"{path} is damaged, or holds no agent: {error}.") from error


def _exported(archive: Archive) -> dict[str, Agent]:
    pairs = read_json("export", archive.read(_INDEX))["pairs"]
    agents = {pair: _read(archive, f"{_FOLDER}{n}") for n, pair in enumerate(pairs)}
    if not agents or [agent.record.pair for agent in agents.values()] != pairs:
        raise ValueError("its agents are not those of its list of pairs")
    return agents


def _write(archive: zipfile.ZipFile, folder: str, agent: Agent) -> None:
    policy, scaling = agent.policy, agent.scaling
    arrays: dict[str, Any] = {"mean": scaling.mean, "gain": scaling.gain}
    if scaling.components is not None:
        arrays["components"] = scaling.components
    shapes = [[w.shape for w in each.weights] for each in (policy, *agent.others)]
    if agent.before_refit or any(shape != shapes[0] for shape in shapes):
        arrays |= _stacked("", [policy]) | _stacked("member_", agent.members)
        arrays |= _stacked("judged_", [agent.before_refit] if agent.before_refit else [])
    else:
        arrays |= _stacked("", [policy, *agent.others])
    packed = io.BytesIO()
    np.savez(packed, last_row=agent.last_row, **arrays)
    network = {"levels": policy.levels}
    if isinstance(policy, SizedMlpPolicy):
        network |= {"shorts": policy.shorts, "squashed": policy.squashed}
    header = {"features": agent.features, "conv_width": agent.conv_width, "layers": len(shapes[0])}
    if scaling.precision != "float32":
        header["precision"] = scaling.precision
    if agent.market_closes:
        header["market_closes"] = True
    archive.writestr(f"{folder}/agent.json", write_json("agent", header | {"network": network}))
    archive.writestr(f"{folder}/record.json", write_record(agent.record))
    archive.writestr(f"{folder}/arrays.npz", packed.getvalue())


def _stacked(prefix: str, policies: Sequence[MlpPolicy]) -> dict[str, NDArray]:
    """Each array holds one layer of all these policies."""
    return {
        f"{prefix}{kind}{layer}": np.stack(arrays)
        for kind in ("weights", "biases")
        for layer, arrays in enumerate(zip(*(getattr(p, kind) for p in policies), strict=True))
    }


def _policies(arrays: Any, prefix: str, network: dict[str, Any]) -> tuple[MlpPolicy, ...]:
    layers = range(sum(name.startswith(f"{prefix}weights") for name in arrays))
    weights, biases = (
        zip(*(arrays[f"{prefix}{kind}{layer}"] for layer in layers), strict=True)
        for kind in ("weights", "biases")
    )
    return tuple(
        SizedMlpPolicy(*each, network["levels"], network["shorts"], network["squashed"])
        if network["levels"]
        else MlpPolicy(*each)
        for each in zip(weights, biases, strict=True)
    )


def _read(archive: Archive, folder: str) -> Agent:
    header = read_json("agent", archive.read(f"{folder}/agent.json"))
    arrays = archive.arrays(f"{folder}/arrays.npz")
    first, members, judged = (
        _policies(arrays, prefix, header["network"]) for prefix in ("", "member_", "judged_")
    )
    by_key = {member.key: member for member in members}
    precision = "float64" if header.get("precision") == "float64" else "float32"
    agent = Agent(
        features=tuple(header["features"]),
        conv_width=header["conv_width"],
        scaling=Scaling(arrays["mean"], arrays["gain"], arrays.get("components"), precision),
        policy=first[0],
        record=read_record(archive.read(f"{folder}/record.json")),
        members=members or first,
        last_row=arrays["last_row"],
        before_refit=by_key.get(judged[0].key, judged[0]) if judged else None,
        market_closes=bool(header.get("market_closes")),
    )
    if flaw := next(flaws(agent), None):
        raise ValueError(flaw)
    return agent
