"""The commands that run freqtrade against the replay exchange: `demo` and `offline`."""

import sys
import tempfile
from argparse import Namespace
from pathlib import Path
from typing import Any

import pandas as pd

from freqai_ppo.cli.arguments import parser
from freqai_ppo.cli.child import run_module
from freqai_ppo.cli.example import example_config
from freqai_ppo.cli.places import freqtrade_variables, overriding
from freqai_ppo.config.fields import lookup, merged
from freqai_ppo.errors import UserError
from freqai_ppo.files import write_config
from freqai_ppo.replay.feed import CandleFeed
from freqai_ppo.replay.folder import candles_of, reverting_prices, write_pair
from freqai_ppo.replay.server import ReplayExchange

# The demo's coins, and the volatility of a candle. freqtrade trades only futures that are in its
# own table of Binance's leverage tiers, so these are real tickers.
VOLATILITIES = {"EDGE": 0.008, "FLOW": 0.012, "MOVE": 0.016, "TREE": 0.02, "ZEST": 0.03}
PAIRS = [f"{coin}/USDT:USDT" for coin in VOLATILITIES]
LOOKBACK = 18  # candles
DISCLAIMER = f"""
These candles are GENERATED, and the names have nothing to do with the real tickers.
  {", ".join(VOLATILITIES)} share a planted edge: a price leans against its last {LOOKBACK} candles.
  One agent learns it from all of them. The other features are noise.
Real markets have far less to find.
"""

# Our commands that take a backtest's arguments
_OUR_COMMANDS = ("placebo", "power", "tune", "doctor", "screen")
_NEVER_OFFLINE = {
    "trade": "To run a bot on stored candles, use `freqai-ppo replay`.",
    "download-data": "It needs the exchange.",
}


def demo(arguments: Namespace) -> int:
    """Run the example's backtest, or its bot, on generated candles. Return freqtrade's status."""
    if arguments.dry_run:
        return _demo_bot(arguments.folder)
    return _demo_backtest(arguments.folder)


def _demo_backtest(folder: Path) -> int:
    """Backtest the last of four years of 4h candles."""
    datadir = folder / "generated"
    start = pd.Timestamp("2021-07-01", tz="UTC")
    _generate(datadir, start, "4h", candles=4 * 365 * 6 + 12, correlation=0.12)
    command = [
        "backtesting",
        f"--datadir={datadir}",
        "--timerange=20240701-20250626",
        "--notes=GENERATED candles, with a planted edge",
    ]
    status = _run_demo(command, folder, {})
    if status == 0:
        print(f"Report: {(folder / 'models' / 'generated' / 'report.html').resolve()}")
    return status


def _demo_bot(folder: Path) -> int:
    """Run a bot on 1m candles that reach eight days back and eight days ahead."""
    # A day's runs share their candles, so that a restart finds its agents and trades.
    today = pd.Timestamp.now("UTC").floor("D")
    folder = folder / f"bot-{today:%Y%m%d}"
    start = today - pd.Timedelta(days=8)
    _generate(folder / "generated", start, "1m", candles=16 * 1440, correlation=0.3, scale=0.2)
    changes = {
        "timeframe": "1m",
        "db_url": f"sqlite:///{(folder / 'trades.sqlite').resolve()}",
        "freqai": {
            "train_period_days": 6,
            "live_retrain_hours": 0.25,
            "rl_config": {"trade_when": "promising"},  # a track record takes weeks to open the gate
            "feature_parameters": {"include_timeframes": ["1m"]},
        },
    }
    return _run_demo(["trade"], folder, changes)


def _generate(
    datadir: Path,
    start: pd.Timestamp,
    timeframe: str,
    *,
    candles: int,
    correlation: float,
    scale: float = 1,
) -> None:
    """Write the demo's candles, at `scale` times the usual volatility."""
    for seed, (pair, volatility) in enumerate(zip(PAIRS, VOLATILITIES.values(), strict=True)):
        prices = reverting_prices(
            seed, candles, correlation=correlation, volatility=scale * volatility, lookback=LOOKBACK
        )
        write_pair(datadir, pair, timeframe, candles_of(prices, start, timeframe, 100 + seed))


def _run_demo(command: list[str], folder: Path, changes: dict[str, Any]) -> int:
    """Run a command of freqtrade's on the generated candles, with the example's config changed."""
    for_demo = {
        "user_data_dir": str(folder.resolve()),
        "exchange": {"pair_whitelist": PAIRS},
        "freqai": {"identifier": "generated", "feature_parameters": {"include_corr_pairlist": []}},
    }
    config_file = folder / "config.json"
    with ReplayExchange(CandleFeed(folder / "generated")) as exchange:
        write_config(config_file, merged(example_config(), exchange.config, for_demo, changes))
        print(DISCLAIMER, flush=True)
        # Any variables are meant for the user's own bot.
        status = run_module(
            "freqtrade", [*command, f"--config={config_file}"], without=freqtrade_variables()
        )
    print(DISCLAIMER)
    return status


def offline(arguments: Namespace) -> int:
    """Run a command with the replay exchange in place of the real one, and return its status."""
    # These import freqtrade, which takes seconds, and `demo` has no need of it in this process.
    from freqai_ppo.freqai.deletion import ANALYSES, secure_records
    from freqai_ppo.freqai.tools.command_line import parsed, read_config
    from freqai_ppo.freqai.tools.unconnected import kept_as_binance

    command = arguments.command
    words = [command, *arguments.arguments]
    if command in _NEVER_OFFLINE:
        raise UserError(f"{command} cannot run offline. {_NEVER_OFFLINE[command]}")
    if command in _OUR_COMMANDS:
        module = "freqai_ppo"
        _, backtest_arguments = parser().parse_known_args(words)
        flags = parsed(backtest_arguments)
    else:
        module = "freqtrade"
        flags = parsed(arguments.arguments, command)
    if "config" not in flags:  # then it asks no exchange
        return run_module(module, words, without=())

    config = read_config(flags["config"] or [])
    name = flags.get("exchange") or lookup(config, "exchange.name") or "binance"
    home = Path(flags.get("user_data_dir") or config.get("user_data_dir", "user_data"))
    datadir = Path(flags.get("datadir") or home / "data" / name.lower())
    if command in ANALYSES:
        secure_records(home, config)

    with ReplayExchange(CandleFeed(datadir)) as exchange, tempfile.TemporaryDirectory() as folder:
        print(f"Offline, on the candles in {datadir}.", file=sys.stderr)
        no_keys = dict.fromkeys(("key", "secret", "password", "uid"), "")
        overlay = merged(exchange.config, {"exchange": no_keys})
        if name.lower() != "binance":
            overlay = merged(overlay, kept_as_binance(merged(config, {"exchange": {"name": name}})))
            fee = flags.get("fee") or overlay["fee"]
            print(
                f"It runs as Binance, with its leverage tiers, at a fee of {fee:g}. "
                f'If {name} charges you another, set "fee".',
                file=sys.stderr,
            )
        overlay_file = Path(folder) / "offline.json"
        write_config(overlay_file, overlay)
        words += _offline_flags(arguments.arguments, flags, overlay_file, datadir)
        return run_module(module, words, without=overriding(overlay))


def _offline_flags(
    given: list[str], flags: dict[str, Any], overlay_file: Path, datadir: Path
) -> list[str]:
    """Return the arguments that put the overlay last, and keep the user's config and candles."""
    added = []
    if not any(word.startswith(("-c", "--config")) for word in given):
        # A config that freqtrade would have found by itself must now be named.
        added += [f"--config={path}" for path in flags["config"] or []]
    added.append(f"--config={overlay_file}")
    if "datadir" in flags:  # else freqtrade would look in Binance's folder
        added += ["--datadir", str(datadir)]
    if flags.get("exchange"):
        added += ["--exchange", "binance"]
    return added
