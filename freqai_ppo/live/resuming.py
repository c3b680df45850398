"""Whether a starting bot can go on with a stored agent, or must train anew."""

from dataclasses import replace
from datetime import timedelta

from pandas import DataFrame

from freqai_ppo.agent.agent import Agent
from freqai_ppo.data.pair import MarketSpec, feature_array
from freqai_ppo.errors import UserError, logger
from freqai_ppo.live.background import in_thread
from freqai_ppo.live.host import Host
from freqai_ppo.live.scheduler import PairState
from freqai_ppo.market.candles import seconds_of
from freqai_ppo.storage.fingerprint import changes, setup_parts
from freqai_ppo.text import listed, moment
from freqai_ppo.walkforward.loop import WalkForward

PATIENCE = 60  # seconds for loading a stored agent's window again


def resume_agent(
    pair: PairState, frame: DataFrame, names: tuple[str, ...], loop: WalkForward, host: Host
) -> None:
    """Give a pair's agent state the newest stored agent, as far as that still fits, and log why.

    After a change of settings, it trades until the retrain has ended. After a change of its
    features or their values, it does not. `frame` has the features `names`, as agents know them.
    """
    assert loop.store
    state = pair.agent_state
    agent = loop.store.newest_agent(state.name)
    if not agent:
        return
    state.previous = agent
    config = loop.settings.training
    misfit = agent.misfit(pair.spec, names, config.conv_width)
    if misfit:
        logger.info("%s: retraining, since the stored agent does not fit: %s.", state.name, misfit)
        return

    specs = _trained_specs(agent, pair.spec, host)
    parts = setup_parts(specs, names, config, loop.trainer.reward, loop.code)
    changed = changes(agent.record.fingerprint_parts, parts)
    edited = _edited_features(agent, pair.spec, frame, loop, host)
    trained_until = agent.record.window.end
    if edited:
        changed = changed or f"the values of {listed(edited)}"
    elif trained_until > pair.now:
        changed = changed or "the clock"
    else:
        state.agent = agent
    state.stale = bool(changed)
    if changed:
        logger.info("%s: retraining, since %s changed.", state.name, changed)
    else:
        logger.info("%s: going on with the agent of %s.", state.name, moment(trained_until))


def drifted_features(agent: Agent, pair: str, frame: DataFrame) -> list[str]:
    """Return the features whose values on the agent's last candle are not its training's.

    The list is empty if that candle is not in the frame's later half: earlier, indicators may
    still be warming up.
    """
    trained_until = agent.record.window.end
    last_trained = trained_until - timedelta(seconds=seconds_of(agent.record.timeframe))
    row = int((frame["date"] < trained_until).sum()) - 1
    if row < len(frame) // 2 or frame["date"].iat[-1] < last_trained:
        return []
    return agent.drifted(pair, feature_array(frame.iloc[row : row + 1], agent.features, 1)[0])


def _trained_specs(agent: Agent, spec: MarketSpec, host: Host) -> list[MarketSpec]:
    """Return today's markets of the pairs that an agent was trained on.

    A pair that has joined or left the whitelist is no change, and waits for the next retrain.
    """
    specs = []
    for pair, costs in agent.record.pairs.items():
        as_trained = replace(spec, pair=pair, costs=costs)
        try:
            specs.append(host.spec(pair) if pair in host.whitelist() else as_trained)
        except UserError:  # that pair's own decision will show it
            specs.append(as_trained)
    return specs or [spec]  # only a shared agent lists its pairs


def _edited_features(
    agent: Agent, spec: MarketSpec, frame: DataFrame, loop: WalkForward, host: Host
) -> list[str]:
    """Return the features whose formulas have changed since an agent's training.

    One that only depends on where its history starts has other values in the bot's short frame
    too. So the agent's window is loaded again to tell them apart.
    """
    drifted = drifted_features(agent, spec.pair, frame)
    if not drifted:
        return []
    window = agent.record.window
    settings = loop.settings
    start = settings.window_start(window.end) if settings.training.history_days else window.start
    try:
        data = in_thread(lambda: host.load(spec, start, window.end)).result(PATIENCE)
    except (UserError, OSError):  # a timeout is an OSError too
        return drifted
    return agent.drifted(spec.pair, data.in_order(agent.features).features[-1])
