"""A user's folder, with freqtrade's real strategy and model started in this very process.

It suits a test of a message or an odd input. Nothing is traded, and no exchange is asked.
"""

import logging
from contextlib import chdir, contextmanager

from freqtrade.loggers import bufferHandler
from freqtrade.optimize.backtesting import Backtesting

from freqai_ppo.errors import UserError
from freqai_ppo.freqai.tools.command_line import backtest_config
from freqai_ppo.freqai.tools.open_backtest import open_backtest
from harness.user_dir import TIMERANGE, UserDir

_LOGGERS = ("", "freqtrade", "numexpr")  # reading a config sets their levels


class LocalUser(UserDir):
    """Each method takes the arguments of `backtest`. Use them within `working`."""

    def __init__(self, folder, exchange, datadir):
        super().__init__(folder, exchange, datadir, launcher=None)
        self.usual = {}  # changes to the config that come before those of each call

    def configure(self, *changes, **rl_config):
        super().configure(self.usual, *changes, **rl_config)

    @contextmanager
    def working(self):
        """Work in the folder, and afterwards undo what freqtrade sets for the whole process."""
        levels = {name: logging.getLogger(name).level for name in _LOGGERS}
        try:
            with chdir(self.folder):
                yield self
        finally:
            Backtesting.cleanup()
            logging.root.removeHandler(bufferHandler)
            for name, level in levels.items():
                logging.getLogger(name).setLevel(level)

    def opened(self, *changes, timerange=TIMERANGE, **rl_config):
        """Return the context of an `OpenBacktest`: the strategy has started, and loaded nothing."""
        self.configure(*changes, **rl_config)
        return open_backtest(backtest_config(["-c", "config.json", *self.dates(timerange)]))

    def analyse(self, *changes, **options):
        """Load, walk forward and analyse as a backtest does, and return the frames by pair."""
        with self.opened(*changes, **options) as backtest:
            return backtest.strategy.advise_all_indicators(backtest.candles)

    def refusal(self, *changes, **options):
        """Return the message with which a backtest stops, and check that nothing was trained."""
        try:
            with self.opened(*changes, **options) as backtest:
                try:
                    backtest.strategy.advise_all_indicators(backtest.candles)
                finally:
                    assert not list(self.user_data.rglob("best_model.zip"))
        except UserError as error:
            return str(error)
        raise AssertionError("The backtest was not refused.")
