"""The driver, with a report after each candle: its cost, and any trade that it left behind."""

import json
import sys
import time
from pathlib import Path

import psutil

from freqai_ppo.freqai.bot.loop_state import open_trades
from harness.driver import Planned, drive


class Meter(Planned):
    written = None
    began = time.perf_counter()
    loops = ()

    def pause(self, bot, seconds):
        self.loops = [*self.loops, round(time.perf_counter() - self.began, 3)]
        self.strategy = bot.strategy
        super().pause(bot, seconds)
        self.began = time.perf_counter()

    def end_candle(self, bot):
        process = psutil.Process()
        before = self.written or 0
        self.written = process.io_counters().write_bytes
        report = {
            "time": self.opened,
            "memory": process.memory_info().rss,
            "files": process.num_fds(),
            "written": self.written - before,  # in whole blocks, by ended workers too
            "stranded": sum(self.is_stranded(*each) for each in open_trades().items()),
            "trades": len(open_trades()),
            "loops": self.loops,
        }
        print(f"Candle {json.dumps(report)}\n", end="", flush=True)
        self.loops = ()

    def is_stranded(self, pair, trade):
        """It is open, though its agent has not decided on this candle to hold it."""
        frame, _ = self.strategy.dp.get_analyzed_dataframe(pair, self.strategy.timeframe)
        last = frame.iloc[-1] if len(frame) else None
        if last is None or last["date"].timestamp() + self.plan["seconds"] != self.opened:
            return True
        return bool(
            last["do_predict"] != 1 or last["exit_short" if trade.is_short else "exit_long"]
        )


if __name__ == "__main__":
    drive(json.loads(Path(sys.argv[1]).read_text()), Meter)
