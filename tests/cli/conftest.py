import io
import logging
import socket
from contextlib import redirect_stderr, redirect_stdout

import pytest
from freqtrade.optimize.backtesting import Backtesting

from freqai_ppo.cli import main

LOGGERS = ("", "freqtrade", "freqai_ppo")


@pytest.fixture
def closed_url():
    """An address of the test's own that refuses every connection."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


@pytest.fixture
def ours():
    """Run a `freqai-ppo` command in this process, in a user's folder, and return what it prints."""

    def run(user, *arguments, status=0):
        levels = {name: logging.getLogger(name).level for name in LOGGERS}
        output = io.StringIO()
        with (
            pytest.MonkeyPatch.context() as patch,
            redirect_stdout(output),
            redirect_stderr(output),
        ):
            patch.chdir(user.folder)
            for name, value in user.env.items():
                patch.setenv(name, value)
            try:
                ended_with = main([str(word) for word in arguments])
            finally:
                Backtesting.cleanup()
                for name, level in levels.items():
                    logging.getLogger(name).setLevel(level)
        assert ended_with == status, output.getvalue()
        return output.getvalue()

    return run
