"""The learners, each logging what the benchmark reads."""

import time

from freqtrade.freqai.prediction_models import ReinforcementLearner as single
from freqtrade.freqai.prediction_models import ReinforcementLearner_multiproc as multiple

import freqai_ppo


class Stopwatch:
    def fit(self, data_dictionary, dk, **kwargs):
        began = time.perf_counter()
        model = super().fit(data_dictionary, dk, **kwargs)
        steps = self.eval_callback.model.num_timesteps
        print(f"\nTrained {steps} steps in {time.perf_counter() - began} s", flush=True)
        return model


class TimedStock(Stopwatch, single.ReinforcementLearner):
    pass


class TimedStockMultiproc(Stopwatch, multiple.ReinforcementLearner_multiproc):
    pass


class TimedOurs(freqai_ppo.PPOModel):
    def fit(self, data_dictionary, dk, **kwargs):
        agent = super().fit(data_dictionary, dk, **kwargs)
        print(f"\nTrained {agent.record.steps} steps in {agent.record.seconds} s", flush=True)
        return agent
