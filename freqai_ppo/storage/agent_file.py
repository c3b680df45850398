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
    """A file with one agent for each pair, and nothing of SB3's."""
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
    shapes = [weights.shape for weights in policy.weights]
    alike = [other for other in agent.others if [w.shape for w in other.weights] == shapes]
    arrays: dict[str, Any] = {"mean": scaling.mean, "gain": scaling.gain}
    if scaling.components is not None:
        arrays["components"] = scaling.components
    # Each array holds one layer of every member, the trading policy's first.
    for layer in range(len(shapes)):
        arrays[f"weights{layer}"] = np.stack([each.weights[layer] for each in (policy, *alike)])
        arrays[f"biases{layer}"] = np.stack([each.biases[layer] for each in (policy, *alike)])
    packed = io.BytesIO()
    np.savez(packed, last_row=agent.last_row, **arrays)
    network = {"levels": policy.levels}
    if isinstance(policy, SizedMlpPolicy):
        network |= {"shorts": policy.shorts, "squashed": policy.squashed}
    header = {"features": agent.features, "conv_width": agent.conv_width, "layers": len(shapes)}
    archive.writestr(f"{folder}/agent.json", write_json("agent", header | {"network": network}))
    archive.writestr(f"{folder}/record.json", write_record(agent.record))
    archive.writestr(f"{folder}/arrays.npz", packed.getvalue())


def _read(archive: zipfile.ZipFile, folder: str) -> Agent:
    header = read_json("agent", archive.read(f"{folder}/agent.json"))
    arrays = np.load(io.BytesIO(archive.read(f"{folder}/arrays.npz")), allow_pickle=False)
    weights, biases = (
        zip(*(arrays[f"{kind}{layer}"] for layer in range(header["layers"])), strict=True)
        for kind in ("weights", "biases")
    )
    network = header["network"]
    members = tuple(
        SizedMlpPolicy(*layers, network["levels"], network["shorts"], network["squashed"])
        if network["levels"]
        else MlpPolicy(*layers)
        for layers in zip(weights, biases, strict=True)
    )
    return Agent(
        features=tuple(header["features"]),
        conv_width=header["conv_width"],
        scaling=Scaling(arrays["mean"], arrays["gain"], arrays.get("components")),
        policy=members[0],
        record=read_record(archive.read(f"{folder}/record.json")),
        members=members,
        last_row=arrays["last_row"],
    )
