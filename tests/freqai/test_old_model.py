"""Finding what reads another model's columns, in the ways that public strategies write it."""

import re
import runpy
import textwrap

import pytest

from freqai_ppo.errors import UserError
from freqai_ppo.freqai.checks.signals import stale_reads
from freqai_ppo.freqai.tools.old_model import OldModel
from freqai_ppo.freqai.tools.subclass import subclass_of
from harness.stock import stock_config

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
    timeframe = "1h"
    use_exit_signal = True
    exit_profit_only = ignore_roi_if_entry_signal = False
    column = "&-side_mean"
    latest = {}

    def add_span(self, dataframe):
        if "span" not in dataframe:
            dataframe["span"] = dataframe["high"] - dataframe["low"]
        return dataframe

    def add_sureness(self, dataframe, label="&-gain"):
        dataframe["sureness"] = dataframe[label].abs()

    def set_freqai_targets(self, dataframe, **kwargs):
        dataframe["peak"] = dataframe["close"].shift(-3) > dataframe["close"]
        dataframe[LABEL] = np.where(dataframe["peak"], "long", "short")
        dataframe["&-gain"] = dataframe["close"].diff(-3) / self.add_span(dataframe)["span"]
        dataframe["%-lost"] = dataframe["volume"]
        return dataframe

    def populate_indicators(self, dataframe, metadata):
        dataframe = self.freqai.start(dataframe, metadata, self)
        dataframe = dataframe.fillna({LABEL: 0})
        sure = dataframe["long"] > 0.7
        dataframe.loc[sure, "bold"] = 1
        dataframe["bolder"] = 2 * dataframe["bold"]
        dataframe["rsi"] = dataframe["close"].diff()
        self.add_sureness(self.add_span(dataframe))
        self.latest[metadata["pair"]] = dataframe["&-gain"].iloc[-1]
        return dataframe

    def populate_entry_trend(self, dataframe, metadata):
        dataframe["wide"] = 2 * dataframe["span"]
        is_calm = dataframe["r" + "si".lower()] < 1
        dataframe.loc[is_calm & (dataframe["bold"] == 1), "enter_long"] = 1
        return dataframe

    def custom_stoploss(self, row, **kwargs):
        return row["&-inherited"]

    @staticmethod
    def deep(row):
        return helper(row)

class Own(Base):
    @logged
    def custom_stoploss(self, pair, trade, current_profit, **kwargs):
        '''It once read "&-side".'''
        frame = self.dp.get_analyzed_dataframe(pair, "1h")[0]
        row, side, name = frame.iloc[-1].squeeze(), trade.trade_direction, "gain"
# a comment in the first column, on row["&-side"]
BODY
"""


def strategy_of(folder, body):
    path = folder / "own.py"
    path.write_text(SOURCE.replace("BODY", textwrap.indent(body, " " * 8)))
    extra = {"freqai": {"extra_returns_per_train": {"cutoff": 0}}}
    config = stock_config(extra, {"user_data_dir": folder, "runmode": "backtest"})
    return runpy.run_path(str(path))["Own"](config)


@pytest.mark.parametrize(
    ("body", "names"),
    [
        ('row.get("&-side", 0)', ["&-side"]),
        ("row[LABEL]", ["&-side"]),
        ("row[self.column]", ["&-side_mean"]),
        ('row[LABEL + "_std"]', ["&-side", "&-side_std"]),
        ('row[f"&-{name}_mean"]', ["&-gain_mean"]),
        ('row["sureness"]', ["sureness"]),  # its label reaches a helper as an argument
        ('row["span"]', []),  # the targets use the same helper
        ("current_profit > 9 and row[self.column]", ["&-side_mean"]),  # no run gets there
        ('frame.at[frame.index[-1], "bold"]', ["bold"]),
        ("return self.latest[pair]", ["values"]),
        ("[row[each] for each in LABELS]", ["&-a", "&-b"]),
        ("row.DI_values > row['cutoff']", ["DI_values", "cutoff"]),
        ('row["short"]', ["short"]),  # a class's probability
        ('row["peak"]', ["peak"]),
        ('row["bolder"]', ["bolder"]),
        ("self.deep(row)", ["&-side"]),
        ("super().custom_stoploss(row)", ["&-inherited"]),
        ('side == "long" and row["rsi"] > row["close"]', []),
        ('row["do_predict"], row["enter_long"], row["&-confidence"]', []),
        ('row[f"&-action_if_{side}"], "?a=1" + "&b=2", "&"', []),
    ],
)
def test_a_callback_is_named_exactly_if_it_reads_an_old_column(tmp_path, body, names):
    strategy = strategy_of(tmp_path, body)
    uses = OldModel(strategy).uses("custom_stoploss")
    assert sorted({use.name for use in uses}) == names
    assert len({use.place for use in uses}) == (1 if names else 0)


@pytest.mark.parametrize(("body", "lines"), [("self.deep(row)", 1), ('row["&-confidence"]', 0)])
def test_a_backtest_warns_of_a_callback_that_names_an_old_label(tmp_path, body, lines):
    warning = stale_reads(strategy_of(tmp_path, body)) or ""
    assert len(re.findall(r"own.py:\d+: ", warning)) == lines


def test_signals_that_read_a_column_made_from_an_old_one_are_named_by_their_line(tmp_path):
    (use,) = OldModel(strategy_of(tmp_path, "pass")).uses("populate_entry_trend")
    assert use.name == "bold"
    assert str(use.place).endswith('"enter_long"] = 1')


def test_only_what_is_read_becomes_zero_and_what_is_lost_is_named(tmp_path):
    subclass = subclass_of(strategy_of(tmp_path, 'row["wide"]'))
    assert subclass.zeroed == ["&-gain", "long"]
    assert (subclass.chained, subclass.disabled) == (["populate_entry_trend"], [])
    conditions, features = subclass.lost
    assert re.fullmatch(
        r"Your entry conditions on rsi, .*\n.*\n  own.py:\d+: is_calm = .*", conditions
    )
    assert features.startswith("%-lost: made among the targets")


def test_a_label_is_found_even_if_the_targets_fail(tmp_path):
    class Failing(type(strategy_of(tmp_path, 'row["sureness"]'))):
        def set_freqai_targets(self, dataframe, **kwargs):
            return self.freqai_info["label_period_candles"]

        def populate_indicators(self, dataframe, metadata):
            dataframe = self.freqai.start(dataframe, metadata, self)
            self.add_sureness(dataframe)
            return dataframe

        def populate_entry_trend(self, dataframe, metadata):
            return dataframe

    strategy = Failing(strategy_of(tmp_path, 'row["sureness"]').config)
    assert [use.name for use in OldModel(strategy).uses("custom_stoploss")] == ["sureness"]


def test_a_strategy_that_cannot_be_run_is_refused_with_its_line(tmp_path):
    strategy = strategy_of(tmp_path, "pass")
    strategy.latest = None
    with pytest.raises(UserError, match=r"(?s)fails on generated candles.*own.py:\d+: self.latest"):
        OldModel(strategy)
