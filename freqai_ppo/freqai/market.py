"""How freqtrade will trade a pair: its costs, its exits and its funding."""

from functools import cache

import numpy as np
from freqtrade.constants import Config
from freqtrade.data.converter import clean_ohlcv_dataframe
from freqtrade.data.history import get_datahandler
from freqtrade.enums import TRADE_MODES, CandleType, RunMode, TradingMode
from freqtrade.exceptions import DependencyException
from freqtrade.exchange import Exchange
from freqtrade.strategy import IStrategy
from pandas import DataFrame, Series

from freqai_ppo.config.fields import lookup
from freqai_ppo.config.settings import Settings
from freqai_ppo.data.pair import MarketSpec
from freqai_ppo.data.schedule import times_of
from freqai_ppo.errors import UserError, logger
from freqai_ppo.freqai.internals import exchange_of
from freqai_ppo.freqai.leverage import leverage_of
from freqai_ppo.freqai.rehearsal.terms import Terms
from freqai_ppo.market.candles import seconds_of
from freqai_ppo.market.exits import Exits, TrailingStop, exits_of
from freqai_ppo.market.prices import Costs
from freqai_ppo.market.risk import VOLATILITY_CANDLES

# These modes must not train, and have neither a pair list nor leverage tiers.
READ_ONLY = (RunMode.PLOT, RunMode.WEBSERVER)
TRADED = (CandleType.SPOT, CandleType.FUTURES)  # as opposed to mark prices, funding rates and such

_NEVER = 1e9  # a price move that never comes
_ANY_LEVERAGE = 1e9
_TYPICAL_STAKE = 1000.0  # picks the leverage tier where the stake is "unlimited"


def trading_mode(config: Config) -> str:
    """Return "spot", "margin" or "futures"."""
    return str(config.get("trading_mode", "spot"))


def whitelist_of(strategy: IStrategy) -> list[str]:
    """Return the traded pairs, with patterns expanded wherever freqtrade has a pair list."""
    if hasattr(strategy, "dp") and strategy.dp.runmode not in READ_ONLY:
        return strategy.dp.current_whitelist()
    return strategy.config["exchange"].get("pair_whitelist", [])


def spec_of(pair: str, strategy: IStrategy, settings: Settings) -> MarketSpec:
    """Return the terms on which freqtrade trades a pair: its costs, its stop and its sides."""
    config = strategy.config
    mode = trading_mode(config)
    leverage, liquidation = _margin_terms(pair, strategy)
    costs = Costs(
        _fee(pair, strategy),
        float(settings.rl.slippage),
        leverage,
        float(strategy.stoploss),
        liquidation,
        strategy_exits(strategy),
    )
    actions = 3 if strategy.can_short and mode != "spot" else 2
    return MarketSpec(pair, config["timeframe"], mode, costs, actions, settings.training.levels)


def strategy_exits(strategy: IStrategy) -> Exits | None:
    """Return the strategy's ROI table and trailing stop, or None if it has neither."""
    trailing = None
    if strategy.trailing_stop:
        timeouts = strategy.config.get("unfilledtimeout") or {}
        timeout = timeouts.get("exit")
        if timeout is not None and timeouts.get("unit") == "seconds":
            timeout /= 60
        positive = strategy.trailing_stop_positive
        trailing = TrailingStop(
            positive=None if positive is None else float(positive),
            offset=float(strategy.trailing_stop_positive_offset or 0),
            only_offset_is_reached=bool(strategy.trailing_only_offset_is_reached),
            order_timeout=None if timeout is None else float(timeout),
        )
    return exits_of(
        seconds_of(strategy.timeframe),
        strategy.minimal_roi,
        trailing,
        ignore_roi_if_entry_signal=bool(strategy.ignore_roi_if_entry_signal),
    )


def _fee(pair: str, strategy: IStrategy) -> float:
    """Return the fee of one order, as a share of its value: the config's, or the exchange's."""
    configured = strategy.config.get("fee")
    runmode = strategy.dp.runmode
    if configured is not None and runmode != RunMode.LIVE:
        return float(configured)

    if runmode not in (*TRADE_MODES, *READ_ONLY):
        pair = strategy.dp.current_whitelist()[0]  # the backtester charges all the first one's fee
    exchange = exchange_of(strategy)
    listed = max(exchange.get_fee(pair, taker_or_maker=side) for side in ("taker", "maker"))
    if configured is None:
        return float(listed)
    if configured < listed:
        _warn_once(
            f'The config has "fee": {configured:g}, and {exchange.name} lists {listed:g}. Agents '
            "are trained and judged at the config's. Remove it, unless that is what you really pay."
        )
    return float(configured)


def _margin_terms(pair: str, strategy: IStrategy) -> tuple[float, tuple[float, float]]:
    """Return a pair's leverage, and the price moves that liquidate a long and a short."""
    config = strategy.config
    never_liquidated = (_NEVER, _NEVER)
    if trading_mode(config) == "spot":
        return 1.0, never_liquidated
    if strategy.dp.runmode in READ_ONLY:
        return leverage_of(pair, strategy, _ANY_LEVERAGE), never_liquidated

    exchange = exchange_of(strategy)
    stake = _TYPICAL_STAKE if config["stake_amount"] == "unlimited" else config["stake_amount"]
    leverage = leverage_of(pair, strategy, exchange.get_max_leverage(pair, stake))
    if str(config.get("margin_mode")) != "isolated":
        return leverage, never_liquidated
    match Terms.of(config).margins.get(pair):
        case (known_at, (long, short)) if known_at == leverage:
            return leverage, (long, short)
    long = _liquidating_move(pair, exchange, stake, leverage, is_short=False)
    short = _liquidating_move(pair, exchange, stake, leverage, is_short=True)
    return leverage, (long, short)


def _liquidating_move(
    pair: str, exchange: Exchange, stake: float, leverage: float, *, is_short: bool
) -> float:
    """Return the adverse move, as a share of the entry price, at which freqtrade liquidates."""
    try:
        price = exchange.dry_run_liquidation_price(
            pair=pair,
            open_rate=1.0,
            is_short=is_short,
            amount=stake * leverage,
            stake_amount=stake,
            leverage=leverage,
            wallet_balance=stake,
            open_trades=[],
        )
    except DependencyException:  # freqtrade, too, trades the pair without one
        _warn_once(f"{pair} has no leverage tiers yet, so its agent knows no liquidation price.")
        return _NEVER
    if price is None:
        return _NEVER
    return abs(1 - price) * (1 - exchange.liquidation_buffer)


@cache
def _warn_once(text: str) -> None:
    logger.warning(text)


def stored_candles(strategy: IStrategy, pair: str, timeframe: str, kind: CandleType) -> DataFrame:
    """Return all of a series that the data folder holds, with its holes left open."""
    handler = get_datahandler(strategy.config["datadir"], strategy.config.get("dataformat_ohlcv"))
    return handler.ohlcv_load(pair, timeframe, kind, fill_missing=False, warn_no_data=False)


def stored_pairs(config: Config) -> list[str]:
    """Return the spot and futures pairs that have any file in the data folder."""
    datadir = config["datadir"]
    handler = get_datahandler(datadir, config.get("dataformat_ohlcv"))
    pairs = set()
    for mode in (TradingMode.SPOT, TradingMode.FUTURES):
        pairs |= {pair for pair, _, _ in handler.ohlcv_get_available_data(datadir, mode)}
    return sorted(pairs)


def funding_series(strategy: IStrategy) -> list[tuple[str, CandleType]]:
    """Return the timeframe and kind of the funding rates and the mark prices. Spot has none."""
    if trading_mode(strategy.config) != "futures":
        return []
    option = exchange_of(strategy).get_option
    return [
        (option("funding_fee_timeframe"), CandleType.FUNDING_RATE),
        (option("mark_ohlcv_timeframe"), CandleType.from_string(option("mark_ohlcv_price"))),
    ]


def payments(strategy: IStrategy, series: list[DataFrame]) -> Series | None:
    """Return the funding that a long pays for each coin, by date, in the quote currency.

    `series` holds the candles of `funding_series`. Without mark prices there is no answer.
    """
    if not series:
        return None
    rates, marks = series
    if marks.empty:
        return None
    default_rate = strategy.config.get("futures_funding_rate")
    if default_rate is not None or not np.isin(times_of(rates), times_of(marks)).all():
        # The backtester fills holes in the mark prices, and so charges the rates that fall in them.
        mark_timeframe = exchange_of(strategy).get_option("mark_ohlcv_timeframe")
        marks = clean_ohlcv_dataframe(
            marks, mark_timeframe, "mark", fill_missing=True, drop_incomplete=False
        )
    combined = Exchange.combine_funding_and_mark(rates, marks, default_rate)
    return (combined["open_fund"] * combined["open_mark"]).set_axis(combined["date"]).dropna()


def stored_payments(pair: str, strategy: IStrategy) -> Series | None:
    """Return a pair's funding payments, from the rates and mark prices in the data folder."""
    series = [
        stored_candles(strategy, pair, timeframe, kind)
        for timeframe, kind in funding_series(strategy)
    ]
    return payments(strategy, series)


def warm_up_candles(strategy: IStrategy) -> int:
    """Return the candles of each timeframe that a backtest loads before its first training row."""
    periods = strategy.config["freqai"]["feature_parameters"]["indicator_periods_candles"]
    return max(strategy.startup_candle_count, *periods)


def check_warm_up(strategy: IStrategy) -> None:
    """Raise if a bot would hold too few candles for the longest indicator period, or its stakes.

    A bot's frame is sized by `startup_candle_count` alone, and a backtest's by the periods too.
    """
    config = strategy.config
    exchange = exchange_of(strategy)
    parameters = config["freqai"]["feature_parameters"]
    longest = max(parameters["indicator_periods_candles"])
    for timeframe in parameters["include_timeframes"]:
        held = _held_by_a_bot(strategy, timeframe)
        if longest > strategy.startup_candle_count and longest >= held:
            raise UserError(
                f"indicator_periods_candles has {longest}, but on {exchange.name} this bot would "
                f"begin with {held} candles of {timeframe}, and its features would be NaN. Set the "
                f"strategy's startup_candle_count to {longest + 1} or more."
            )
    has_target = lookup(config, "freqai.rl_config.volatility_target")
    held = _held_by_a_bot(strategy, config["timeframe"])
    if has_target and held <= VOLATILITY_CANDLES:
        raise UserError(
            f"rl_config.volatility_target needs {VOLATILITY_CANDLES + 1} candles, but on "
            f"{exchange.name} this bot would begin with {held}. Set the strategy's "
            f"startup_candle_count to {VOLATILITY_CANDLES + 1} or more."
        )


def _held_by_a_bot(strategy: IStrategy, timeframe: str) -> int:
    """Return how many closed candles a bot begins with. The last that it gets is still forming."""
    exchange = exchange_of(strategy)
    page = exchange.ohlcv_candle_limit(timeframe, strategy.config["candle_type_def"])
    return page * exchange.required_candle_call_count - 1
