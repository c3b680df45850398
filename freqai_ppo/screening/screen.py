"""The result of a screen. `storage/formats.py` says how it is stored."""

from dataclasses import dataclass

# The chance of finding anything in a market that has nothing. Half of the usual 5% is a margin:
# features made from prices meet the test's assumptions only roughly.
FOUND_AT = 0.025
HINT = 2.58  # standard errors: one test in a hundred reaches it by luck


@dataclass(frozen=True)
class Relation:
    """How one column relates to later returns."""

    column: str  # with "own" for the traded pair
    detail: str  # what sets it apart from its indicator's other columns
    groups: dict[str, list[str]]  # by kind, such as "indicator", those that it is in
    correlations: list[float]  # at each horizon
    horizon: int  # candles: the one with the most evidence, which the fields below describe
    score: float  # in standard errors. Above zero, a high reading comes before a rise.
    p_value: float  # after allowing for every column and horizon
    by_year: list[float | None]  # the correlation. None where it has no readings.
    break_even_fee: float  # for each order, of a position in proportion to the column

    @property
    def indicator(self) -> str:
        """The indicator that the column belongs to."""
        return self.groups["indicator"][0]

    @property
    def informative(self) -> bool:
        """Whether luck does not explain it, after allowing for all that was tried."""
        return self.p_value <= FOUND_AT

    @property
    def hinted(self) -> bool:
        """Whether it would pass if it had been the only column tried."""
        return self.informative or abs(self.score) >= HINT

    @property
    def years_alike(self) -> tuple[int, int]:
        """The number of years in which it pointed the same way, and of years with readings."""
        correlations = [value for value in self.by_year if value is not None]
        alike = sum(value * self.score > 0 for value in correlations)
        return alike, len(correlations)


@dataclass(frozen=True)
class Screen:
    """Every column's relation to later returns, over all pairs."""

    start: int  # Unix time
    end: int
    pairs: int
    candle_seconds: int
    horizons: list[int]  # candles
    years: list[int]
    fee: float  # with slippage, the mean over pairs
    hurdle: float  # the score that luck's best passes with a chance of FOUND_AT
    detectable_sharpe: float  # the least yearly one, of all pairs, found four times in five
    relations: list[Relation]  # strongest first

    @property
    def informative(self) -> list[Relation]:
        """The relations that luck does not explain, strongest first."""
        return [relation for relation in self.relations if relation.informative]

    def pays(self, relation: Relation) -> bool:
        """Return whether a relation is more than luck, and earns more than its orders cost."""
        return relation.informative and relation.break_even_fee > self.fee

    def strongest(self, kind: str) -> dict[str, Relation]:
        """Return the strongest column of each group of this kind, strongest first."""
        by_group: dict[str, Relation] = {}
        for relation in self.relations:
            names = [relation.column] if kind == "column" else relation.groups.get(kind, [])
            for name in names:
                by_group.setdefault(name, relation)
        return by_group
