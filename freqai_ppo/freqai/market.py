"""How freqtrade will trade a pair: what the agent is told, and what it cannot be."""

from functools import cache, partial
from typing import Any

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
from freqai_ppo.errors import UserError, logger
from freqai_ppo.freqai.checks.source import is_users
from freqai_ppo.freqai.internals import exchange_of
from freqai_ppo.freqai.leverage import leverage_of, leverage_varies
from freqai_ppo.market.prices import Costs

# These must not train, and have neither a pair list nor leverage tiers.
READ_ONLY = (RunMode.PLOT, RunMode.WEBSERVER)
TRADED = (CandleType.SPOT, CandleType.FUTURES)
_NEVER = 1e9  # a price move


def whitelist_of(strategy: IStrategy) -> list[str]:
    """With its patterns expanded, where freqtrade has a pair list."""
    if hasattr(strategy, "dp") and strategy.dp.runmode not in READ_ONLY:
        return strategy.dp.current_whitelist()
    return strategy.config["exchange"].get("pair_whitelist", [])


def option_of(strategy: IStrategy, name: str) -> Any:
    return exchange_of(strategy).get_option(name)


def spec_of(pair: str, strategy: IStrategy, settings: Settings) -> MarketSpec:
    config, exchange = strategy.config, exchange_of(strategy)
    leverage, liquidation = 1.0, (_NEVER, _NEVER)
    mode = str(config.get("trading_mode", "spot"))
    if mode != "spot":
        stake = config["stake_amount"] if config["stake_amount"] != "unlimited" else 1000.0
        tiers = strategy.dp.runmode not in READ_ONLY
        most = exchange.get_max_leverage(pair, stake) if tiers else _NEVER
        leverage = leverage_of(pair, strategy, most)
        if tiers and str(config.get("margin_mode")) == "isolated":
            long, short = (_liquidation(pair, exchange, stake, leverage, s) for s in (False, True))
            liquidation = long, short
    slippage, stoploss = float(settings.rl.slippage), float(strategy.stoploss)
    costs = Costs(_fee(pair, strategy), slippage, leverage, stoploss, liquidation)
    actions = 3 if strategy.can_short and mode != "spot" else 2
    return MarketSpec(pair, config["timeframe"], mode, costs, actions, settings.training.levels)


def funding_series(strategy: IStrategy) -> list[tuple[str, CandleType]]:
    """The timeframes and kinds of candles that funding is made of: rates, then mark prices."""
    if str(strategy.config.get("trading_mode", "spot")) != "futures":
        return []
    option = partial(option_of, strategy)
    return [
        (option("funding_fee_timeframe"), CandleType.FUNDING_RATE),
        (option("mark_ohlcv_timeframe"), CandleType.from_string(option("mark_ohlcv_price"))),
    ]


def stored_candles(strategy: IStrategy, pair: str, timeframe: str, kind: CandleType) -> DataFrame:
    handler = get_datahandler(strategy.config["datadir"], strategy.config.get("dataformat_ohlcv"))
    return handler.ohlcv_load(pair, timeframe, kind, fill_missing=False, warn_no_data=False)


def stored_pairs(config: Config) -> list[str]:
    handler = get_datahandler(config["datadir"], config.get("dataformat_ohlcv"))
    modes = (TradingMode.SPOT, TradingMode.FUTURES)
    found = (handler.ohlcv_get_available_data(config["datadir"], mode) for mode in modes)
    return sorted({pair for series in found for pair, *_ in series})


def payments(strategy: IStrategy, series: list[DataFrame]) -> Series | None:
    """What a long pays for each coin, by date, from the candles of `funding_series`."""
    if not series or series[1].empty:
        return None
    rate = strategy.config.get("futures_funding_rate")
    # The backtester fills holes in the mark prices, and so charges the rates that fall in them.
    timeframe = funding_series(strategy)[1][0]
    marks = clean_ohlcv_dataframe(
        series[1], timeframe, "mark", fill_missing=True, drop_incomplete=False
    )
    both = Exchange.combine_funding_and_mark(series[0], marks, rate)
    return (both["open_fund"] * both["open_mark"]).set_axis(both["date"]).dropna()


def stored_payments(pair: str, strategy: IStrategy) -> Series | None:
    series = [stored_candles(strategy, pair, *each) for each in funding_series(strategy)]
    return payments(strategy, series)


def unknown_rules(strategy: IStrategy) -> str | None:
    """One warning for them all."""
    if not (names := rules_of(strategy)):
        return None
    return (
        f"The agent is trained and judged without {', '.join(names)}. Trades will differ from "
        "what its verdict and the summary describe; freqtrade's own tables include them."
    )


def rules_of(strategy: IStrategy) -> list[str]:
    """All that will close or block trades without the agent's having learnt it."""
    sized = lookup(strategy.config, "freqai.rl_config.sizing") is not None
    adjusts = strategy.position_adjustment_enable
    in_use = {
        "minimal_roi": any(ratio < 10 for ratio in strategy.minimal_roi.values()),
        "custom_roi": getattr(strategy, "use_custom_roi", False),
        "trailing_stop": strategy.trailing_stop,
        "custom_stoploss": strategy.use_custom_stoploss,
        "custom_exit": is_users(strategy.custom_exit),
        "confirm_trade_entry": is_users(strategy.confirm_trade_entry),
        "confirm_trade_exit": is_users(strategy.confirm_trade_exit),
        "exit_profit_only": strategy.exit_profit_only,
        "use_exit_signal: false": not strategy.use_exit_signal,
        "protections": strategy.protections,
        "limit orders": "limit" in (strategy.order_types["entry"], strategy.order_types["exit"]),
        "position_stacking": strategy.config.get("position_stacking"),
        "position_adjustment_enable: false, which ends resizing": sized and not adjusts,
        "adjust_trade_position": adjusts and is_users(strategy.adjust_trade_position),
        "a leverage that changes from trade to trade": leverage_varies(
            strategy, whitelist_of(strategy)
        ),
    }
    return [name for name, used in in_use.items() if used]


def check_warm_up(strategy: IStrategy) -> None:
    """A bot's frame is sized by startup_candle_count alone, and a backtest's by the periods too."""
    config, exchange = strategy.config, exchange_of(strategy)
    parameters = config["freqai"]["feature_parameters"]
    longest = max(parameters["indicator_periods_candles"])
    for timeframe in parameters["include_timeframes"]:
        page = exchange.ohlcv_candle_limit(timeframe, config["candle_type_def"])
        held = page * exchange.required_candle_call_count - 1
        if longest > strategy.startup_candle_count and longest >= held:
            raise UserError(
                f"indicator_periods_candles has {longest}, but on {exchange.name} this bot would "
                f"begin with {held} candles of {timeframe}, and its features would be NaN. Set the "
                f"strategy's startup_candle_count to {longest + 1} or more."
            )


def _fee(pair: str, strategy: IStrategy) -> float:
    given, mode = strategy.config.get("fee"), strategy.dp.runmode
    if given is not None and mode != RunMode.LIVE:
        return float(given)
    # The backtester charges every pair the first pair's fee.
    symbol = pair if mode in (*TRADE_MODES, *READ_ONLY) else strategy.dp.current_whitelist()[0]
    exchange = exchange_of(strategy)
    listed = max(exchange.get_fee(symbol, taker_or_maker=side) for side in ("taker", "maker"))
    if given is not None and given < listed:
        _warn_once(
            f'The config has "fee": {given:g}, and {exchange.name} lists {listed:g}. Agents are '
            "trained and judged at the config's. Remove it, unless that is what you really pay."
        )
    return float(listed if given is None else given)


def _liquidation(
    pair: str, exchange: Exchange, stake: float, leverage: float, short: bool
) -> float:
    """The adverse move from a price of one, by the formula that the backtester uses."""
    try:
        price = exchange.dry_run_liquidation_price(
            pair, 1.0, short, stake * leverage, stake, leverage, stake, []
        )
    except DependencyException:  # freqtrade, too, trades it without one
        _warn_once(f"{pair} has no leverage tiers yet, so its agent knows no liquidation price.")
        return _NEVER
    return _NEVER if price is None else abs(1 - price) * (1 - exchange.liquidation_buffer)


@cache
def _warn_once(text: str) -> None:
    logger.warning(text)
