"""The costs, exits and slots of a `walk_forward`: its frames' own, but for what it is given."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from freqai_ppo.config.fields import Flag, between, check, number, whole
from freqai_ppo.config.settings import Settings
from freqai_ppo.data.pair import MarketSpec
from freqai_ppo.errors import UserError
from freqai_ppo.market.candles import seconds_of
from freqai_ppo.market.exits import Exits, TrailingStop, exits_of
from freqai_ppo.market.prices import Costs
from freqai_ppo.market.wallet import Wallet
from freqai_ppo.notebook.frames import FrameNotes
from freqai_ppo.storage.formats import made

# By freqtrade's name, the field of `TrailingStop` and what it takes
_TRAILING = {
    "trailing_stop_positive": ("positive", between(0, 1)),
    "trailing_stop_positive_offset": ("offset", between(0, 1)),
    "trailing_only_offset_is_reached": ("only_offset_is_reached", Flag),
}


@dataclass(frozen=True)
class GivenTerms:
    """The arguments of `walk_forward`, not yet checked. None keeps what the frames have."""

    fee: Any
    stoploss: Any
    minimal_roi: Any
    trailing_stop: Any
    trailing_stop_positive: Any
    trailing_stop_positive_offset: Any
    trailing_only_offset_is_reached: Any
    max_open_trades: Any
    can_short: Any

    def spec(self, pair: str, timeframe: str, notes: FrameNotes, settings: Settings) -> MarketSpec:
        """Return a pair's market."""
        costs = made(Costs, notes.costs) if notes.costs else Costs(fee=0)
        costs = replace(costs, slippage=float(settings.rl.slippage))
        if self.fee is not None:
            costs = replace(costs, fee=float(check("fee", self.fee, between(0, 0.1))))
        if self.stoploss is not None:
            share = number("a share below 0, such as -0.2", ge=-1, lt=0)
            costs = replace(costs, stoploss=float(check("stoploss", self.stoploss, share)))
        costs = replace(costs, exits=self._exits(costs, seconds_of(timeframe)))

        can_short = notes.can_short
        if self.can_short is not None:
            can_short = check("can_short", self.can_short, Flag)
        trading_mode = "futures" if can_short else notes.trading_mode
        actions = 3 if can_short else 2
        return MarketSpec(pair, timeframe, trading_mode, costs, actions, settings.training.levels)

    def wallet(self, notes: FrameNotes, pairs: list[str], settings: Settings) -> Wallet:
        """Return the frames' wallet, or for plain frames one that counts in stakes."""
        wallet = made(Wallet, notes.wallet) if notes.wallet else Wallet.of_stakes(pairs)
        if self.max_open_trades is not None:
            slots = len(pairs)
            if self.max_open_trades != -1:
                slots = check("max_open_trades", self.max_open_trades, whole(1))
            wallet = (
                replace(wallet, slots=slots) if notes.wallet else Wallet.of_stakes(pairs, slots)
            )
        return replace(wallet, volatility_target=settings.rl.volatility_target)

    def _exits(self, costs: Costs, candle_seconds: int) -> Exits | None:
        noted = costs.exits or Exits(0)
        roi = dict(noted.roi) if self.minimal_roi is None else _roi_table(self.minimal_roi)
        trailing = self._trailing(noted.trailing)
        if trailing and trailing.positive is None and costs.stoploss is None:
            raise UserError(
                "trailing_stop needs a distance: pass stoploss or trailing_stop_positive."
            )
        ignores = noted.ignore_roi_if_entry_signal
        return exits_of(candle_seconds, roi, trailing, ignore_roi_if_entry_signal=ignores)

    def _trailing(self, noted: TrailingStop | None) -> TrailingStop | None:
        changes = {
            field: check(name, getattr(self, name), kind)
            for name, (field, kind) in _TRAILING.items()
            if getattr(self, name) is not None
        }
        if self.trailing_stop is not None:
            is_on = check("trailing_stop", self.trailing_stop, Flag)
            return replace(noted or TrailingStop(), **changes) if is_on else None
        if changes and not noted:
            raise UserError("The trailing stop's settings need trailing_stop=True as well.")
        return noted and replace(noted, **changes)


def _roi_table(given: Any) -> dict[int, float]:
    """Return an ROI table by whole minutes, whose keys freqtrade also takes as text."""
    if not isinstance(given, Mapping) or not all(str(key).isdecimal() for key in given):
        raise UserError('minimal_roi must give a profit for whole minutes, such as {"0": 0.05}.')
    ratio = number("a profit, such as 0.05", ge=-1)
    return {int(key): check(f"minimal_roi[{key!r}]", value, ratio) for key, value in given.items()}
