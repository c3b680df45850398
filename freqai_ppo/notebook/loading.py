"""`load_frames`."""

from collections.abc import Sequence
from os import PathLike, fspath

from pandas import DataFrame, concat

from freqai_ppo.data.reader import FUNDING
from freqai_ppo.freqai.backtest.loader import first_signals
from freqai_ppo.freqai.tools.frames import frames_of
from freqai_ppo.freqai.tools.offline import backtest_config
from freqai_ppo.freqai.wallet import wallet_of
from freqai_ppo.notebook.frames import ATTRS
from freqai_ppo.storage.formats import VERSIONS, stored
from freqai_ppo.walkforward.backtest import written

File = str | PathLike[str]


def load_frames(
    config: File | Sequence[File],
    timerange: str | None = None,
    *,
    strategy: str | None = None,
    pairs: Sequence[str] | None = None,
    datadir: File | None = None,
    userdir: File | None = None,
) -> dict[str, DataFrame]:
    """By pair, the strategy's frame with its features, as a backtest of this timerange makes it.

    The arguments are those of `freqtrade backtesting`. It reads stored candles, asks no exchange
    and trains nothing. Each frame begins with the history to train on, and its `attrs` hold the
    settings and costs, for `walk_forward`.
    """
    files = [config] if isinstance(config, str | PathLike) else config
    given = {"timerange": timerange, "strategy": strategy, "datadir": datadir, "userdir": userdir}
    flags = [*(("config", file) for file in files), *given.items()]
    words = [f"--{name}={fspath(value)}" for name, value in flags if value]
    words += ["--pairs", *([pairs] if isinstance(pairs, str) else pairs)] if pairs else []

    with frames_of(backtest_config(words)) as source:
        own, loop, frames = source.strategy, source.model.loop, {}
        firsts = first_signals(source.candles, own, shared=loop.settings.training.shared)
        common = {
            "version": VERSIONS["frames"],
            "strategy": own.get_strategy_name(),
            "model": type(source.model).__name__,
            "own_code": bool(loop.code or loop.trainer.reward.is_own),
            "freqai": written(loop.settings),
            "timerange": own.config["timerange"],
            "wallet": stored(wallet_of(own)),
        }
        for frame, data in source.frames():
            spec = data.spec
            added = DataFrame(data.prices.funding, frame.index, list(FUNDING)).assign(
                pair=spec.pair
            )
            frame = concat([frame.drop(columns=added.columns, errors="ignore"), added], axis=1)
            frame.attrs[ATTRS] = common | {
                "trading_mode": spec.trading_mode,
                "can_short": spec.actions > 2,
                "costs": stored(spec.costs),
                "pays_funding": bool(data.prices.funding.any()),
                "first": firsts.get(spec.pair, 0),
            }
            frames[spec.pair] = frame
        for frame in frames.values():  # what the candles lack is known once all are read
            frame.attrs[ATTRS]["caveats"] = list(loop.lacks.said)
    return frames
