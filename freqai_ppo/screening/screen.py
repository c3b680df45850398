"""The result of a screen. `storage/formats.py` says how it is stored."""

from dataclasses import dataclass

# The chance of finding anything in a market that has nothing. Half of the usual 5% is a margin:
# features made from prices meet the test's assumptions only roughly.
FOUND_AT = 0.025
POWER_Z = 0.842  # the normal's quantile at 80%: what is detectable is found four times in five
HINT = 2.58  # standard errors: one test in a hundred reaches it by luck


@dataclass(frozen=True)
class Relation:
    """Of one column to later returns."""

    column: str  # with "own" for the traded pair
    detail: str  # what sets it apart from its indicator's other columns
    groups: dict[str, list[str]]  # by kind, such as "indicator", those that it is in
    correlations: list[float]  # at each horizon
    horizon: int  # candles: the one with the most evidence, which the rest is of
    score: float  # in standard errors. Above zero, a high reading comes before a rise.
    p_value: float  # after allowing for every column and horizon
    by_year: list[float | None]  # the correlation. None where it has no readings.
    break_even_fee: float  # for each order, of a position in proportion to it

    @property
    def indicator(self) -> str:
        return self.groups["indicator"][0]

    @property
    def found(self) -> bool:
        return self.p_value <= FOUND_AT

    @property
    def hinted(self) -> bool:
        """It would pass if it had been the only one tried."""
        return self.found or abs(self.score) >= HINT

    @property
    def years_alike(self) -> tuple[int, int]:
        """In how many years it pointed the same way, and of how many."""
        known = [each for each in self.by_year if each is not None]
        return sum(each * self.score > 0 for each in known), len(known)


@dataclass(frozen=True)
class Screen:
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
    def found(self) -> list[Relation]:
        return [relation for relation in self.relations if relation.found]

    def pays(self, relation: Relation) -> bool:
        return relation.found and relation.break_even_fee > self.fee

    def strongest(self, kind: str) -> dict[str, Relation]:
        """By each group of this kind, its strongest column. Strongest first."""
        found: dict[str, Relation] = {}
        for relation in self.relations:
            for name in [relation.column] if kind == "column" else relation.groups.get(kind, []):
                found.setdefault(name, relation)
        return found
