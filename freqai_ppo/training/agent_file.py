"""An agent in a zip file, as JSON and arrays: reading one runs no code from it.

`best_model.zip` holds these entries beside SB3's own, so that one atomic write stores the stock
model together with its scaling.
"""

import io
import json
import zipfile
import zlib
from pathlib import Path

import numpy as np

from freqai_ppo.report.record import Record, check_version
from freqai_ppo.training.agent import Agent
from freqai_ppo.training.network import Network
from freqai_ppo.training.scaling import Scaling

VERSION = 1
# What reading a cut or foreign file raises.
DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError)
_FOLDER = "agent"


def load_agent(path: str | Path) -> Agent:
    """Read the agent in a `best_model.zip`."""
    with zipfile.ZipFile(path) as archive:
        return read_agent(archive, _FOLDER)


def with_agent(stock_model: bytes, agent: Agent) -> bytes:
    content = io.BytesIO(stock_model)
    with zipfile.ZipFile(content, "a") as archive:
        write_agent(archive, _FOLDER, agent)
    return content.getvalue()


def write_agent(archive: zipfile.ZipFile, folder: str, agent: Agent) -> None:
    layers = len(agent.network.weights)
    arrays = {name: array for name, array in vars(agent.scaling).items() if array is not None}
    arrays |= {f"weights{i}": agent.network.weights[i] for i in range(layers)}
    arrays |= {f"biases{i}": agent.network.biases[i] for i in range(layers)}
    packed = io.BytesIO()
    np.savez(packed, **arrays)
    header = {
        "version": VERSION,
        "features": agent.features,
        "conv_width": agent.conv_width,
        "layers": layers,
    }
    archive.writestr(f"{folder}/agent.json", json.dumps(header, indent=1))
    archive.writestr(f"{folder}/record.json", agent.record.to_json())
    archive.writestr(f"{folder}/arrays.npz", packed.getvalue())


def read_agent(archive: zipfile.ZipFile, folder: str) -> Agent:
    header = json.loads(archive.read(f"{folder}/agent.json"))
    check_version("agent", header["version"], VERSION)
    arrays = np.load(io.BytesIO(archive.read(f"{folder}/arrays.npz")), allow_pickle=False)
    layers = range(header["layers"])
    return Agent(
        features=tuple(header["features"]),
        conv_width=header["conv_width"],
        scaling=Scaling(arrays["mean"], arrays["gain"], arrays.get("components")),
        network=Network(
            weights=tuple(arrays[f"weights{i}"] for i in layers),
            biases=tuple(arrays[f"biases{i}"] for i in layers),
        ),
        record=Record.from_json(archive.read(f"{folder}/record.json")),
    )
