"""The doctor's checks of the data: what is stored, and what the exchange would serve.

They give only notes. Whether missing data stops the backtest shows once the strategy runs.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta

from freqtrade.configuration import TimeRange
from freqtrade.constants import Config, PairWithTimeframe
from freqtrade.strategy import IStrategy

from freqai_ppo.config.settings import Settings
from freqai_ppo.data.data_warnings import DataWarnings
from freqai_ppo.freqai.features.other_series import declared_series, download
from freqai_ppo.freqai.market import (
    funding_series,
    stored_candles,
    stored_payments,
    trading_mode,
    warm_up_candles,
)
from freqai_ppo.freqai.tools.diagnostic import NOTE, OK, Diagnostic
from freqai_ppo.market.candles import DAY, seconds_of
from freqai_ppo.replay.limits import limits_of
from freqai_ppo.text import count, listed, moment


def traded_dates(config: Config) -> tuple[datetime, datetime]:
    """Return the start and the end of a backtest's timerange, which has been checked for both."""
    timerange = TimeRange.parse_timerange(config["timerange"])
    assert timerange.startdt
    assert timerange.stopdt
    return timerange.startdt, timerange.stopdt


def check_candles(strategy: IStrategy, pairs: list[str]) -> Iterator[Diagnostic]:
    """Say for each series that the backtest reads whether its file covers the dates it needs."""
    traded = [(pair, strategy.timeframe, strategy.config["candle_type_def"]) for pair in pairs]
    complete = []
    for series in dict.fromkeys([*traded, *declared_series(strategy)]):
        shortfall = _missing_candles(strategy, series)
        if shortfall:
            yield Diagnostic(NOTE, shortfall)
        else:
            pair, timeframe, _ = series
            complete.append(f"{pair} {timeframe}")
    if complete:
        verb = "covers" if len(complete) == 1 else "cover"
        yield Diagnostic(OK, f"{listed(complete)} {verb} it all.")


def _missing_candles(strategy: IStrategy, series: PairWithTimeframe) -> str | None:
    """Describe what a series lacks of the warm-up, the first training and the timerange."""
    pair, timeframe, candle_type = series
    config = strategy.config
    candle_length = timedelta(seconds=seconds_of(timeframe))
    first_traded, end = traded_dates(config)
    first_trained = first_traded - timedelta(days=config["freqai"]["train_period_days"])
    start = first_trained - warm_up_candles(strategy) * candle_length

    flags = [] if candle_type == config["candle_type_def"] else ["--trading-mode", str(candle_type)]
    command = download(pair, timeframe, start, *flags)
    dates = stored_candles(strategy, pair, timeframe, candle_type)["date"]
    if dates.empty:
        return f"{pair} has no {timeframe} candles. Run: {command}"

    starts_late = dates.iat[0] > start
    ends_early = dates.iat[-1] + 2 * candle_length <= end
    if starts_late:
        command += " --prepend"
    if starts_late or ends_early:
        return (
            f"{pair} {timeframe} runs from {moment(dates.iat[0])} to {moment(dates.iat[-1])}. "
            f"Warm-up, training and the timerange need {moment(start)} to {moment(end)}. "
            f"Unless it was listed late or delisted, run: {command}"
        )

    missing = (end - start) // candle_length - dates.between(start, end, "left").sum()
    if missing > 0:
        return f"{pair} {timeframe} covers it all, with {count(missing, 'candle')} missing."
    return None


def check_funding(
    strategy: IStrategy, settings: Settings, pairs: list[str], data_warnings: DataWarnings
) -> Iterator[Diagnostic]:
    """Say whether funding rates and mark prices are stored for all the dates of the candles."""
    needed_series = funding_series(strategy)
    if not needed_series:
        return
    spans = _candle_spans(strategy, settings, pairs)
    notes = []
    for name, series in zip(("funding rates", "mark prices"), needed_series, strict=True):
        without_file = [pair for pair in spans if stored_candles(strategy, pair, *series).empty]
        if without_file:
            notes.append(
                f"{listed(without_file)}: there is no file of {name}. `freqtrade download-data` "
                "fetches them with the candles."
            )
    for pair, (first, last) in spans.items():
        data_warnings.funding(pair, stored_payments(pair, strategy), first, last)
    notes += data_warnings.take()

    for note in notes:
        yield Diagnostic(NOTE, note)
    if spans and not notes:
        yield Diagnostic(OK, "Funding rates and mark prices cover it all.")


def _candle_spans(
    strategy: IStrategy, settings: Settings, pairs: list[str]
) -> dict[str, tuple[datetime, datetime]]:
    """Return the first and last candle that the backtest reads, of each pair that has any."""
    first_traded, end = traded_dates(strategy.config)
    start = settings.window_start(first_traded)
    candle_type = strategy.config["candle_type_def"]
    spans = {}
    for pair in pairs:
        dates = stored_candles(strategy, pair, strategy.timeframe, candle_type)["date"]
        if dates.empty:
            continue
        dates = dates[dates.between(start, end)]
        if not dates.empty:
            spans[pair] = (dates.iat[0], dates.iat[-1])
    return spans


def check_exchange_limits(strategy: IStrategy, settings: Settings) -> Iterator[Diagnostic]:
    """Warn where the exchange serves fewer candles, or less funding, than a window trains on."""
    config = strategy.config
    name = config["exchange"]["name"]
    limits = limits_of(config)
    days = settings.training.history_days or settings.freqai.train_period_days
    if isinstance(days, str):
        wanted_days = float("inf")
        wanted = "all history"
    else:
        wanted_days = days
        wanted = count(days, "day")

    if limits.candles:
        usable_candles = max(limits.candles - warm_up_candles(strategy), 0)
        for timeframe in config["freqai"]["feature_parameters"]["include_timeframes"]:
            served_days = usable_candles * seconds_of(timeframe) / DAY
            if served_days < wanted_days:
                yield Diagnostic(
                    NOTE,
                    f"{name} serves only its last {limits.candles:,} candles. After the warm-up "
                    f"that is {served_days:,.1f} days of {timeframe}, and a window asks for "
                    f"{wanted}. Nothing earlier can be downloaded. A bot begins with what there "
                    "is, and keeps every later candle.",
                )

    is_futures = trading_mode(config) == "futures"
    if is_futures and limits.funding_days and limits.funding_days < wanted_days:
        yield Diagnostic(
            NOTE,
            f"{name} serves about {limits.funding_days} days of funding, and a window asks for "
            f"{wanted}. Earlier funding counts as zero, unless it is stored.",
        )
