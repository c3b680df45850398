"""An agent in a zip file, as JSON and arrays: reading one runs no code from it.

`best_model.zip` holds these entries beside SB3's own, so that one atomic write stores the stock
model together with its scaling.
"""

import io
import json
import zipfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.mlp import MlpPolicy
from freqai_ppo.agent.record import Record, check_version
from freqai_ppo.agent.sized_mlp import SizedMlpPolicy
from freqai_ppo.data.scaling import Scaling

VERSION = 1
EXPORT_VERSION = 1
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
        header = {"version": EXPORT_VERSION, "pairs": [agent.record.pair for agent in agents]}
        archive.writestr("export.json", json.dumps(header, indent=1))
        for number, agent in enumerate(agents):
            _write(archive, f"{_FOLDER}{number}", agent)
    return content.getvalue()


def load_export(path: str | Path) -> dict[str, Agent]:
    with zipfile.ZipFile(path) as archive:
        header = json.loads(archive.read("export.json"))
        check_version("export", header["version"], EXPORT_VERSION)
        return {pair: _read(archive, f"{_FOLDER}{n}") for n, pair in enumerate(header["pairs"])}


def _write(archive: zipfile.ZipFile, folder: str, agent: Agent) -> None:
    networks = (agent.policy, *agent.rivals)
    arrays = {name: array for name, array in vars(agent.scaling).items() if array is not None}
    for layer in range(len(agent.policy.weights)):
        arrays[f"weights{layer}"] = np.stack([policy.weights[layer] for policy in networks])
        arrays[f"biases{layer}"] = np.stack([policy.biases[layer] for policy in networks])
    packed = io.BytesIO()
    np.savez(packed, last_row=agent.last_row, **arrays)
    header = {
        "version": VERSION,
        "features": agent.features,
        "conv_width": agent.conv_width,
        "layers": len(agent.policy.weights),
        "network": {k: v for k, v in vars(agent.policy).items() if k not in ("weights", "biases")},
    }
    archive.writestr(f"{folder}/agent.json", json.dumps(header, indent=1))
    archive.writestr(f"{folder}/record.json", agent.record.to_json())
    archive.writestr(f"{folder}/arrays.npz", packed.getvalue())


def _read(archive: zipfile.ZipFile, folder: str) -> Agent:
    header = json.loads(archive.read(f"{folder}/agent.json"))
    check_version("agent", header["version"], VERSION)
    arrays = np.load(io.BytesIO(archive.read(f"{folder}/arrays.npz")), allow_pickle=False)
    # Each array holds one layer of every agent, the winner's first.
    weights, biases = (
        zip(*(arrays[f"{kind}{layer}"] for layer in range(header["layers"])), strict=True)
        for kind in ("weights", "biases")
    )
    kind = SizedMlpPolicy if header["network"]["levels"] else MlpPolicy
    policy, *rivals = map(partial(kind, **header["network"]), weights, biases)
    return Agent(
        features=tuple(header["features"]),
        conv_width=header["conv_width"],
        scaling=Scaling(arrays["mean"], arrays["gain"], arrays.get("components")),
        policy=policy,
        record=Record.from_json(archive.read(f"{folder}/record.json")),
        rivals=tuple(rivals),
        last_row=arrays["last_row"],
    )
