"""The doctor's checks of the data: what is stored, and what the exchange would serve."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from freqtrade.configuration import TimeRange
from freqtrade.constants import Config
from freqtrade.data.history import get_datahandler
from freqtrade.enums import TradingMode
from freqtrade.plugins.pairlist.pairlist_helpers import expand_pairlist
from freqtrade.strategy import IStrategy

from freqai_ppo.config.settings import Settings
from freqai_ppo.data.lacks import Lacks
from freqai_ppo.errors import UserError
from freqai_ppo.freqai.finding import NOTE, OK, PROBLEM, Finding
from freqai_ppo.freqai.market import funding_series, option_of, stored_candles, stored_payments
from freqai_ppo.market.candles import DAY, seconds_of
from freqai_ppo.replay.limits import limits_of
from freqai_ppo.text import count, moment


def pairs_of(config: Config) -> list[str]:
    """The whitelist less the blacklist. With no exchange to ask, patterns match stored pairs."""
    handler = get_datahandler(config["datadir"], config.get("dataformat_ohlcv"))
    mode = TradingMode(config.get("trading_mode", "spot"))
    series = handler.ohlcv_get_available_data(config["datadir"], mode)
    staked = f"/{config['stake_currency']}"
    stored = sorted({pair for pair, *_ in series if pair.split(":")[0].endswith(staked)})
    try:
        pairs = [
            pair
            for entry in config["exchange"]["pair_whitelist"]
            for pair in expand_pairlist([entry], stored) or [entry]
        ]
        banned = expand_pairlist(config["exchange"].get("pair_blacklist", []), pairs)
    except ValueError as error:
        raise UserError(f"{error}. Mend that entry of the pair list.") from error
    if not (pairs := [pair for pair in dict.fromkeys(pairs) if pair not in banned]):
        raise UserError("pair_whitelist has no pair that is not in pair_blacklist. Add one.")
    return pairs


def span_of(config: Config) -> tuple[datetime, datetime, datetime]:
    """When the first training begins, when trading does, and when it ends."""
    timerange = TimeRange.parse_timerange(config["timerange"])
    assert timerange.startdt
    assert timerange.stopdt
    first = timerange.startdt - timedelta(days=config["freqai"]["train_period_days"])
    return first, timerange.startdt, timerange.stopdt


def candle_findings(config: Config, strategy: IStrategy, traded: list[str]) -> Iterator[Finding]:
    parameters, (first, _, end) = config["freqai"]["feature_parameters"], span_of(config)
    warm_up = max(strategy.startup_candle_count, *parameters["indicator_periods_candles"])
    pairs = dict.fromkeys([*traded, *parameters["include_corr_pairlist"]])
    for pair in pairs:
        for timeframe in parameters["include_timeframes"]:
            length = timedelta(seconds=seconds_of(timeframe))
            start = first - warm_up * length
            dates = stored_candles(strategy, pair, timeframe, config["candle_type_def"])["date"]
            fix = f"freqtrade download-data -p {pair} -t {timeframe} --timerange {start:%Y%m%d}-"
            if dates.empty:
                yield Finding(PROBLEM, f"{pair} has no {timeframe} candles. Run: {fix}")
            elif dates.iat[0] > start or dates.iat[-1] + length < end:
                yield Finding(
                    PROBLEM,
                    f"{pair} {timeframe} runs from {moment(dates.iat[0])} to "
                    f"{moment(dates.iat[-1])}. Warm-up, training and the timerange need "
                    f"{moment(start)} to {moment(end)}. Unless it was listed late or delisted, "
                    f"run: {fix}{' --prepend' * (dates.iat[0] > start)}",
                )
            else:
                present = int(dates.between(start, end, "left").sum())
                missing = round((end - start) / length) - present
                gaps = f", with {count(missing, 'candle')} missing" * (missing > 0)
                yield Finding(NOTE if gaps else OK, f"{pair} {timeframe} covers it all{gaps}.")


def funding_findings(
    strategy: IStrategy, settings: Settings, pairs: list[str]
) -> Iterator[Finding]:
    if not funding_series(strategy):
        return
    config, lacks, checked = strategy.config, Lacks(), False
    (_, start, end), kind = span_of(config), config["candle_type_def"]
    for pair in pairs:
        dates = stored_candles(strategy, pair, strategy.timeframe, kind)["date"]
        if len(dates) and len(dates := dates[dates.between(settings.window_start(start), end)]):
            lacks.funding(pair, stored_payments(pair, strategy), dates.iat[0], dates.iat[-1])
            checked = True
    lines = lacks.take()
    yield from (Finding(NOTE, line) for line in lines)
    if checked and not lines:
        yield Finding(OK, "Funding rates and mark prices cover it all.")


def exchange_findings(strategy: IStrategy, settings: Settings) -> Iterator[Finding]:
    config, limits = strategy.config, limits_of(strategy.config)
    name, parameters = config["exchange"]["name"], config["freqai"]["feature_parameters"]
    if not (option_of(strategy, "ohlcv_has_history") or settings.freqai.override_exchange_checks):
        yield Finding(PROBLEM, f"FreqAI refuses {name}. Set freqai.override_exchange_checks: true.")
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
    reach = limits.funding_days if funding_series(strategy) else None
    if reach and (isinstance(days, str) or reach < days):
        yield Finding(
            NOTE,
            f"{name} serves about {reach} days of funding, and a window asks for {wanted}. Earlier "
            "funding counts as zero, unless it is stored.",
        )
