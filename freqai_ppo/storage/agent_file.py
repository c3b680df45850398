"""An agent in a zip file, as JSON and arrays: reading one runs no code from it.

`best_model.zip` holds these entries beside SB3's own, so that one atomic write stores the stock
model together with its scaling. An export holds them for each of its agents.
"""

import io
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.policy import MlpPolicy, SizedMlpPolicy
from freqai_ppo.agent.trees import Trees
from freqai_ppo.config.keys import WHITELIST
from freqai_ppo.config.limits import MOST_ENTRY_BYTES, MOST_EXPORT_BYTES
from freqai_ppo.data.scaling import Scaling
from freqai_ppo.errors import DAMAGE, DamagedError, UserError
from freqai_ppo.storage.agent_checks import EXPORT_INDEX, Archive, flaws
from freqai_ppo.storage.formats import VERSIONS, read_json, read_record, write_json, write_record
from freqai_ppo.text import listed, size

_FOLDER = "agent"  # in an export, the agent's number follows
# What the names of a group of policies' arrays begin with
_TRADING = ""
_MEMBERS = "member_"
_BEFORE_REFIT = "judged_"
_TREES = ("trees", "trees_before_refit")  # fields of `Agent`, and likewise


def load_agent(path: str | Path, pair: str | None = None) -> Agent:
    """Read the agent in a `best_model.zip`, or in an export. Of several there, name the `pair`."""
    with _opened(path) as archive:
        if EXPORT_INDEX not in archive.names:
            return _read_agent(archive, _FOLDER)
        agents = _read_export(archive)
    if WHITELIST in agents or (pair is None and len(agents) == 1):
        return next(iter(agents.values()))
    if pair is None or pair not in agents:
        raise UserError(
            f"{path} has agents for {listed(list(agents))}. Name one: load_agent(path, pair)."
        )
    return agents[pair]


def load_export(path: str | Path) -> dict[str, Agent]:
    """Read an export's agents, by pair. A shared one stands under "whitelist"."""
    with _opened(path) as archive:
        return _read_export(archive)


def with_agent(sb3_zip: bytes, agent: Agent) -> bytes:
    """Return the content of a `best_model.zip`: SB3's zip file, with the agent's entries added."""
    content = io.BytesIO(sb3_zip)
    with zipfile.ZipFile(content, "a") as archive:
        _write_agent(archive, _FOLDER, agent)
    return content.getvalue()


def export(agents: Sequence[Agent]) -> bytes:
    """Return the content of an export: an agent for each pair, or a shared one, and no pickle."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        pairs = [agent.record.pair for agent in agents]
        archive.writestr(EXPORT_INDEX, write_json("export", {"pairs": pairs}))
        for number, agent in enumerate(agents):
            _write_agent(archive, f"{_FOLDER}{number}", agent)
        unpacked = sum(entry.file_size for entry in archive.infolist())
    if unpacked > MOST_EXPORT_BYTES:
        raise UserError(
            f"These agents hold {size(unpacked)}, and an export may hold "
            f"{size(MOST_EXPORT_BYTES)}. Export fewer at once, with --pairs."
        )
    return content.getvalue()


@contextmanager
def _opened(path: str | Path) -> Iterator[Archive]:
    """Open a zip file, and turn whatever reading it raises into one error that names it."""
    with Path(path).open("rb") as stream:
        try:
            with zipfile.ZipFile(stream) as file:
                yield Archive(file)
        # zipfile has the last two for a wrong offset, a password, and a method that it lacks.
        except (*DAMAGE, OSError, RuntimeError) as error:
            raise DamagedError(f"{path} is damaged, or holds no agent: {error}.") from error


def _write_agent(archive: zipfile.ZipFile, folder: str, agent: Agent) -> None:
    """Add an agent's header, record and arrays to a folder of the zip file."""
    policy = agent.policy
    network = {"levels": policy.levels}
    if isinstance(policy, SizedMlpPolicy):
        network |= {"shorts": policy.shorts, "squashed": policy.squashed}
    header = {
        "features": agent.features,
        "conv_width": agent.conv_width,
        "layers": len(policy.weights),
        "precision": agent.scaling.precision,
        "market_closes": agent.market_closes,
        "network": network,
    }
    # A release that knows no voters must refuse this agent, and not trade its policy alone.
    version = VERSIONS["agent"] if agent.vote else 1
    archive.writestr(f"{folder}/agent.json", write_json("agent", header, version))
    archive.writestr(f"{folder}/record.json", write_record(agent.record))
    archive.writestr(f"{folder}/arrays.npz", _packed_arrays(agent))


def _packed_arrays(agent: Agent) -> bytes:
    """Return the content of an agent's `arrays.npz`, unless it is too large to be read again."""
    scaling = agent.scaling
    arrays: dict[str, Any] = {
        "last_row": agent.last_row,
        "mean": scaling.mean,
        "gain": scaling.gain,
    }
    if scaling.components is not None:
        arrays["components"] = scaling.components
    arrays |= _stacked(_TRADING, [agent.policy])
    arrays |= _stacked(_MEMBERS, agent.members)
    if agent.before_refit:
        arrays |= _stacked(_BEFORE_REFIT, [agent.before_refit])
    for name in _TREES:
        trees = getattr(agent, name)
        if trees:
            arrays |= {f"{name}.{part}": array for part, array in vars(trees).items()}
    packed = io.BytesIO()
    np.savez(packed, **arrays)
    content = packed.getvalue()
    if len(content) > MOST_ENTRY_BYTES:
        raise UserError(
            f"With these settings, a stored agent holds {size(len(content))}. The limit is "
            f"{size(MOST_ENTRY_BYTES)}. Lower net_arch, agents or conv_width."
        )
    return content


def _stacked(prefix: str, policies: Sequence[MlpPolicy]) -> dict[str, NDArray]:
    """Return the named arrays of policies of one shape. Each holds one layer of all of them."""
    arrays = {}
    for layer in range(len(policies[0].weights) if policies else 0):
        arrays[f"{prefix}weights{layer}"] = np.stack([each.weights[layer] for each in policies])
        arrays[f"{prefix}biases{layer}"] = np.stack([each.biases[layer] for each in policies])
    return arrays


def _read_export(archive: Archive) -> dict[str, Agent]:
    """Read every agent that an export's index lists."""
    pairs = read_json("export", archive.read(EXPORT_INDEX))["pairs"]
    agents = {pair: _read_agent(archive, f"{_FOLDER}{number}") for number, pair in enumerate(pairs)}
    if not agents or [agent.record.pair for agent in agents.values()] != pairs:
        raise ValueError("its agents are not those of its list of pairs")
    return agents


def _read_agent(archive: Archive, folder: str) -> Agent:
    """Read the agent in a folder of the zip file, and check that it can trade."""
    header = read_json("agent", archive.read(f"{folder}/agent.json"))
    arrays = archive.arrays(f"{folder}/arrays.npz")
    network = header["network"]
    trading = _unstacked(_TRADING, arrays, network)
    # A file without members' arrays has them behind the trading policy, which is one of them.
    members = _unstacked(_MEMBERS, arrays, network) or trading
    before_refit = _unstacked(_BEFORE_REFIT, arrays, network)
    # `Agent.others` tells the chosen member by its identity.
    members_by_key = {member.key: member for member in reversed(members)}

    def as_member(policy: MlpPolicy) -> MlpPolicy:
        return members_by_key.get(policy.key, policy)

    precision = "float64" if header.get("precision") == "float64" else "float32"
    agent = Agent(
        features=tuple(header["features"]),
        conv_width=header["conv_width"],
        scaling=Scaling(arrays["mean"], arrays["gain"], arrays.get("components"), precision),
        policy=as_member(trading[0]),
        record=read_record(archive.read(f"{folder}/record.json")),
        members=members,
        last_row=arrays["last_row"],
        before_refit=as_member(before_refit[0]) if before_refit else None,
        market_closes=bool(header.get("market_closes")),
        **{name: _trees(name, arrays) for name in _TREES},
    )
    flaw = next(flaws(agent), None)
    if flaw:
        raise ValueError(flaw)
    return agent


def _trees(name: str, arrays: Mapping[str, NDArray]) -> Trees | None:
    """Return the trees that are stored under this name, if there are any."""
    if f"{name}.columns" not in arrays:
        return None
    return Trees(*(arrays[f"{name}.{part.name}"] for part in fields(Trees)))


def _unstacked(
    prefix: str, arrays: Mapping[str, NDArray], network: Mapping[str, Any]
) -> tuple[MlpPolicy, ...]:
    """Return the policies whose layers `_stacked` stored under this prefix."""
    layers = range(sum(name.startswith(f"{prefix}weights") for name in arrays))
    all_weights = zip(*(arrays[f"{prefix}weights{layer}"] for layer in layers), strict=True)
    all_biases = zip(*(arrays[f"{prefix}biases{layer}"] for layer in layers), strict=True)
    policies: list[MlpPolicy] = []
    for weights, biases in zip(all_weights, all_biases, strict=True):
        if network["levels"]:
            sizing = (network["levels"], network["shorts"], network["squashed"])
            policies.append(SizedMlpPolicy(weights, biases, *sizing))
        else:
            policies.append(MlpPolicy(weights, biases))
    return tuple(policies)
