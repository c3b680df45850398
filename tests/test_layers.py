"""Which part may import which, so that workers and notebooks start without FreqAI."""

import ast
import subprocess
import sys
from pathlib import Path

import freqai_ppo

PACKAGE = Path(freqai_ppo.__file__).parent


def importers(prefix, ignoring="\0"):
    parts = set()
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom):
                names = [f"{node.module}.{alias.name}" for alias in node.names]
            if any(f"{n}.".startswith(prefix) and not n.startswith(ignoring) for n in names):
                parts.add(path.relative_to(PACKAGE).parts[0])
    return parts


def test_only_the_freqai_part_imports_freqtrade():
    assert importers("freqtrade.") == {"freqai"}


def test_only_the_command_and_the_lazy_exports_import_the_freqai_part():
    assert importers("freqai_ppo.freqai.") <= {"freqai", "cli", "__init__.py"}


def test_the_market_imports_nothing_else_of_ours():
    assert "market" not in importers("freqai_ppo.", ignoring="freqai_ppo.market.")


def test_only_training_imports_torch_and_sb3():
    assert importers("torch.") | importers("stable_baselines3.") == {"training"}


def test_reading_an_agent_loads_neither_freqtrade_nor_torch():
    script = (
        "import sys; from freqai_ppo import load_agent;"
        "print({'freqtrade', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
