"""The commands' help, and what `demo` and `offline` hand to freqtrade."""

from importlib import import_module

import pytest

from freqai_ppo.cli import loopback, main, parser
from freqai_ppo.freqai.tools.command_line import parsed, read_config
from freqai_ppo.freqai.tools.unconnected import kept_as_binance

(SUBPARSERS,) = parser()._subparsers._group_actions


@pytest.mark.parametrize("name", SUBPARSERS.choices)
def test_each_command_exists_and_explains_itself_and_all_its_options(name):
    command = SUBPARSERS.choices[name]
    assert callable(getattr(import_module(f"freqai_ppo.cli.{command.get_default('group')}"), name))
    assert command.description.endswith(".")
    assert [option.dest for option in command._actions if not option.help] == []
    assert name in command.format_help()


def test_an_unknown_argument_is_refused_where_freqtrade_would_not_get_it(capsys):
    with pytest.raises(SystemExit):
        main(["runs", "--timerange", "20240101-"])
    assert "unrecognized arguments: --timerange" in capsys.readouterr().err


def test_the_demo_backtests_the_five_pairs_that_its_help_promises(tmp_path, monkeypatch):
    started = []

    def run_module(module, words, without):
        started.append((words[0], parsed(words[1:], words[0]), without))
        return 0

    monkeypatch.setattr(loopback, "run_module", run_module)
    monkeypatch.setenv("FREQTRADE__STAKE_AMOUNT", "5")
    assert main(["demo", "--folder", str(tmp_path)]) == 0

    ((command, flags, without),) = started
    assert (command, without) == ("backtesting", ["FREQTRADE__STAKE_AMOUNT"])
    assert flags["datadir"] == str(tmp_path / "generated")
    assert len(read_config(flags["config"])["exchange"]["pair_whitelist"]) == 5
    assert len(list(tmp_path.glob("generated/futures/*-4h-futures.feather"))) == 5
    assert "five pairs" in SUBPARSERS.choices["demo"].description


@pytest.mark.parametrize(
    ("name", "mode", "fee"),
    [
        ("binanceusdm", "futures", 0.0005),
        ("okx", "futures", 0.0005),
        ("okx", "spot", 0.0015),
        ("kucoin", "futures", 0.0006),
        ("kraken", "spot", 0.0026),
    ],
)
def test_offline_finds_the_takers_fee_in_each_layout_of_ccxts_table(name, mode, fee):
    assert kept_as_binance({"exchange": {"name": name}, "trading_mode": mode})["fee"] == fee
