import gc
import os
import shutil
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import settings

from freqai_ppo.replay.feed import CandleFeed
from freqai_ppo.replay.server import ReplayExchange
from freqai_ppo.workers.pool import Pool
from harness.launcher import ONE_THREAD, Launcher
from harness.spares import keep_freed_memory
from harness.user_dir import BTC, ETH, SOL, UserDir, generate

# The same examples on every run, and no time limit, since a first call may compile a kernel.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

FOLLOWING = """
from tests.followers import Follower

class Following(Follower):
    pass
"""


def pytest_configure():
    # For the processes that xdist starts: each has one core, on which idle BLAS threads would spin.
    os.environ.update(ONE_THREAD)
    keep_freed_memory()


def pytest_collection_finish():
    gc.freeze()  # else each full collection walks all of torch and freqtrade


def pytest_collection_modifyitems(items):
    for item in items:
        if {"new_user", "cluster"} & set(item.fixturenames):  # it starts freqtrade, or Ray
            item.add_marker(pytest.mark.slow)
    # Quick files come last, so that no core waits long for the other at the end.
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in slow)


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
    with ReplayExchange(CandleFeed(candles)) as exchange:
        yield exchange


@pytest.fixture
def user(tmp_path, new_user):
    return new_user(tmp_path)


@pytest.fixture
def local_user(tmp_path, exchange, candles):
    """A user whose backtests are opened in this process, and whose agents follow a rule."""
    from harness.local_user import LocalUser  # it imports freqtrade, which few tests need

    user = LocalUser(tmp_path, exchange, candles)
    user.usual = user.write_class("freqaimodels", FOLLOWING)
    with user.working():
        yield user


@pytest.fixture
def again(first, user):
    """A copy of the folder that the module's own `first` has left."""
    shutil.copytree(first.folder, user.folder, dirs_exist_ok=True)
    return user


@pytest.fixture(scope="session")
def new_user(exchange, candles):
    with closing(Launcher()) as launcher:
        yield lambda folder: UserDir(folder, exchange, candles, launcher)


@pytest.fixture(scope="session")
def pool():
    with closing(Pool(2)) as pool:
        yield pool
