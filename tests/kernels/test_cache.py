"""Compiled kernels on disk are used only if they are whole, and of today's constants."""

import ast
import errno
import importlib
import inspect
import os
import pkgutil
import re
import subprocess
import sys

import numba
import pytest
from numba.core import caching

from freqai_ppo import kernels
from freqai_ppo.compiling import COMPILED_IN, kernel

# It stands for another processor, or another release, that shares the cache's folder.
SCRIPT = """
import sys
from freqai_ppo.kernels import lanes
from freqai_ppo.market import ledger

lanes.WIDTH, ledger.RUIN = int(sys.argv[1]), float(sys.argv[2])
from freqai_ppo.compiling import kernel

@kernel
def constants():
    return lanes.WIDTH, ledger.RUIN

print(*constants(), len(constants.stats.cache_hits))
"""


def doubled(number):
    return 2 * number


@pytest.fixture
def new_kernel(tmp_path, monkeypatch):
    """Each call gives the kernel as a new process would have it."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return lambda: kernel(type(doubled)(doubled.__code__, globals()))


def test_another_vector_width_or_another_constant_of_the_market_compiles_anew(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)

    def run(*constants):
        command = [sys.executable, tmp_path / "script.py", *constants]
        env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        return subprocess.check_output(command, env=env, text=True).strip()

    assert run("32", "0.001") == "32 0.001 0"
    assert run("16", "0.001") == "16 0.001 0"
    assert run("32", "0.5") == "32 0.5 0"
    assert run("32", "0.001") == "32 0.001 1"


def test_every_constant_that_kernels_read_from_other_folders_is_in_the_caches_key():
    foreign = set()
    for listed in pkgutil.iter_modules(kernels.__path__, "freqai_ppo.kernels."):
        module = importlib.import_module(listed.name)
        imports = ast.walk(ast.parse(inspect.getsource(module)))
        imported = {
            alias.name
            for node in imports
            if isinstance(node, ast.ImportFrom)
            and re.match(r"freqai_ppo\.(?!kernels)", node.module)
            for alias in node.names
        }
        for compiled in filter(numba.extending.is_jitted, vars(module).values()):
            foreign |= imported.intersection(compiled.py_func.__code__.co_names)
    assert foreign | {"WIDTH"} == set(COMPILED_IN)


@pytest.mark.parametrize("files", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: content[:200] + bytes(len(content[200:1000])) + content[1000:],
    ],
    ids=["empty", "cut", "zeroed"],
)
def test_a_damaged_file_is_compiled_and_written_again(new_kernel, tmp_path, files, damage):
    new_kernel()(1)
    (path,) = tmp_path.rglob(files)
    path.write_bytes(damage(path.read_bytes()))
    renewed = new_kernel()
    assert renewed(21) == 42
    assert not renewed.stats.cache_hits
    later = new_kernel()
    assert later(21) == 42
    assert later.stats.cache_hits


def test_a_full_disk_costs_only_the_cache(new_kernel, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(caching.IndexDataCacheFile, "_open_for_write", full)
    assert new_kernel()(21) == 42
    assert not list(tmp_path.rglob("*.nb?"))
