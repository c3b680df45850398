"""An export from anywhere, a journal that was cut, and an identifier that leads elsewhere."""

import io
import json
import tracemalloc
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from freqai_ppo import load_agent
from freqai_ppo.errors import DamagedError, UserError
from freqai_ppo.storage import agent_checks, agent_file
from freqai_ppo.storage.agent_file import export
from freqai_ppo.storage.folders import Folders
from freqai_ppo.storage.repair import keep_whole_lines

V1 = Path(__file__).parents[1] / "formats" / "v1"
ARRAYS = "agent0/arrays.npz"
HEADER = "agent0/agent.json"


def entries():
    with zipfile.ZipFile(V1 / "export.zip") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def packed(content):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, value in content.items():
            with archive.open(name, "w") as entry:
                for part in [value] if isinstance(value, bytes) else value:
                    entry.write(part)
    return file.getvalue()


def loaded(folder, changed):
    path = folder / "agent.zip"
    path.write_bytes(packed(entries() | changed))
    return load_agent(path)


def with_array(name, change):
    arrays = dict(np.load(io.BytesIO(entries()[ARRAYS])))
    content = io.BytesIO()
    np.savez(content, **arrays | {name: change(arrays[name])})
    return {ARRAYS: content.getvalue()}


def test_load_agent_opens_every_kind_of_export(tmp_path):
    one = load_agent(V1 / "export.zip")
    shared = load_agent(V1 / "shared_export.zip", "ANY/X")
    assert one.policy.key == load_agent(next(V1.glob("backtest/*/*/*.zip"))).policy.key
    assert shared.record.pair == "whitelist"
    sized = load_agent(V1 / "sized_export.zip")
    other = replace(sized, record=replace(sized.record, pair="B/X"))
    path = tmp_path / "two.zip"
    path.write_bytes(export([one, other]))
    assert load_agent(path, "B/X").policy.key == sized.policy.key
    for pair in (None, "C/X"):
        with pytest.raises(UserError, match=r"has agents for BTC/USDT:USDT, B/X\. Name one"):
            load_agent(path, pair)


@pytest.mark.parametrize(
    ("name", "change", "flaw"),
    [
        ("weights0", lambda a: a[:, 1:], r"layer 1 has the shape \(5, 32\), and needs \(6, 32\)"),
        ("weights1", lambda a: a * np.nan, "layer 2 holds values that are no finite numbers"),
        ("biases1", lambda a: a[:, :1], "layer 2's bias has the shape"),
        ("biases2", lambda a: a[:, :1], "its network has 1 outputs"),
        ("weights2", lambda a: a.astype(str), "layer 3 holds values"),
        ("gain", lambda a: a + np.inf, "the scaling's gain holds values"),
        ("mean", lambda a: a[:1], r"the scaling's mean has the shape \(1,\)"),
        ("last_row", lambda a: a[:1], "the last row has the shape"),
    ],
)
def test_an_export_with_a_wrong_array_is_refused_as_it_loads(tmp_path, name, change, flaw):
    with pytest.raises(DamagedError, match=flaw):
        loaded(tmp_path, with_array(name, change))


@pytest.mark.parametrize(
    ("entry", "change", "flaw"),
    [
        (HEADER, {"conv_width": 2}, "layer 1 has the shape"),
        (HEADER, {"conv_width": "1"}, "its conv_width is '1'"),
        (HEADER, {"features": ["%-a"]}, "the scaling's mean has the shape"),
        ("export.json", {"pairs": ["ETH/USDT:USDT"]}, "not those of its list of pairs"),
        ("export.json", {"pairs": []}, "not those of its list of pairs"),
    ],
)
def test_an_export_whose_parts_disagree_is_refused(tmp_path, entry, change, flaw):
    with pytest.raises(DamagedError, match=flaw):
        loaded(tmp_path, {entry: json.dumps(json.loads(entries()[entry]) | change).encode()})


def huge_header():
    header = {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6)}
    content = io.BytesIO()
    np.lib.format.write_array_header_1_0(content, header)
    return content.getvalue()


@pytest.mark.parametrize(
    ("changed", "flaw"),
    [
        (lambda zeros: {HEADER: zeros}, "agent.json unpacks to 30 MB, and the limit is 25 MB"),
        (lambda zeros: {"a": zeros, "b": zeros}, "it unpacks to 60 MB, and the limit is 50 MB"),
        (lambda zeros: {ARRAYS: packed({"mean.npy": zeros})}, "arrays.npz unpacks to 30 MB"),
        (lambda _: {ARRAYS: packed({"mean.npy": huge_header()})}, "shorter than its shape"),
    ],
)
def test_an_export_that_unpacks_to_too_much_is_refused_before_it_is_unpacked(
    tmp_path, monkeypatch, changed, flaw
):
    monkeypatch.setattr(agent_checks, "MOST_ENTRY_BYTES", 25e6)  # a tenth, which packs quickly
    monkeypatch.setattr(agent_checks, "MOST_EXPORT_BYTES", 50e6)
    path = tmp_path / "a.zip"
    path.write_bytes(packed(entries() | changed([bytes(10**6)] * 30)))
    tracemalloc.start()
    try:
        with pytest.raises(DamagedError, match=flaw):
            load_agent(path)
        assert tracemalloc.get_traced_memory()[1] < 2e6
    finally:
        tracemalloc.stop()


def test_an_agent_that_could_not_be_read_again_is_not_stored(monkeypatch):
    agent = load_agent(V1 / "export.zip")
    monkeypatch.setattr(agent_file, "MOST_ENTRY_BYTES", 1000)
    with pytest.raises(UserError, match="Lower net_arch, agents or conv_width"):
        agent_file.with_agent(b"", agent)


def test_no_cut_or_flipped_byte_gives_another_agent_or_another_error(tmp_path):
    content = (V1 / "export.zip").read_bytes()
    rng = np.random.default_rng(0)
    true = load_agent(V1 / "export.zip").policy.key
    refused = 0
    for at in [*rng.integers(len(content), size=60), *range(len(content) - 260, len(content), 3)]:
        flipped = content[:at] + bytes([content[at] ^ 0x55]) + content[at + 1 :]
        for damaged in (content[:at], flipped):
            path = tmp_path / "a.zip"
            path.write_bytes(damaged)
            try:
                assert load_agent(path).policy.key == true
            except DamagedError:
                refused += 1
    assert refused > 200


@pytest.mark.parametrize("tail", [b'{"c": 3', b'{"c": 3}', b'\0\0\0\n{"d": 4}\n'])
def test_a_journal_goes_on_from_its_whole_lines_and_the_rest_is_kept_aside(tmp_path, tail):
    whole = b'{"a": 1}\n{"b": 2}\n'
    path = tmp_path / "study.log"
    path.write_bytes(whole + tail)
    for _ in range(2):
        keep_whole_lines(path)
    files = {file.name: file.read_bytes() for file in tmp_path.iterdir()}
    assert files == {"study.log": whole, "study.log.damaged": whole + tail}


@pytest.mark.parametrize(
    "identifier", ["../x", "/tmp", "a/../..", "link", "a\0", ".", "a/..", "", " ", None, 7]
)
def test_an_identifier_must_lie_inside_the_models(tmp_path, identifier):
    models = tmp_path / "models"
    models.mkdir()
    (models / "link").symlink_to(tmp_path)
    folders = Folders.of(tmp_path, "runs/a")
    assert folders == Folders(models / "runs/a", tmp_path / "ppo-records/runs/a")
    with pytest.raises(UserError, match=r"leads out of|names no folder"):
        Folders.of(tmp_path, identifier)
