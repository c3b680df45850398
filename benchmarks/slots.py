"""What it gains to give scarce slots to the strongest entries, on the faint market."""

from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.common import FIRST_SEED, each, main, show
from benchmarks.faint import shared_config
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.market.ledger import UNREWARDED
from freqai_ppo.market.wallet import Wallet
from freqai_ppo.walkforward.paper import paper_traded
from harness.arrays import trained
from harness.faint import faint_market

SEEDS = range(FIRST_SEED, FIRST_SEED + 20)
SLOTS = 3
SHUFFLES = 5


def _shares(pool, seed):
    """Of the best profit with a slot for each pair: by conviction, and by shuffled lists."""
    market = faint_market(seed)
    agent = trained(pool, market.panel.window(market.split, shared_config()))
    windows = paper_traded(agent, market.panel, market.split)
    pairs = [window.record.pair for window in windows]
    rows = len(market.returns) - market.known - UNREWARDED

    def share(traded, listed):
        track = TrackRecord("", traded, "always", known_wallets=[Wallet.of_stakes(listed, SLOTS)])
        held = {stretch.pair: stretch.exposure[:rows] for stretch in track.stretches}
        return market.share_of(np.column_stack([held[pair] for pair in pairs]))

    rng = np.random.default_rng(seed)
    unranked = [replace(window, claims=None) for window in windows]
    shuffled = [share(unranked, rng.permutation(pairs).tolist()) for _ in range(SHUFFLES)]
    return share(windows, pairs), np.mean(shuffled)


def conviction(pool):
    ranked, shuffled = np.transpose(each(partial(_shares, pool), SEEDS))
    ratios = ranked / shuffled
    error = ratios.std(ddof=1) / np.sqrt(len(ratios))
    row = f"{ranked.mean():.1%}", f"{shuffled.mean():.1%}", f"{ratios.mean():.2f} ± {error:.2f}"
    header = ("by conviction", "by a shuffled list", "ratio", "its range")
    title = f"{len(SEEDS)} markets of 12 pairs, with {SLOTS} slots: share of the best profit"
    show(title, header, [(*row, f"{ratios.min():.2f} to {ratios.max():.2f}")])


if __name__ == "__main__":
    main(conviction)
