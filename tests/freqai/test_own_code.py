"""What a fingerprint holds of a user's code: every edit, and nothing of the machine."""

import ast

import numpy as np
import pytest

from freqai_ppo import PPOModel
from freqai_ppo.freqai.custom_code import reward_of, source_of, syntax_of

CODE = """
class Mine:
    def fit(self, d):  # a comment
        print(f"{d['a']:>{9}} é")
"""


def test_a_files_syntax_is_this_text_on_every_python(tmp_path):
    (tmp_path / "mine.py").write_text(CODE, "utf-8")
    module = {}
    exec(compile(CODE, tmp_path / "mine.py", "exec"), module)
    lookup = "Subscript(ctx=Load(), slice=Constant(value='a'), value=Name(ctx=Load(), id='d'))"
    width = "f(3e{FormattedValue(conversion=-1, value=Constant(value=9))})"
    text = f"f({{FormattedValue(conversion=-1, format_spec={width}, value={lookup})}}20c3a9)"
    assert source_of(module["Mine"]) == (
        "Module(body=[ClassDef(body=[FunctionDef("
        "args=arguments(args=[arg(arg='self'), arg(arg='d')]), "
        f"body=[Expr(value=Call(args=[{text}], func=Name(ctx=Load(), id='print')))], "
        "name='fit')], name='Mine')])"
    )


def test_a_later_pythons_empty_fields_and_pieces_of_f_strings_do_not_count():
    later = ast.parse(CODE)
    for node in ast.walk(later):
        node._fields = ("new_list", *node._fields, "new_option")
        node.new_list = []
        node.new_option = None
    text = next(node for node in ast.walk(later) if isinstance(node, ast.JoinedStr))
    text.values[1:] = map(ast.Constant, (" ", "é", ""))
    assert syntax_of(later) == syntax_of(ast.parse(CODE))


def test_code_that_differs_in_a_detail_has_another_syntax():
    lines = ["x = 0", "x = 0.0", "x = False", "x = None", "x = ''", "x = b''", "x = []", "x = ()"]
    lines += ["x[1:]", "x[:1]", "f'{x}'", "f'{x!r}'", "f'{x} '", "f' {x}'", "f'{{x}}'", "f'{x:2}'"]
    lines += ["{**x, 1: y}", "{1: x, **y}", "def f(*, a=1, b): 0", "def f(*, a, b=1): 0"]
    assert len({syntax_of(ast.parse(line)) for line in lines}) == len(lines)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_a_rewards_last_digits_do_not_count_and_a_small_edit_to_what_it_imports_does(scale):
    def source(change):
        def reward(step):
            return scale * change(step)

        return reward_of(type("Own", (PPOModel,), {"reward": staticmethod(reward)})).source

    plain = source(lambda step: step.log_return)
    assert source(lambda step: step.log_return * (1 + 1e-15) - 1e-17) == plain
    assert source(lambda step: step.log_return - 1e-7 * np.abs(step.position)) != plain
