"""The doctor's checks of the data: what is stored, and what the exchange would serve."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from freqtrade.configuration import TimeRange
from freqtrade.constants import Config
from freqtrade.strategy import IStrategy

from freqai_ppo.config.settings import Settings
from freqai_ppo.data.data_warnings import Lacks
from freqai_ppo.freqai.features.other_series import declared_series, download
from freqai_ppo.freqai.market import funding_series, stored_candles, stored_payments
from freqai_ppo.freqai.tools.diagnostic import NOTE, OK, Finding
from freqai_ppo.market.candles import DAY, seconds_of
from freqai_ppo.replay.limits import limits_of
from freqai_ppo.text import count, listed, moment


def span_of(config: Config) -> tuple[datetime, datetime, datetime]:
    """When the first training begins, when trading does, and when it ends."""
    timerange = TimeRange.parse_timerange(config["timerange"])
    assert timerange.startdt
    assert timerange.stopdt
    first = timerange.startdt - timedelta(days=config["freqai"]["train_period_days"])
    return first, timerange.startdt, timerange.stopdt


def candle_findings(strategy: IStrategy, traded: list[str]) -> Iterator[Finding]:
    """Only notes: whether a lack stops the backtest shows once the strategy runs."""
    config, whole = strategy.config, []
    (first, _, end), kind = span_of(config), config["candle_type_def"]
    periods = config["freqai"]["feature_parameters"]["indicator_periods_candles"]
    series = [*((pair, strategy.timeframe, kind) for pair in traded), *declared_series(strategy)]
    for pair, timeframe, own in dict.fromkeys(series):
        length = timedelta(seconds=seconds_of(timeframe))
        start = first - max(strategy.startup_candle_count, *periods) * length
        dates = stored_candles(strategy, pair, timeframe, own)["date"]
        mode = ["--trading-mode", str(own)] * (own != kind)
        fix = download(pair, timeframe, start, *mode)
        if dates.empty:
            yield Finding(NOTE, f"{pair} has no {timeframe} candles. Run: {fix}")
        elif dates.iat[0] > start or dates.iat[-1] + 2 * length <= end:
            yield Finding(
                NOTE,
                f"{pair} {timeframe} runs from {moment(dates.iat[0])} to "
                f"{moment(dates.iat[-1])}. Warm-up, training and the timerange need "
                f"{moment(start)} to {moment(end)}. Unless it was listed late or delisted, "
                f"run: {fix}{' --prepend' * (dates.iat[0] > start)}",
            )
        elif (missing := (end - start) // length - dates.between(start, end, "left").sum()) > 0:
            yield Finding(
                NOTE, f"{pair} {timeframe} covers it all, with {count(missing, 'candle')} missing."
            )
        else:
            whole.append(f"{pair} {timeframe}")
    if whole:
        yield Finding(OK, f"{listed(whole)} cover{'s' * (len(whole) == 1)} it all.")


def funding_findings(
    strategy: IStrategy, settings: Settings, pairs: list[str], lacks: Lacks
) -> Iterator[Finding]:
    if not (series := funding_series(strategy)):
        return
    config, lines = strategy.config, []
    (_, start, end), kind = span_of(config), config["candle_type_def"]
    stored = ((p, stored_candles(strategy, p, strategy.timeframe, kind)["date"]) for p in pairs)
    within = ((p, d[d.between(settings.window_start(start), end)]) for p, d in stored if len(d))
    spans = {pair: (dates.iat[0], dates.iat[-1]) for pair, dates in within if len(dates)}
    for name, each in zip(("funding rates", "mark prices"), series, strict=True):
        if without := [pair for pair in spans if stored_candles(strategy, pair, *each).empty]:
            lines.append(
                f"{listed(without)}: there is no file of {name}. `freqtrade download-data` fetches "
                "them with the candles."
            )
    for pair, span in spans.items():
        lacks.funding(pair, stored_payments(pair, strategy), *span)
    lines += lacks.take()
    yield from (Finding(NOTE, line) for line in lines)
    if spans and not lines:
        yield Finding(OK, "Funding rates and mark prices cover it all.")


def exchange_findings(strategy: IStrategy, settings: Settings) -> Iterator[Finding]:
    config, limits = strategy.config, limits_of(strategy.config)
    name, parameters = config["exchange"]["name"], config["freqai"]["feature_parameters"]
    days = settings.training.history_days or settings.freqai.train_period_days
    wanted = "all history" if isinstance(days, str) else count(days, "day")
    warm_up = max(strategy.startup_candle_count, *parameters["indicator_periods_candles"])
    for timeframe in parameters["include_timeframes"] if limits.candles else ():
        left = max((limits.candles or 0) - warm_up, 0) * seconds_of(timeframe) / DAY
        if isinstance(days, str) or left < days:
            yield Finding(
                NOTE,
                f"{name} serves only its last {limits.candles:,} candles. After the warm-up "
                f"that is {left:,.1f} days of {timeframe}, and a window asks for {wanted}. "
                "Nothing earlier can be downloaded. A bot begins with what there is, and keeps "
                "every later candle.",
            )
    reach = limits.funding_days if str(config.get("trading_mode")) == "futures" else None
    if reach and (isinstance(days, str) or reach < days):
        yield Finding(
            NOTE,
            f"{name} serves about {reach} days of funding, and a window asks for {wanted}. Earlier "
            "funding counts as zero, unless it is stored.",
        )
