"""Predictions for `plot-dataframe` and FreqUI's charts, which neither train nor record."""

from collections.abc import Iterator

from freqtrade.configuration import TimeRange
from freqtrade.strategy import IStrategy
from pandas import DataFrame

from freqai_ppo.agent.agent import Agent
from freqai_ppo.config.keys import RECORD
from freqai_ppo.data.pair import PairData
from freqai_ppo.data.window import Panel, Split
from freqai_ppo.errors import UserError, logger
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.freqai.backtest.loader import returned_frame, splits_of
from freqai_ppo.freqai.backtest.predicted import Predicted
from freqai_ppo.freqai.features.maker import FeatureMaker
from freqai_ppo.freqai.features.other_series import find_gaps
from freqai_ppo.freqai.market import spec_of, stored_payments
from freqai_ppo.hashing import digest
from freqai_ppo.storage.store import Store
from freqai_ppo.storage.track_store import TrackStore
from freqai_ppo.text import moment
from freqai_ppo.walkforward.frozen import Frozen
from freqai_ppo.walkforward.loop import WalkForward
from freqai_ppo.walkforward.paper import predictions_of


def plotted(
    given: DataFrame, pair: str, strategy: IStrategy, loop: WalkForward, frozen: Frozen | None
) -> DataFrame:
    """Return a pair's frame with the predictions of the frozen agent, or else of a stored run."""
    assert loop.store
    gaps = find_gaps(given, pair, strategy)
    frame = FeatureMaker(strategy).on_real_strategy(given, pair, gaps)
    spec = spec_of(pair, strategy, loop.settings)
    data = loop.pair_data(frame, spec, stored_payments(pair, strategy), gaps)
    predicted = Predicted(strategy.timeframe, loop.settings.training.levels)
    track = _charted_run(strategy, loop.store)
    if frozen:
        agents = list(frozen.walk([Panel(data)], splits_of(strategy, loop.settings)))
    else:
        agents = list(_stored_agents(track, data, loop.store)) if track else []
        if track and loop.settings.rl.trade_when == RECORD:
            predicted.gate = track.gate
        if not agents:
            logger.warning(
                "%s has no stored agent with these features from %s on. Run a backtest first.",
                pair,
                moment(data.dates[0]),
            )
    for agent, panel, split in agents:
        predicted.add(panel, split, predictions_of(agent, panel, split))
    for window in track.windows if track else ():
        if window.claims is not None:
            predicted.take_volatility(window)
    return predicted.added_to(returned_frame(frame, pair, loop), pair)


def _charted_run(strategy: IStrategy, store: Store) -> TrackRecord | None:
    """Return the stored run that best fits the plot's strategy and dates, if there is any."""
    dates = TimeRange.parse_timerange(strategy.config.get("timerange"))
    runs = TrackStore(store.records_root)
    try:
        return runs.charted(digest(strategy.__source__), dates.startts, dates.stopts)
    except UserError:
        return None


def _stored_agents(
    track: TrackRecord, data: PairData, store: Store
) -> Iterator[tuple[Agent, Panel, Split]]:
    """Yield those of a run's agents that traded some of these candles, and fit their features."""
    panel = Panel(data)
    for window in track.windows:
        split = Split(window.start, window.start, window.until)
        if window.record.pair != data.spec.pair or not panel.trades_in(split):
            continue
        agent = store.agent(store.find(window.record))
        if agent and not agent.misfit(data.spec, data.names, data.width):
            yield agent, panel, split
