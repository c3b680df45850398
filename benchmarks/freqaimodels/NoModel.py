"""FreqAI makes the features, and nothing is learnt from them. It loads no torch."""

from freqtrade.freqai.freqai_interface import IFreqaiModel


class NoModel(IFreqaiModel):
    def start_backtesting(self, dataframe, metadata, dk, strategy):
        dk.return_dataframe = dk.use_strategy_to_populate_indicators(
            strategy, prediction_dataframe=dataframe, pair=metadata["pair"]
        )
        return dk

    def train(self, *_, **__):
        raise NotImplementedError

    fit = train
    predict = train
