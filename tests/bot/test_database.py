"""Reading a real database while another thread closes a trade, as /forceexit does."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from freqtrade.persistence import Order, Trade, init_db

from freqai_ppo import AgentStrategy
from freqai_ppo.freqai.bot.database import TradeReader


def test_a_trade_that_closes_while_the_loop_holds_it_is_read_again(tmp_path, monkeypatch):
    monkeypatch.setattr(Trade, "use_db", True)
    init_db(f"sqlite:///{tmp_path}/trades.sqlite")
    now = datetime.now(UTC)
    figures = {"amount": 1, "stake_amount": 100, "open_rate": 100, "fee_open": 0, "fee_close": 0}
    trade = Trade(pair="A/X", exchange="binance", open_date=now, **figures)
    order = {"id": "1", "status": "closed", "side": "buy", "price": 100, "amount": 1, "filled": 1}
    trade.orders.append(Order.parse_from_ccxt_object(order, "A/X", "buy"))
    Trade.session.add(trade)
    Trade.commit()

    def force_exit():
        (held,) = Trade.get_open_trades()
        held.is_open = False
        held.close_profit_abs = -20.0
        Trade.commit()
        Trade.session.remove()

    reader = TradeReader(AgentStrategy)
    assert reader.refresh()
    assert Trade.get_open_trades() == [trade]
    with ThreadPoolExecutor(1) as thread:
        thread.submit(force_exit).result()
    reader.refresh()
    Trade.commit()  # the end of freqtrade's loop
    reader.refresh()
    assert [each.profit for each in reader.trades] == [-20]
    assert not reader.refresh()
    Trade.session.remove()
