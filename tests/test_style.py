"""The rules of style that ruff has no check for."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
VAGUE_NAMES = {"own", "found"}


def defined_name(node):
    if isinstance(node, ast.arg):
        return node.arg
    if isinstance(node, ast.FunctionDef):
        return node.name
    if isinstance(getattr(node, "ctx", None), ast.Store):
        return getattr(node, "id", None) or getattr(node, "attr", "")
    return ""


def is_call_of_bool(node):
    return isinstance(node, ast.Call) and getattr(node.func, "id", "") == "bool"


def fault_of(node):
    if defined_name(node).strip("_") in VAGUE_NAMES:
        return "name it for what it holds"
    if isinstance(node, ast.NamedExpr):
        return "assign on a line of its own"
    if isinstance(node, ast.Assign) and isinstance(node.value, ast.Tuple):
        return "assign one thing a line" if isinstance(node.targets[0], ast.Tuple) else None
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
        return "write an if" if any(map(is_call_of_bool, (node.left, node.right))) else None
    return None


def faults_in(source):
    nodes = ast.walk(ast.parse(source))
    return [(node.lineno, fault_of(node)) for node in nodes if fault_of(node)]


@pytest.mark.parametrize(
    "source",
    ["own = 1", "def f(found): pass", "self._own = 1", "(a := 1)", "a, b = 1, 2", "'s' * bool(n)"],
)
def test_each_fault_is_noticed(source):
    assert len(faults_in(source)) == 1


def test_the_package_has_none_of_them():
    faults = {
        str(path.relative_to(ROOT)): faults_in(path.read_text("utf-8"))
        for path in ROOT.glob("freqai_ppo/**/*.py")
    }
    assert "freqai_ppo/freqai/model.py" in faults
    assert {name: lines for name, lines in faults.items() if lines} == {}
