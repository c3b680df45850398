"""`freqai-ppo offline`: a command that would ask the exchange for its markets asks loopback."""

import sys
import tempfile
from argparse import Namespace
from pathlib import Path

from freqai_ppo.cli import parser
from freqai_ppo.cli.example import write_config
from freqai_ppo.cli.places import overriding
from freqai_ppo.cli.replay import run_module
from freqai_ppo.config.fields import lookup, merged
from freqai_ppo.errors import UserError
from freqai_ppo.freqai.deletion import ANALYSES, secure_records
from freqai_ppo.freqai.tools.offline import parsed, read_config
from freqai_ppo.freqai.tools.unconnected import terms_of
from freqai_ppo.replay.feed import CandleFeed
from freqai_ppo.replay.server import ReplayExchange

OURS = ("placebo", "power", "tune", "doctor", "screen")  # they take a backtest's arguments
_REFUSED = {
    "trade": "To run a bot on stored candles, use `freqai-ppo replay`.",
    "download-data": "It needs the exchange.",
}


def offline(arguments: Namespace) -> int:
    command, words = arguments.command, arguments.arguments
    if command in _REFUSED:
        raise UserError(f"{command} cannot run offline. {_REFUSED[command]}")
    module = "freqai_ppo" if command in OURS else "freqtrade"
    theirs = parser().parse_known_args([command, *words])[1] if command in OURS else None
    flags = parsed(words, command) if theirs is None else parsed(theirs)
    if "config" not in flags:  # then it asks no exchange
        return run_module(module, [command, *words], without=())
    config = read_config(paths := flags["config"] or [])
    name = flags.get("exchange") or lookup(config, "exchange.name") or "binance"
    home = Path(flags.get("user_data_dir") or config.get("user_data_dir", "user_data"))
    if command in ANALYSES:
        secure_records(home, config)
    datadir = Path(flags.get("datadir") or home / "data" / name.lower())
    with ReplayExchange(CandleFeed(datadir)) as exchange, tempfile.TemporaryDirectory() as folder:
        keys = dict.fromkeys(("key", "secret", "password", "uid"), "")
        own = merged(exchange.config, {"exchange": keys})
        print(f"Offline, on the candles in {datadir}.", file=sys.stderr)
        if name.lower() != "binance":
            own = merged(own, terms := terms_of(merged(config, {"exchange": {"name": name}})))
            print(
                "It runs as Binance, with its leverage tiers, at a fee of "
                f'{flags.get("fee") or terms["fee"]:g}. If {name} charges you another, set "fee".',
                file=sys.stderr,
            )
        write_config(path := Path(folder) / "offline.json", own)
        # A config that freqtrade would have found by itself must now be named.
        named = any(word.startswith(("-c", "--config")) for word in words)
        added = [f"--config={each}" for each in (*paths * (not named), path)]
        added += ["--datadir", str(datadir)] * ("datadir" in flags)
        added += ["--exchange", "binance"] * bool(flags.get("exchange"))
        return run_module(module, [command, *words, *added], without=overriding(own))
