"""Every command of docs/tutorial.md, on two generated pairs with brief trainings and few dates."""

import json
import re
import shlex

import pandas as pd
import pytest

from freqai_ppo.config.fields import merged
from freqai_ppo.files import write_config
from freqai_ppo.replay.feed import CandleFeed
from freqai_ppo.replay.server import ReplayExchange
from harness.bots import hour_of, run_bot
from harness.user_dir import BTC, ETH, generate
from tests.docs import DOCS

TUTORIAL = (DOCS / "tutorial.md").read_text("utf-8").replace("-20250101", "-20230501")
TUTORIAL = TUTORIAL.replace("20241201-20230501", "20230425-20230501")
# A file to save, or else a block of commands
STEP = re.compile(r"(?s)<!-- (\S+) -->\n```\w+\n(.*?)```|```sh\n(.*?)```")
SMALL = {
    "exchange": {"pair_whitelist": [BTC, ETH]},
    "freqai": {
        "activate_tensorboard": False,
        "rl_config": {"agents": 1, "train_cycles": 8, "cpu_count": 1},
    },
}


def serve_candles(folder):
    """Write the exchange's candles, with funding rates that vary and predict nothing."""
    start = pd.Timestamp("2022-03-01", tz="UTC")
    generate(folder, timeframe="4h", candles=2620, start=start)
    for path in folder.glob("futures/*funding_rate.feather"):
        rates = pd.read_feather(path)
        rates.assign(open=1e-5 * (rates.index % 37)).to_feather(path)
    return folder


def run_command(user, program, command, arguments):
    """Run one of the tutorial's commands, and return its log."""
    if command == "trade":  # with a clock that jumps from candle to candle
        assert arguments[::2] == ["-c", "--dry-run"]
        hours = [hour_of("2023-05-01") + 4 * candle for candle in range(8)]
        return run_bot(user, hours, config_file=arguments[1])
    if command == "placebo":
        arguments = [*arguments, "--runs=1"]
    user.launch(program.replace("-", "_"), command, *arguments)
    return user.wait()


@pytest.fixture(scope="module")
def logs(tmp_path_factory, new_user):
    """Follow the tutorial from top to bottom, and return the logs of each command's runs."""
    user = new_user(tmp_path_factory.mktemp("tutorial"))
    user.datadir = serve_candles(user.folder / "served")
    config = user.user_data / "config.json"
    logs = {}
    with ReplayExchange(CandleFeed(user.datadir)) as exchange:
        for path, content, lines in STEP.findall(TUTORIAL):
            if path:
                (user.folder / path).write_text(content)
            for line in lines.splitlines():
                program, command, *arguments = shlex.split(line)
                logs.setdefault(command, []).append(run_command(user, program, command, arguments))
                if command == "init":
                    example = json.loads(config.read_text())
                    write_config(config, merged(example, exchange.config, SMALL))
    return logs


def test_no_command_logs_an_error(logs):
    for command, runs in logs.items():
        assert not re.search(" - ERROR - |Traceback", "".join(runs)), command


def test_the_screen_finds_the_planted_edge_and_calls_the_added_funding_noise(logs):
    funded = logs["screen"][-1]
    assert "FOUND: " in funded
    assert re.search(r"\n  funding .* noise\n", funded)


def test_the_funding_feature_does_not_see_the_future(logs):
    assert "No feature is seen to know the future" in logs["placebo"][0]


def test_both_backtests_are_listed_and_compared(logs):
    listed = r"ppo-CrossPPO@1 .* CrossPPO .* the vote\nppo-CrossPPO@2 .* Funded .* ETH\n"
    assert re.search(listed, logs["runs"][0])
    for difference in ("strategy: CrossPPO -> Funded", "indicators added: funding, rank", '"ETH/'):
        assert difference in logs["compare"][0]


def test_the_bot_continues_the_backtest_and_says_why_it_trades(logs):
    log = logs["trade"][0]
    assert "continues the backtest's" in log
    # As of a feature that has other values in the bot than it had in training
    assert "freqai_ppo - INFO - " in log
    assert "freqai_ppo - WARNING - " not in log
    assert re.search(
        r"entered (long|short) at [\d.]+\. Why:\n  the agents voted .*\n    .+ is .+% of the push",
        log,
    )


def test_the_rehearsal_makes_the_backtests_trades(logs):
    assert "SAME ENTRIES" in logs["replay"][0]
    assert "continued your backtest's record" in logs["replay"][0]
    assert "The feature" not in logs["replay"][0]


def test_status_reads_what_the_stopped_bot_left(logs):
    for part in ("It was STOPPED", "The gate is open", "of the push", "within it", "orders filled"):
        assert part in logs["status"][0]
