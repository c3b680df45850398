"""`freqai-ppo export`."""

from argparse import Namespace
from pathlib import Path

from freqai_ppo.cli.places import find_run, moment_of
from freqai_ppo.config.keys import WHITELIST
from freqai_ppo.errors import UserError
from freqai_ppo.files import write_atomically
from freqai_ppo.report.window_table import verdict_sentence
from freqai_ppo.storage import agent_file
from freqai_ppo.storage.store import Store
from freqai_ppo.storage.track_store import TrackStore
from freqai_ppo.text import listed, moment, printable


def export(arguments: Namespace) -> None:
    folders, back = find_run(arguments, arguments.run)
    folder = folders.records
    path = arguments.output or Path(f"{folder.name}.agent.zip")
    if path.exists() and not arguments.force:
        raise UserError(
            f"{path} exists, and a bot may be trading it. Name another, or pass --force."
        )
    store = Store(folders.models, bot=arguments.bot, records_root=folder)
    if arguments.bot:
        records = [agent.record for agent in store.agents()]
    else:
        records = [window.record for window in TrackStore(folder).backtest(back).windows]
    if arguments.at:
        records = [r for r in records if r.window.end <= moment_of("--at", arguments.at)]
    records = sorted(records, key=lambda record: record.window.end)
    # A bot's folder may hold agents of both kinds, and an export is of the later.
    latest = {r.owner: r for r in records if bool(r.pairs) == bool(records[-1].pairs)}
    if not latest:
        raise UserError(f"{folder} holds no agent{' from that date' * bool(arguments.at)}.")
    if WHITELIST in latest and arguments.pairs:
        raise UserError("This run has one agent for all pairs. Leave out --pairs.")
    if missing := [pair for pair in arguments.pairs or [] if pair not in latest]:
        raise UserError(
            f"There is no agent for {listed(missing)}, only for {listed(list(latest))}."
        )

    agents = []
    for pair in arguments.pairs or latest:
        if not (agent := store.agent(store.find(latest[pair]))):
            raise UserError(
                f"{store.path_of(latest[pair])} is missing or damaged. Run the backtest again "
                "without rl_config.frozen; a bot keeps only its last agents."
            )
        agents.append(agent)
    write_atomically(path, agent_file.export(agents))
    for record in (agent.record for agent in agents):
        trained = f"trained up to {moment(record.window.end)}"
        print(f"{printable(record.title)}: {trained}. {verdict_sentence(record.validation)}")
    print(f'Wrote {path}. To trade it, add to rl_config: "frozen": "{path.as_posix()}"')
