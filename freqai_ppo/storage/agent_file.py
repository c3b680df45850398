"""An agent in a zip file, as JSON and arrays: reading one runs no code from it.

`best_model.zip` holds these entries beside SB3's own, so that one atomic write stores the stock
model together with its scaling.
"""

import io
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.policy import MlpPolicy, SizedMlpPolicy
from freqai_ppo.data.scaling import Scaling
from freqai_ppo.storage.formats import read_json, read_record, write_json, write_record

_FOLDER = "agent"


def load_agent(path: str | Path) -> Agent:
    """Read the agent in a `best_model.zip`."""
    with zipfile.ZipFile(path) as archive:
        return _read(archive, _FOLDER)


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
        archive.writestr("export.json", write_json("export", {"pairs": pairs}))
        for number, agent in enumerate(agents):
            _write(archive, f"{_FOLDER}{number}", agent)
    return content.getvalue()


def load_export(path: str | Path) -> dict[str, Agent]:
    with zipfile.ZipFile(path) as archive:
        header = read_json("export", archive.read("export.json"))
        return {pair: _read(archive, f"{_FOLDER}{n}") for n, pair in enumerate(header["pairs"])}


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


def _read(archive: zipfile.ZipFile, folder: str) -> Agent:
    header = read_json("agent", archive.read(f"{folder}/agent.json"))
    arrays = np.load(io.BytesIO(archive.read(f"{folder}/arrays.npz")), allow_pickle=False)
    first, members, judged = (
        _policies(arrays, prefix, header["network"]) for prefix in ("", "member_", "judged_")
    )
    by_key = {member.key: member for member in members}
    return Agent(
        features=tuple(header["features"]),
        conv_width=header["conv_width"],
        scaling=Scaling(arrays["mean"], arrays["gain"], arrays.get("components")),
        policy=first[0],
        record=read_record(archive.read(f"{folder}/record.json")),
        members=members or first,
        last_row=arrays["last_row"],
        before_refit=by_key.get(judged[0].key, judged[0]) if judged else None,
    )
