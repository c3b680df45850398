"""`doctor`, `tune` and `replay`."""

import json
import re

import pytest

from freqai_ppo.cli.example import write_config
from freqai_ppo.replay.folder import candles_of, reverting_prices, write_pair
from harness.bots import STOPPED
from harness.user_dir import BTC, FIRST_CANDLE
from tests.processes import wait_for


def test_the_doctor_passes_a_sound_setup_and_writes_no_model(user):
    user.configure({"strategy": "HourlyStrategy"})
    text = user.ours("doctor", "-c", "config.json", *user.dates())
    assert f"{BTC} 1h covers it all." in text
    # 4 for each of 2 periods, 2 basic and 2 standard; 70 days, the warm-up and the last open
    assert "12 features on 1,881 candles" in text
    assert re.search(r"2 windows will take about \d+ s", text)
    assert all(line.startswith("ok ") for line in text.splitlines())
    assert list(user.models.parent.iterdir()) == []


def test_tuning_on_a_random_walk_claims_no_edge_resumes_and_prints_a_usable_fragment(user):
    user.datadir = user.folder / "walk"
    write_pair(
        user.datadir,
        BTC,
        "1h",
        candles_of(reverting_prices(0, 2400, correlation=0), FIRST_CANDLE, "1h", 1),
    )
    user.configure({"freqai": {"backtest_period_days": 5}}, agents=1, train_cycles=10)
    command = ("tune", "-c", "config.json", *user.dates())
    assert user.ours(*command, "--trials", 3).count("Trial ") == 3
    (study,) = user.kept.glob("tuning/*.log")
    study.write_bytes(study.read_bytes() + b'{"op_code":4,"wor')  # as a kill leaves it
    text = user.ours(*command, "--trials", 5, "--jobs", 1)
    assert text.count("Trial ") == 2
    assert "Going on with a study of 3 trials." in text
    assert re.search(
        r"no trial saw: 1 pair, 1 window  2024-03-25 to 2024-03-30\n  Profit .*\n  NO EDGE SHOWN",
        text,
    )

    fragment = json.loads(text[text.index("\n{") :])
    assert fragment["freqai"]["rl_config"]["tuned"] == {"trials": 5, "until": "2024-03-25"}
    log = user.backtest(fragment, timerange="20240310-20240320", agents=1)
    assert "tuned on candles up to 2024-03-25" in log
    assert user.records()[0]["validation"]["trials"] == 5


def test_replay_runs_the_users_bot_in_a_folder_of_its_own(user):
    user.configure(agents=1)
    user.env = {"FREQTRADE__DB_URL": "sqlite:///user_data/real.sqlite"}
    config = json.loads((user.folder / "config.json").read_text())
    config["exchange"]["ccxt_config"]["urls"] = {}  # the command must bring its own exchange
    write_config(user.folder / "config.json", config | {"strategy": "HourlyStrategy"})
    user.launch("freqai_ppo", "replay", user.datadir, "--start", "2024-03-20")
    wait_for(lambda: "Feature importance" in user.output.read_text(), "the first training")
    user.launcher.terminate()
    assert re.search("It is now 2024-03-(19|20)", user.wait(STOPPED))
    assert {path.name for path in user.user_data.iterdir()} == {"strategies", "replay"}
    assert len(list(user.user_data.glob("replay/*/ppo-records/ppo/bot/*/*/best_model.zip"))) == 1


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("{", "\ufeff{", "byte-order mark"),
        (
            '"train_period_days": 50',
            '"train_period_days": "50"',
            "freqai.train_period_days is wrong",
        ),
    ],
)
def test_the_doctor_names_what_freqtrade_cannot_read(user, old, new, cause):
    user.configure()
    path = user.folder / "config.json"
    path.write_text(path.read_text().replace(old, new, 1), "utf-8")
    assert cause in user.ours("doctor", "-c", "config.json", *user.dates(), status=2)
