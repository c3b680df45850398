"""What an agent predicts for each candle, and the columns in which the strategy reads it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pandas import DataFrame, Index, concat

from freqai_ppo.config.keys import RECORD, TRADE_WHEN
from freqai_ppo.market.table import FLAT, Table, exposures, positions_of, sides_of, steps_of
from freqai_ppo.market.wallet import CLAIM

ACTIONS = ["&-action_if_flat", "&-action_if_long", "&-action_if_short"]
CONFIDENCE = "&-confidence"
CONVICTION = "&-conviction"
VOLATILITY = "&-recent_volatility"
VERDICT = "&-verdict"
GATE = "&-gate"
DO_PREDICT = "do_predict"

# The strategy's exit tags
NO_PREDICTION = "no_prediction"
BY_GATE = "gate"
BY_VERDICT = "verdict"
REVERSAL = "reversal"
AGENT_FLAT = "agent_flat"
EXIT_TAGS = (NO_PREDICTION, BY_GATE, BY_VERDICT, REVERSAL, AGENT_FLAT)

# FreqAI's values of `do_predict`
REJECTED = 0
PREDICTED = 1
EXPIRED = 2

Rows = slice | NDArray  # a slice, a mask or row numbers


def may_trade(trade_when: str, verdict: ArrayLike, gate_open: ArrayLike) -> NDArray:
    """Return whether the rule `trade_when` lets an agent trade, for one candle or for each.

    `verdict` is its rank in `VERDICTS`. Under "record" only the gate counts, and under any other
    rule only the verdict. The result has the shape of the two, broadcast together.
    """
    verdict, gate_open = np.broadcast_arrays(verdict, gate_open)
    if trade_when == RECORD:
        return gate_open == 1
    return verdict >= TRADE_WHEN.index(trade_when)


@dataclass(eq=False)
class Predictions:
    """One pair's predictions, with a row for each candle.

    `predictions[rows]` picks candles, and `predictions[rows] = others` overwrites them.
    """

    table: Table  # (candles, positions): the position to take from each position
    confidence: NDArray  # (candles,)
    conviction: NDArray  # (candles,): how strong an entry is, or 0 where there is none
    volatility: NDArray  # (candles,): the pair's recent one, a year
    verdict: NDArray  # (candles,): the agent's verdict, as its rank in `VERDICTS`
    gate_open: NDArray  # (candles,), bool
    do_predict: NDArray  # (candles,): REJECTED, PREDICTED or EXPIRED
    levels: int  # of sizing, or 0 without it

    @classmethod
    def of(
        cls,
        table: NDArray,
        levels: int,
        *,
        confidence: ArrayLike = 0.0,
        conviction: ArrayLike = 0.0,
        volatility: ArrayLike = 0.0,
        verdict: ArrayLike = 0,
        gate_open: ArrayLike = False,
        do_predict: ArrayLike = REJECTED,
    ) -> "Predictions":
        """Return the predictions of an action table. A number stands for every candle."""
        candles = len(table)
        return cls(
            table=np.array(table, np.int8),
            confidence=np.full(candles, confidence, float),
            conviction=np.full(candles, conviction, np.float32),
            volatility=np.full(candles, volatility, np.float32),
            verdict=np.full(candles, verdict, np.int8),
            gate_open=np.full(candles, gate_open, bool),
            do_predict=np.full(candles, do_predict, np.int8),
            levels=levels,
        )

    @classmethod
    def idle(cls, candles: int, levels: int) -> "Predictions":
        """Return what stands where no agent predicts: zeros, which close any trade."""
        return cls.of(np.full((candles, len(exposures(levels))), FLAT), levels)

    @classmethod
    def from_frame(cls, frame: DataFrame, levels: int) -> "Predictions":
        """Read a frame's prediction columns. A missing column or value counts as zero."""
        names = prediction_columns(levels)
        values = frame.reindex(columns=names).to_numpy(float, na_value=0)
        columns = dict(zip(names, values.T, strict=True))
        table = np.column_stack([columns[name] for name in ACTIONS]).astype(np.int8)
        if levels:
            sizes = np.column_stack([columns[name] for name in size_columns(levels)])
            steps = np.rint(sizes * levels).astype(int)
            # A row from before sizing was turned on has sides alone, which mean one step.
            sides = table[:, sides_of(np.arange(2 * levels + 1))]
            table = np.where(steps == 0, sides, positions_of(steps))
        return cls.of(
            table,
            levels,
            confidence=columns[CONFIDENCE],
            conviction=columns[CONVICTION],
            volatility=columns[VOLATILITY],
            verdict=columns[VERDICT],
            gate_open=columns[GATE],
            do_predict=columns[DO_PREDICT],
        )

    def to_frame(self, index: Index | NDArray | None = None) -> DataFrame:
        """Return the `prediction_columns`, all as floats."""
        sides = sides_of(self.table[:, : len(ACTIONS)])
        columns = [sides, self.confidence, self.verdict, self.gate_open]
        columns += [self.conviction, self.volatility]
        if self.levels:
            columns.append(exposures(self.levels)[self.table])
        columns.append(self.do_predict)
        return DataFrame(np.column_stack(columns), index, prediction_columns(self.levels))

    def added_to(self, frame: DataFrame) -> DataFrame:
        """Return a frame of as many candles as FreqAI would: with these, and without features."""
        predictions = self.to_frame(frame.index)
        replaced = prediction_columns(self.levels)
        is_kept = [stays(name) and name not in replaced for name in frame.columns.tolist()]
        return concat([frame.loc[:, is_kept], predictions], axis=1)

    @property
    def usable(self) -> NDArray:
        """For each candle, whether an agent predicted on it."""
        return self.do_predict == PREDICTED

    @property
    def claims(self) -> NDArray:
        """Each candle's `CLAIM`."""
        claims = np.empty(len(self), CLAIM)
        claims["conviction"] = self.conviction
        claims["volatility"] = self.volatility
        return claims

    def __len__(self) -> int:
        """Return the number of candles."""
        return len(self.table)

    def __getitem__(self, rows: Rows) -> "Predictions":
        """Return the predictions of some candles."""
        return Predictions(
            table=self.table[rows],
            confidence=self.confidence[rows],
            conviction=self.conviction[rows],
            volatility=self.volatility[rows],
            verdict=self.verdict[rows],
            gate_open=self.gate_open[rows],
            do_predict=self.do_predict[rows],
            levels=self.levels,
        )

    def __setitem__(self, rows: Rows, others: "Predictions") -> None:
        """Overwrite the predictions of some candles."""
        self.table[rows] = others.table
        self.confidence[rows] = others.confidence
        self.conviction[rows] = others.conviction
        self.volatility[rows] = others.volatility
        self.verdict[rows] = others.verdict
        self.gate_open[rows] = others.gate_open
        self.do_predict[rows] = others.do_predict


def stays(column: str) -> bool:
    """Say whether FreqAI leaves a column in the frame. Of the features, only `%%...` stay."""
    return not column.startswith("%") or column.startswith("%%")


def size_column(steps: int) -> str:
    """Return the column of the target exposure while `steps` are held, below zero if short."""
    if not steps:
        return "&-size_if_flat"
    side = "long" if steps > 0 else "short"
    return f"&-size_if_{side}_{abs(steps)}"


def size_columns(levels: int) -> list[str]:
    """Return the columns of target exposures, one for each position. Only sizing has any."""
    if not levels:
        return []
    return [size_column(steps) for steps in steps_of(np.arange(2 * levels + 1))]


def labels(levels: int) -> list[str]:
    """Return the prediction columns that FreqAI takes for labels, as they begin with `&`."""
    return [*ACTIONS, CONFIDENCE, VERDICT, GATE, CONVICTION, VOLATILITY, *size_columns(levels)]


def prediction_columns(levels: int) -> list[str]:
    """Return every column that the model adds to the strategy's frame, in their stored order."""
    return [*labels(levels), DO_PREDICT]
