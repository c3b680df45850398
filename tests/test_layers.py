"""Which part may import which. docs/architecture.md shows the same order."""

import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from tests.docs import DOCS

ROOT = Path(__file__).parents[1]
ORDER = [  # each imports only from those before it
    *("errors", "text", "files", "hashing", "threads", "compiling"),
    *("config", "market", "data", "screening", "agent", "evaluation", "kernels", "importance"),
    *("storage", "workers", "training", "report", "walkforward", "live", "tuning", "controls"),
    *("replay", "freqai", "notebook", "cli", "__main__", "__init__"),
]


def modules(folder):
    """By module, all that it imports, also inside functions and for type checking alone."""
    paths = {
        ".".join(p.relative_to(ROOT).with_suffix("").parts): p
        for p in ROOT.glob(f"{folder}/**/*.py")
    }
    found = {}
    for module, path in paths.items():
        found[module] = names = set()
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{module} has a relative import"
                inner = (f"{node.module}.{alias.name}" for alias in node.names)
                names.update(name if name in paths else node.module for name in inner)
    return found


PACKAGE = modules("freqai_ppo")


def part(module):
    return [*module.split("."), "__init__"][1]


def importers(*libraries):
    return {part(m) for m, names in PACKAGE.items() for n in names if n.split(".")[0] in libraries}


def test_each_part_imports_only_from_those_below_it():
    assert {part(module) for module in PACKAGE} == set(ORDER)
    upward = [
        (module, name)
        for module, names in PACKAGE.items()
        for name in names
        if name.startswith("freqai_ppo.") and ORDER.index(part(name)) > ORDER.index(part(module))
    ]
    assert upward == []


def test_every_import_of_ours_exists_and_none_runs_in_a_circle():
    graph = {
        m: {n for n in names if n.startswith("freqai_ppo.")} - {m} for m, names in PACKAGE.items()
    }
    ordered = set(TopologicalSorter(graph).static_order())  # it raises on a circle
    assert ordered - set(PACKAGE) == {"freqai_ppo.cli"}


def test_the_architecture_page_lists_the_folders_in_that_order():
    listed = re.findall(r"^\| `(\w+)/` \|", (DOCS / "architecture.md").read_text("utf-8"), re.M)
    assert listed == [name for name in ORDER if (ROOT / "freqai_ppo" / name).is_dir()]


def test_every_file_and_method_that_the_architecture_page_names_exists():
    text = (DOCS / "architecture.md").read_text("utf-8")
    named = re.findall(r"`([\w/]+/\w+\.py)`(?: `([\w.]+)`)?", text)
    assert len(named) > 50
    for file, name in named:
        is_outside = file.startswith(("tests/", "harness/", "docs/"))
        source = (ROOT / file if is_outside else ROOT / "freqai_ppo" / file).read_text("utf-8")
        for part in filter(None, name.split(".")):
            assert re.search(rf"(def|class) {part}\b", source), f"{file} has no {name}"


def test_only_the_freqai_part_imports_freqtrade():
    assert importers("freqtrade") == {"freqai"}


def test_only_the_compiler_settings_the_ledger_and_the_lanes_import_numba():
    assert importers("numba") == {"compiling", "kernels", "market"}
    kernels = [
        module
        for module, names in PACKAGE.items()
        if part(module) == "kernels" and any(name.startswith("numba") for name in names)
    ]
    assert kernels == ["freqai_ppo.kernels.lanes"]


def test_only_training_imports_torch_and_only_the_model_shares_sb3_with_it():
    assert importers("torch") == {"training"}
    assert importers("stable_baselines3") == {"training", "freqai"}


@pytest.mark.parametrize("folder", ["benchmarks", "harness", "freqai_ppo"])
def test_nothing_else_imports_from_the_tests(folder):
    imported = {name.split(".")[0] for names in modules(folder).values() for name in names}
    assert "freqai_ppo" in imported
    assert "tests" not in imported


def test_reading_an_agent_loads_neither_freqtrade_nor_torch():
    script = (
        "import sys; from freqai_ppo import load_agent;"
        "print({'freqtrade', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
