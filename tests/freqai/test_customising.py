"""A model's own `fit` and callbacks, through the real commands. The examples are the docs'."""

import re
import zipfile

import pandas as pd
import pytest
from freqtrade.freqai.RL.BaseReinforcementLearningModel import BaseReinforcementLearningModel
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import CheckpointCallback, StopTrainingOnRewardThreshold

from freqai_ppo import PPOModel, load_agent
from freqai_ppo.cli.example import EXAMPLE
from freqai_ppo.config.settings import read_settings
from freqai_ppo.errors import UserError
from freqai_ppo.freqai.setup import CALLED, ModelCode, callbacks_of, code_digest, refuse_unused
from harness.bots import run_bot
from harness.user_dir import BTC, ETH
from tests.docs import example

ONE = {"timerange": "20240310-20240320", "agents": 1}
COUNTING = """
    def fit(self, data_dictionary, dk, **kwargs):
        with open("fits.txt", "a") as file:
            file.write(f"{dk.pair} {data_dictionary['train_features'].shape}\\n")
        return super().fit(data_dictionary, dk, **kwargs)
"""


def test_fit_is_called_once_for_each_window_that_a_backtest_a_bot_or_tuning_trains(user):
    def calls():
        path = user.folder / "fits.txt"
        lines = sorted(path.read_text().splitlines())
        path.write_text("")
        return lines

    model = user.write_model(COUNTING)
    quick = {"agents": 1, "train_cycles": 2}
    both = {"exchange": {"pair_whitelist": [BTC, ETH]}}
    user.backtest(model, both, **quick)
    assert calls() == [f"{pair} (900, 3)" for pair in (BTC, BTC, ETH, ETH)]
    assert "1 trained, 2 reused" in user.backtest(model, timerange="20240310-20240405", **quick)
    assert len(calls()) == 1

    user.configure(model, {"freqai": {"live_retrain_hours": 2, "backtest_period_days": 5}}, **quick)
    run_bot(user, range(3))
    assert calls() == [f"{BTC} (900, 3)"] * 2
    user.ours("tune", "-c", "config.json", *user.dates(), "--trials", 1)
    assert len(calls()) == 4  # three folds, and the final period


def test_a_fit_may_pass_on_a_dictionary_of_the_documented_keys(user):
    body = """
    def fit(self, data_dictionary, dk, **kwargs):
        assert dk.full_path.is_dir()
        keys = ("window", "previous", "train_features", "test_features")
        return super().fit({key: data_dictionary[key] for key in keys}, dk, **kwargs)
    """
    user.backtest(user.write_model(body), refit=True, **ONE)
    with zipfile.ZipFile(next(user.user_data.rglob("best_model.zip"))) as agent:
        assert "policy.pth" in agent.namelist()  # which only the trainer's members bring


def test_a_fit_that_only_takes_notes_changes_nothing_of_the_learner():
    class Noting(PPOModel):
        def fit(self, data_dictionary, dk, **kwargs):
            print(dk.pair)
            return super().fit(data_dictionary, dk, **kwargs)

    shared = {"rl_config": {"train_on": "whitelist"}}
    noting, plain = (
        read_settings(shared, ModelCode(model).custom_code) for model in (Noting, PPOModel)
    )
    assert noting == plain
    assert noting.training.refit


def test_the_agent_that_an_override_returns_is_traded_on_a_rerun_too(user):
    user.backtest(**ONE)
    assert user.trades()["is_short"].any()
    model = user.write_class("freqaimodels", example("fit"))
    assert "the model's fit or callbacks changed" in user.backtest(model, **ONE)
    trades = user.trades()
    assert len(trades) > 5
    assert not trades["is_short"].any()
    assert [record["validation"]["short"] for record in user.records()] == [0]
    assert "0 trained, 1 reused" in user.backtest(model, **ONE)
    pd.testing.assert_frame_equal(user.trades(), trades)


def test_callbacks_stop_and_checkpoint_sb3s_own_ppo(user):
    sooner = example("callbacks").replace("20_000", "5_000").replace("(100,", "(30,")
    model = user.write_class("freqaimodels", sooner)
    user.backtest(model, timerange="20240310-20240320", learner="sb3")
    (record,) = user.records()
    assert (record["steps"], record["settings"]["learner"]) == (2 * 5_120, "sb3")
    saved = sorted(user.user_data.glob("checkpoints/*"))
    assert [path.name for path in saved] == [
        f"rl_model_backtest_BTC_USDT_USDT_20240310T000000Z_agent{n}_3840_steps.zip" for n in (1, 2)
    ]
    assert PPO.load(saved[0]).num_timesteps == 3840


def test_all_that_the_shipped_model_file_shows_works(user):
    text = (EXAMPLE / "freqaimodels" / "PPOMultiproc.py").read_text("utf-8")
    text = re.sub(r"(?m)^    # ?", "    ", text).replace("PPOMultiproc", "Shown")
    log = user.backtest(user.write_class("freqaimodels", text), **ONE)
    assert f"{BTC} trains on (900, 3)" in log
    assert f"Verdict: {load_agent(user.model_files()[0]).record.validation.verdict}" in log
    assert len(list(user.user_data.glob("checkpoints/*.zip"))) == 2


def test_an_override_that_is_never_called_stops_the_run_and_the_doctor(user):
    model = user.write_model("    def train(self, *args, **kwargs):\n        pass")
    message = "Own.train is never called here. Delete it, and override `fit`, or add a hook."
    assert message in user.backtest(model, status=2)
    assert message in user.ours("doctor", "-c", "config.json", *user.dates(), status=2)
    assert not user.models.exists()


@pytest.mark.parametrize(
    ("name", "fix"),
    [
        ("set_train_and_eval_environments", "`reward` or `MyRLEnv`"),
        ("define_data_pipeline", "in the strategy"),
        ("rl_model_predict", "populate_entry_trend"),
        ("_on_stop", "`shutdown`"),
    ],
)
def test_each_unused_method_names_what_does_its_job_also_in_a_mixin(name, fix):
    mixin = type("Mixin", (), {name: lambda self: None})
    with pytest.raises(UserError, match=f"Mixin.{name} is never called.*{fix}"):
        refuse_unused(type("Own", (mixin, PPOModel), {}))


def test_a_fit_that_builds_its_own_model_on_the_stock_environments_is_refused(local_user):
    body = "    def fit(self, *args):\n        return self.MODELCLASS('MlpPolicy', self.train_env)"
    assert "not set here. Call super().fit." in local_user.refusal(local_user.write_model(body))


def test_the_methods_that_count_as_called_are_freqais():
    assert all(hasattr(BaseReinforcementLearningModel, name) for name in CALLED)


def test_a_callbacks_arguments_are_in_the_fingerprint_and_a_plain_model_adds_nothing():
    def digest_with(*callbacks):
        model = type("Own", (PPOModel,), {"callbacks": callbacks})
        return code_digest(model, callbacks_of(model))

    stops = [digest_with(StopTrainingOnRewardThreshold(level)) for level in (1, 1, 2)]
    assert stops[0] == stops[1] != stops[2]
    assert digest_with() == ""


@pytest.mark.parametrize("callbacks", [[print], CheckpointCallback(1, "a"), [CheckpointCallback]])
def test_what_is_no_list_of_callbacks_is_named(callbacks):
    with pytest.raises(UserError, match=r"callbacks cannot be used.* a list of SB3 callbacks"):
        callbacks_of(type("Own", (PPOModel,), {"callbacks": callbacks}))


def test_workers_find_a_module_whose_folder_the_models_file_adds(user):
    (user.folder / "elsewhere").mkdir()
    (user.folder / "elsewhere" / "helper.py").write_text("def halved(x):\n    return x / 2\n")
    imports = "import sys; sys.path.append('elsewhere')\nfrom helper import halved"
    body = "    @staticmethod\n    def reward(step):\n        return halved(step.log_return)"
    user.spares = False
    user.backtest(user.write_model(body, imports), train_cycles=2, **ONE)
    assert len(user.model_files()) == 1
