"""Every command of docs/tutorial.md, on two generated pairs with brief trainings and few dates."""

import json
import re
import shlex

import pandas as pd

from freqai_ppo.cli.example import write_config
from freqai_ppo.config.fields import merged
from freqai_ppo.replay.feed import CandleFeed
from freqai_ppo.replay.server import ReplayExchange
from harness.bots import hour_of, run_bot
from harness.user_dir import BTC, ETH, generate
from tests.docs import DOCS

TEXT = (DOCS / "tutorial.md").read_text("utf-8").replace("-20250101", "-20230501")
SMALL = {
    "exchange": {"pair_whitelist": [BTC, ETH]},
    "freqai": {
        "activate_tensorboard": False,
        "rl_config": {"agents": 1, "train_cycles": 8},
    },
}


def test_the_tutorial_leads_from_a_download_to_a_bot_that_trades(user):
    start = pd.Timestamp("2022-03-01", tz="UTC")
    user.datadir = generate(user.folder / "served", timeframe="4h", candles=2620, start=start)
    for path in user.datadir.glob("futures/*funding_rate.feather"):
        rates = pd.read_feather(path)
        rates.assign(open=1e-5 * (rates.index % 37)).to_feather(path)
    said, config = {}, user.user_data / "config.json"
    with ReplayExchange(CandleFeed(user.datadir)) as exchange:
        for path, content, commands in re.findall(
            r"(?s)<!-- (\S+) -->\n```\w+\n(.*?)```|```sh\n(.*?)```", TEXT
        ):
            if path:
                (user.folder / path).write_text(content)
            for line in commands.splitlines():
                program, name, *rest = shlex.split(line)
                if name == "trade":  # with a clock that jumps from candle to candle
                    assert rest[::2] == ["-c", "--dry-run"]
                    hours = [hour_of("2023-05-01") + 4 * n for n in range(8)]
                    said[name] = run_bot(user, hours, config_file=rest[1])
                    continue
                user.launch(
                    program.replace("-", "_"), name, *rest, *["--runs=1"] * (name == "placebo")
                )
                said[name] = user.wait()
                if name == "init":
                    write_config(
                        config, merged(json.loads(config.read_text()), exchange.config, SMALL)
                    )

    assert not [name for name, log in said.items() if " - ERROR - " in log or "Traceback" in log]
    assert "FOUND: " in said["screen"]
    assert re.search(r"\n  funding .* noise\n", said["screen"])
    assert "No feature is seen to know the future" in said["placebo"]
    assert re.search(
        r"ppo@1 .* PPOSlowStrategy .* the example\nppo@2 .* Funded .* ETH\n", said["runs"]
    )
    for difference in ("strategy: PPOSlowStrategy -> Funded", "indicators added: funding", '"ETH/'):
        assert difference in said["compare"]
    assert "continues the backtest's" in said["trade"]
    assert "the bot has other values" not in said["trade"]
    assert re.search(
        r"entered (long|short) at [\d.]+\. Why:\n  .+ is .+% of the push", said["trade"]
    )
    for part in ("It was STOPPED", "The gate is open", "of the push", "within it", "orders filled"):
        assert part in said["status"]
