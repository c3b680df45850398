"""Finding what reads another model's columns, in the ways that public strategies write it."""

import re
import runpy
import textwrap

import pytest

from freqai_ppo.freqai.checks.old_labels import OldLabels
from freqai_ppo.freqai.checks.signals import stale_reads

SOURCE = """
import functools
import numpy as np
from freqtrade.strategy import IStrategy

LABEL, LABELS = "&-side", ["&-a", "&-b"]

def helper(row):
    return row["&-side"]

def logged(function):
    return functools.wraps(function)(lambda *a, **k: function(*a, **k))

class Base(IStrategy):
    column = "&-side_mean"

    def set_freqai_targets(self, dataframe, **kwargs):
        dataframe["peak"] = dataframe["close"].shift(-3) > dataframe["close"]
        dataframe[LABEL] = np.where(dataframe["peak"], "long", "short")
        return dataframe

    def populate_indicators(self, dataframe, metadata):
        dataframe = self.freqai.start(dataframe, metadata, self)
        dataframe = dataframe.fillna({LABEL: 0})
        sure = dataframe["long"] > 0.7
        dataframe.loc[sure, "bold"] = 1
        dataframe["bolder"] = 2 * dataframe["bold"]
        dataframe["rsi"] = dataframe["close"].diff()
        return dataframe

    def populate_entry_trend(self, dataframe, metadata):
        dataframe.loc[dataframe["bold"] == 1, "enter_long"] = 1
        return dataframe

    def custom_exit(self, row, **kwargs):
        return row["&-inherited"]

    @staticmethod
    def deep(row):
        return helper(row)

class Own(Base):
    @logged
    def custom_exit(self, row, side, name, **kwargs):
        '''It once read "&-side".'''
# a comment in the first column, on row["&-side"]
BODY
"""


def strategy_of(folder, body):
    path = folder / "own.py"
    path.write_text(SOURCE.replace("BODY", textwrap.indent(body, " " * 8)))
    config = {"freqai": {"extra_returns_per_train": {"cutoff": 0}}}
    return runpy.run_path(str(path))["Own"](config)


@pytest.mark.parametrize(
    ("body", "names"),
    [
        ('row.get("&-side", 0)', ["&-side"]),
        ("row[LABEL]", ["&-side"]),
        ("row[self.column]", ["&-side_mean"]),
        ('row[LABEL + "_std"]', ["&-side_std"]),
        ('row[f"&-{name}_mean"]', ["&-{}_mean"]),
        ("[row[each] for each in LABELS]", ["&-a", "&-b"]),
        ("row.DI_values > row['cutoff']", ["DI_values", "cutoff"]),
        ('row["short"]', ["short"]),  # a class's probability
        ('row["peak"]', ["peak"]),
        ('row["bolder"]', ["bolder"]),
        ("self.deep(row)", ["&-side"]),
        ("super().custom_exit(row)", ["&-inherited"]),
        ('side == "long" and row["rsi"] > row["close"]', []),
        ('row["do_predict"], row["enter_long"], row["&-confidence"]', []),
        ('row[f"&-action_if_{side}"], "?a=1" + "&b=2", "&"', []),
    ],
)
def test_a_callback_is_named_exactly_if_it_reads_an_old_column(tmp_path, body, names):
    strategy = strategy_of(tmp_path, body)
    assert sorted({use.name for use in OldLabels(strategy).uses("custom_exit")}) == names
    places = re.findall(r"own.py:\d+: ", stale_reads(strategy) or "")
    assert len(places) == (1 if names else 0)


def test_signals_that_read_a_column_made_from_an_old_one_are_named_by_their_line(tmp_path):
    (use,) = OldLabels(strategy_of(tmp_path, "pass")).uses("populate_entry_trend")
    assert use.name == "bold"
    assert str(use.place).endswith('"enter_long"] = 1')


def test_a_name_that_is_built_as_it_runs_gets_every_label_and_its_statistics(tmp_path):
    old = OldLabels(strategy_of(tmp_path, 'row[f"&-{name}_mean"]'))
    assert old.read_by("custom_exit") == ["&-side", "&-side_mean", "&-side_std"]
    assert old.read_by("populate_indicators") == ["&-side", "long"]
