"""Compiled kernels on disk are used only if they are whole, and of today's source."""

import ast
import errno
import importlib.util
import shutil
from pathlib import Path

import numba
import pytest
from numba.core import caching

from freqai_ppo import compiling
from freqai_ppo.compiling import COMPILED_FOLDERS, kernel

PACKAGE = Path(compiling.__file__).parent


def doubled(number):
    return 2 * number


@pytest.fixture
def new_kernel(tmp_path, monkeypatch):
    """Each call gives the kernel as a new process would have it."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return lambda kernel=kernel: kernel(type(doubled)(doubled.__code__, globals()))


@pytest.mark.parametrize("edited", ["market/table.py", "kernels/network.py"])
def test_an_edit_to_a_file_that_kernels_import_from_compiles_anew(new_kernel, tmp_path, edited):
    copy = tmp_path / "package"
    for folder in COMPILED_FOLDERS:
        shutil.copytree(PACKAGE / folder, copy / folder, ignore=shutil.ignore_patterns("__py*"))
    shutil.copy(compiling.__file__, copy)

    def is_loaded_from_disk():
        spec = importlib.util.spec_from_file_location("copied", copy / "compiling.py")
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        compiled = new_kernel(module.kernel)
        assert compiled(21) == 42
        return bool(compiled.stats.cache_hits)

    assert [is_loaded_from_disk(), is_loaded_from_disk()] == [False, True]
    with (copy / edited).open("a") as file:
        file.write("FLAT = 1\n")
    assert not is_loaded_from_disk()


def test_kernels_and_all_of_ours_that_they_read_lie_in_the_folders_of_the_caches_key():
    folders = set()
    for path in PACKAGE.rglob("*.py"):
        source = path.read_text("utf-8")
        if "freqai_ppo.compiling" not in source:
            continue
        folders.add(path.parent.name)
        body = ast.parse(source).body
        origins = {
            alias.name: node.module.split(".")[1]
            for node in body
            if isinstance(node, ast.ImportFrom) and node.module.startswith("freqai_ppo.")
            for alias in node.names
        }
        for function in body:
            decorators = set(map(ast.unparse, getattr(function, "decorator_list", [])))
            if decorators & {"kernel", "exact_kernel", "inner"}:
                nodes = [node for statement in function.body for node in ast.walk(statement)]
                names = {node.id for node in nodes if isinstance(node, ast.Name)}
                folders |= {origins[name] for name in names if name in origins}
    assert folders == set(COMPILED_FOLDERS)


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
