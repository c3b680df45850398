"""How freqtrade will trade a pair: what the agent is told, and what it cannot be."""

from datetime import UTC, datetime

from freqtrade.data.converter import clean_ohlcv_dataframe
from freqtrade.data.history import get_datahandler
from freqtrade.enums import TRADE_MODES, CandleType, RunMode
from freqtrade.exchange import Exchange
from freqtrade.strategy import IStrategy
from pandas import DataFrame, Series

from freqai_ppo.config.settings import Settings
from freqai_ppo.data.pair import MarketSpec
from freqai_ppo.errors import UserError, logger
from freqai_ppo.market.prices import Costs

# These must not train, and have neither a pair list nor leverage tiers.
READ_ONLY = (RunMode.PLOT, RunMode.WEBSERVER)
_NEVER = 1e9  # a price move


def exchange_of(strategy: IStrategy) -> Exchange:
    exchange = strategy.dp._exchange
    assert exchange
    return exchange


def spec_of(pair: str, strategy: IStrategy, settings: Settings) -> MarketSpec:
    config, exchange = strategy.config, exchange_of(strategy)
    fee = config.get("fee")
    if fee is None:
        # The backtester charges every pair the first pair's fee.
        alone = strategy.dp.runmode in (*TRADE_MODES, *READ_ONLY)
        symbol = pair if alone else strategy.dp.current_whitelist()[0]
        fee = max(exchange.get_fee(symbol, taker_or_maker=side) for side in ("taker", "maker"))
    leverage, liquidation = 1.0, (_NEVER, _NEVER)
    mode = str(config.get("trading_mode", "spot"))
    if mode != "spot":
        stake = config["stake_amount"] if config["stake_amount"] != "unlimited" else 1000.0
        tiers = strategy.dp.runmode not in READ_ONLY
        most = exchange.get_max_leverage(pair, stake) if tiers else _NEVER
        leverage = _leverage(pair, strategy, most)
        if tiers and str(config.get("margin_mode")) == "isolated":
            long, short = (_liquidation(pair, exchange, stake, leverage, s) for s in (False, True))
            liquidation = long, short
    slippage, stoploss = float(settings.rl.slippage), float(strategy.stoploss)
    costs = Costs(float(fee), slippage, leverage, stoploss, liquidation)
    actions = 3 if strategy.can_short and mode != "spot" else 2
    return MarketSpec(pair, config["timeframe"], mode, costs, actions, settings.training.levels)


def funding_series(strategy: IStrategy) -> list[tuple[str, CandleType]]:
    """The timeframes and kinds of candles that funding is made of: rates, then mark prices."""
    if str(strategy.config.get("trading_mode", "spot")) != "futures":
        return []
    option = exchange_of(strategy).get_option
    return [
        (option("funding_fee_timeframe"), CandleType.FUNDING_RATE),
        (option("mark_ohlcv_timeframe"), CandleType.from_string(option("mark_ohlcv_price"))),
    ]


def stored_candles(strategy: IStrategy, pair: str, timeframe: str, kind: CandleType) -> DataFrame:
    handler = get_datahandler(strategy.config["datadir"], strategy.config.get("dataformat_ohlcv"))
    return handler.ohlcv_load(pair, timeframe, kind, fill_missing=False, warn_no_data=False)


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
    """One warning for all that will close or block trades without the agent's having learnt it."""
    in_use = {
        "minimal_roi": any(ratio < 10 for ratio in strategy.minimal_roi.values()),
        "custom_roi": getattr(strategy, "use_custom_roi", False),
        "trailing_stop": strategy.trailing_stop,
        "custom_stoploss": strategy.use_custom_stoploss,
        "custom_exit": type(strategy).custom_exit is not IStrategy.custom_exit,
        "exit_profit_only": strategy.exit_profit_only,
        "use_exit_signal: false": not strategy.use_exit_signal,
        "protections": strategy.protections,
        "limit orders": "limit" in (strategy.order_types["entry"], strategy.order_types["exit"]),
    }
    if not (names := [name for name, used in in_use.items() if used]):
        return None
    return (
        f"The agent is trained and judged without {', '.join(names)}. Trades will differ from "
        "what its verdict and the summary describe; freqtrade's own tables include them."
    )


def _leverage(pair: str, strategy: IStrategy, most: float) -> float:
    def asked(side: str) -> float:
        moment = datetime(2024, 1, 1, tzinfo=UTC)
        return strategy.leverage(
            pair=pair,
            current_time=moment,
            current_rate=1.0,
            proposed_leverage=1.0,
            max_leverage=most,
            entry_tag=None,
            side=side,
        )

    try:
        wanted = {float(asked("long")), float(asked("short"))}
    except Exception as error:
        raise UserError(
            f"The strategy's leverage() fails before any candle is analysed ({error!r}). The agent "
            "trains at one leverage: return your usual one when there is no dataframe yet."
        ) from error
    if len(wanted) > 1:
        logger.warning("%s: leverage differs by side, and the agent trains with the higher.", pair)
    return min(max(*wanted, 1.0), float(most))


def _liquidation(
    pair: str, exchange: Exchange, stake: float, leverage: float, short: bool
) -> float:
    """The adverse move from a price of one, by the formula that the backtester uses."""
    price = exchange.dry_run_liquidation_price(
        pair, 1.0, short, stake * leverage, stake, leverage, stake, []
    )
    return _NEVER if price is None else abs(1 - price) * (1 - exchange.liquidation_buffer)
