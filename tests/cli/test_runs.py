"""The commands that read a finished backtest, and its page in a real browser."""

import csv
import io
import json
import shutil
import zipfile

import lightgbm
import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from freqai_ppo import load_agent
from freqai_ppo.cli import loopback
from freqai_ppo.cli.output import print_csv
from freqai_ppo.errors import UserError
from freqai_ppo.files import write_config
from freqai_ppo.report.ranking import ENTRY_KEYS
from freqai_ppo.storage.agent_file import load_export
from freqai_ppo.storage.track_store import TrackStore
from harness.user_dir import BTC, ETH, STRATEGY, TIMERANGE, generate

BOLD = "<b>指標</script>"
FORMULA = "=1+1"
SOURCE = STRATEGY.replace("%%-momentum", f"%%-{BOLD}").replace("%%-volume", f"%%-{FORMULA}")
BOTH = {"exchange": {"pair_whitelist": [BTC, ETH]}}
PLOTS = {"freqai": {"feature_parameters": {"plot_feature_importances": 2}}}
SETTINGS = {
    "baseline": True,
    "categorical_features": ["clock"],
    "importance": {"correlation": 0.9, "patterns": {"mine": ["hour", FORMULA], "clock": ["h*"]}},
}
TICKS = """[...document.querySelectorAll('.xaxislayer-above, .yaxislayer-above')].map(
    axis => [...axis.querySelectorAll('text')].map(t => t.textContent)
        .filter(t => t.endsWith('%')))"""
FITS = """[document.documentElement, ...document.querySelectorAll('.table')].every(
    box => box.scrollWidth <= box.clientWidth)"""


@pytest.fixture(scope="module")
def first(tmp_path_factory, new_user):
    user = new_user(tmp_path_factory.mktemp("first"))
    user.write_strategy(source=SOURCE)
    user.log = user.backtest(BOTH, PLOTS, **SETTINGS)
    user.ours("export")
    return user


def test_report_prints_the_backtests_own_summary(ours, first):
    *summary, path = ours(first, "report").splitlines()
    assert path == f"Report: {first.models / 'report.html'}"
    assert "\n".join(summary[1:]) in first.log
    assert f"in {len(first.trades())} trades" in summary[1]


def test_importance_gives_the_same_figures_as_a_table_csv_and_json(ours, first):
    entries = json.loads(ours(first, "importance", "--format", "json"))["importance"]
    assert {entry["kind"] for entry in entries} == {"indicator", "column", "correlation", "pattern"}
    lead = entries[0]
    assert (lead["feature"], lead["significant"], lead["windows"], lead["try_deleting"]) == (
        BOLD,
        True,
        4,
        False,
    )

    rows = list(
        csv.DictReader(
            io.StringIO(ours(first, "importance", "ppo", "--by", "indicator", "--format", "csv"))
        )
    )
    assert {row["feature"] for row in rows} == {BOLD, f"'{FORMULA}", "hour"}
    assert float(rows[0]["value_low"]) == lead["value_low"]
    assert f"{lead['value']:+.1%}" in ours(first, "importance")


def test_a_csv_with_no_rows_still_has_its_header(capsys):
    print_csv([], ENTRY_KEYS)
    assert capsys.readouterr().out.startswith("kind,feature,columns,reliance,")


def test_the_screen_alone_gives_the_backtests_second_opinion(ours, first):
    entries = json.loads(ours(first, "importance", "--format", "json"))["importance"]
    assert entries[0]["second_opinion"] == "used and informative"
    text = first.ours("screen", *first.dates(), "--by", "indicator", "--format", "csv")
    rows = {row["feature"]: row for row in csv.DictReader(io.StringIO(text))}
    assert {name for name, row in rows.items() if row["informative"] == "True"} == {BOLD}
    stored = TrackStore(first.kept).backtest().screen.relations
    assert [float(row["score"]) for row in rows.values()] == [each.score for each in stored]
    assert f"'{FORMULA}" in rows


def test_offline_repeats_the_backtest_on_another_exchanges_folder_and_runs_lists_it(
    ours, first, again, closed_url, monkeypatch
):
    def run_forked(module, words, without):  # a fresh interpreter would take five times as long
        again.launch(module, *words)
        print(again.wait())

    monkeypatch.setattr(loopback, "run_module", run_forked)
    config = json.loads((again.folder / "config.json").read_text())
    config["exchange"] = {"name": "okx", "key": "k", "secret": "s", "pair_whitelist": [BTC, ETH]}
    config["exchange"]["ccxt_config"] = {"httpsProxy": closed_url}
    config["freqai"]["rl_config"]["trade_when"] = "edge"
    write_config(again.folder / "config.json", config)
    shutil.copytree(again.datadir, again.user_data / "data" / "okx")
    log = ours(again, "offline", "backtesting", "--timerange", TIMERANGE, "--notes", "strict\n")
    assert "at a fee of 0.0005. If okx charges you another" in log
    assert "0 trained, 4 reused" in log
    pd.testing.assert_frame_equal(again.trades(), first.trades())

    runs = json.loads(ours(again, "runs", "--format", "json"))["runs"]
    assert [(run["run"], run["strategy"], run["note"], run["trades"]) for run in runs] == [
        ("ppo@1", "Mine", "", len(first.trades())),
        ("ppo@2", "Mine", "strict\n", len(first.trades())),
    ]
    comparison = json.loads(ours(again, "compare", "ppo@1", "ppo", "--format", "json"))
    assert comparison["differences"] == ['rl_config.trade_when: "always" -> "edge"']


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["report", "ppo@7"], "ppo@7 does not exist. See `freqai-ppo runs`."),
        (["status"], "No bot named ppo has run"),
        (["offline", "trade"], "use `freqai-ppo replay`"),
        (["offline", "backtesting"], "holds no candles"),
        (["screen", "--timerange", TIMERANGE], "No data found"),
        (["report", "other"], "no run named other. Name one of: ppo."),
        (["importance", "ppo~3"], "holds 1 finished backtests"),
        (["importance", "--by", "shift"], "no groups by shift"),
        (["report", "--bot"], "no window that a bot has traded"),
        (["export"], "pass --force"),
        (["export", "-o", "new.zip", "--at", "1.3.2024"], "Write it like 2024-06-30"),
    ],
)
def test_a_wrong_argument_gets_a_message(ours, first, arguments, message):
    assert message in ours(first, *arguments, status=2)


def test_the_baseline_stands_beside_the_agent_and_its_booster_loads(first):
    record = first.records()[0]
    baseline = record["baseline"]
    assert f"LightGBM on the same rows: {baseline['log_return']:+.1%}" in first.log
    assert next(iter(baseline["gains"])) == BOLD
    booster = lightgbm.Booster(
        model_file=first.models / "reports" / "BTC_USDT_USDT" / baseline["booster"]
    )
    assert booster.dump_model()["feature_infos"]["Column_2"]["values"]  # the hours, as categories
    assert booster.predict([[-0.02, 7, 3]]) > baseline["enter"]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_the_pages_draw_offline_and_show_names_as_text(first):
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        page = browser.new_context(offline=True).new_page()
        trouble = []
        page.on("pageerror", trouble.append)
        page.on(
            "request",
            lambda request: request.url.startswith("file:") or trouble.append(request.url),
        )

        page.goto((first.models / "report.html").as_uri())
        assert page.inner_text("h1") == "Mine, run ppo@1"
        assert f"{first.result()['profit_total']:+.2%}" in page.inner_text(".cards")
        assert page.inner_text(".next") in " ".join(first.log.replace("`", "").split())

        busiest = first.trades()["pair"].value_counts().sort_index().idxmax()
        chart = page.locator("details details", has_text=f"{busiest}: ").first
        assert chart.locator(".point").count() == 2 * len(first.trades(busiest))
        chart.locator(".point").last.hover(force=True)
        assert f"{BOLD} is " in page.locator(".hovertext").first.text_content()

        page.evaluate("for (const each of document.querySelectorAll('details')) each.open = true")
        page.wait_for_function("!document.querySelector('.figure > script')")
        assert page.locator(".figure .main-svg").count() >= page.locator(".figure").count() > 10
        drawn = page.locator("details:has(> .figures .main-svg) > summary").all_text_contents()
        wanted = (
            "Result",
            "Net exposure",
            "Track record",
            "Verdicts",
            "by indicator",
            "over time",
            "trades",
        )
        for heading in (*wanted, "Its training", "Its response"):
            assert any(heading in each for each in drawn), heading
        assert page.locator(".ytick text", has_text=BOLD).first.text_content() == BOLD
        assert page.locator("b").count() == 0
        for text in ("LightGBM on the same rows", "rl_config.baseline", "paper trades", "Mar"):
            assert text in page.inner_text("body")
        for axis in page.evaluate(TICKS):
            assert len(set(axis)) == len(axis)

        page.set_viewport_size({"width": 360, "height": 700})
        page.wait_for_function(FITS)

        page.goto(next(first.models.glob("reports/*/*.html")).as_uri())
        assert page.locator(".ytick text", has_text=BOLD).count() == 1
        assert trouble == []


def test_an_export_holds_each_pairs_latest_agent_and_no_pickle(first):
    path = first.folder / "ppo.agent.zip"
    latest = load_agent(first.model_files()[-1])
    frame = first.frame(ETH)
    np.testing.assert_array_equal(
        load_export(path)[ETH].action_table(frame), latest.action_table(frame)
    )
    with zipfile.ZipFile(path) as archive:
        assert {name.split(".")[-1] for name in archive.namelist()} == {"json", "npz"}


def rewritten(source, target, name, content):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for entry in old.namelist():
            new.writestr(entry, content if entry == name else old.read(entry))
    return target


def test_an_export_with_a_pickle_or_from_a_later_release_is_refused(first, tmp_path):
    source = first.folder / "ppo.agent.zip"
    arrays = io.BytesIO()
    np.savez(arrays, weights0=np.array([print], object))
    with pytest.raises(ValueError, match="allow_pickle"):
        load_export(rewritten(source, tmp_path / "a.zip", "agent0/arrays.npz", arrays.getvalue()))
    with pytest.raises(UserError, match="Upgrade freqai-ppo"):
        load_export(rewritten(source, tmp_path / "b.zip", "export.json", '{"version": 2}'))


def test_a_frozen_agent_repeats_its_window_and_is_no_evidence_on_dates_it_has_seen(
    ours, first, again
):
    shutil.rmtree(again.models)
    log = again.backtest(BOTH, frozen="ppo.agent.zip")
    assert log.count("the frozen agent has seen the candles up to 2024-03-20") == 2
    assert not again.model_files()
    frozen, trained = (
        d.frame().set_index("date")["2024-03-20":"2024-03-29"].filter(like="&")
        for d in (again, first)
    )
    pd.testing.assert_frame_equal(frozen, trained)
    figures = json.loads(ours(again, "report", "--format", "json"))
    assert figures["doubts"] == ["seen dates"]
    assert "SEEN DATES" in ours(again, "runs").partition("ppo@2")[2]

    again.backtest(BOTH, frozen="ppo.agent.zip", timerange="20240320-20240330")
    assert json.loads(ours(again, "report", "--format", "json"))["doubts"] == []


@pytest.mark.parametrize(
    ("more", "changes", "difference"),
    [
        ('dataframe["%-new"] = 1.0', {}, "it has not seen the features %-new"),
        ('del dataframe["%%-hour"]', {}, "the strategy lacks its features %%-hour"),
        (
            "",
            {
                "trading_mode": "spot",
                "margin_mode": "",
                "exchange": {"pair_whitelist": ["BTC/USDT"]},
            },
            "its trading mode is futures, not spot",
        ),
    ],
)
def test_a_frozen_agent_refuses_what_it_was_not_trained_for(again, more, changes, difference):
    again.write_strategy(more, SOURCE)
    assert difference in again.backtest(changes, frozen="ppo.agent.zip", status=2)


def test_a_frozen_agent_refuses_another_timeframe(again):
    again.datadir = generate(again.folder / "slow", [BTC], "2h")
    slow = {"timeframe": "2h", "freqai": {"feature_parameters": {"include_timeframes": ["2h"]}}}
    assert "its timeframe is 1h, not 2h" in again.backtest(slow, frozen="ppo.agent.zip", status=2)
