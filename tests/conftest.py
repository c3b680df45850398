import os
from contextlib import closing
from pathlib import Path

import pytest

from freqai_ppo.replay.server import ReplayExchange
from freqai_ppo.replay.tape import Tape
from freqai_ppo.training.pool import Pool
from tests.desk import BTC, ETH, SOL, Desk, generate
from tests.launcher import Launcher


@pytest.fixture(scope="session")
def real_candles():
    default = Path(__file__).parents[2] / "shared" / "candles"
    folder = Path(os.environ.get("FREQAI_PPO_CANDLES", default))
    if not folder.is_dir():
        pytest.skip("no real candles: set FREQAI_PPO_CANDLES to a folder of them")
    return folder


@pytest.fixture(scope="session")
def candles(tmp_path_factory):
    return generate(tmp_path_factory.mktemp("candles"), (BTC, ETH, "BTC/USDT", "ETH/USDT", SOL))


@pytest.fixture(scope="session")
def exchange(candles):
    with ReplayExchange(Tape(candles)) as exchange:
        yield exchange


@pytest.fixture
def desk(tmp_path, new_desk):
    return new_desk(tmp_path)


@pytest.fixture(scope="session")
def new_desk(exchange, candles):
    with closing(Launcher()) as launcher:
        yield lambda folder: Desk(folder, exchange, candles, launcher)


@pytest.fixture(scope="session")
def pool():
    with closing(Pool(2)) as pool:
        yield pool
