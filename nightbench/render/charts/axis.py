"""An axis of a chart: where a value lies on it, and which round values it names."""

import math
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    """Powers of ten, on a logarithmic axis."""
    logarithmic: bool = False

    @classmethod
    def around(cls, lowest: float, highest: float, logarithmic: bool, margin: float) -> Self:
        low, high = (math.log10(each) if logarithmic else each for each in (lowest, highest))
        least = max(abs(low), abs(high)) * 1e-9 + 1e-200
        room = (high - low) * margin if high - low > least else max(abs(high) / 10, 0.1)
        return cls(low - room, high + room, logarithmic)

    def share(self, value: float) -> float:
        """From 0 at its low end to 1 at its high end."""
        if self.logarithmic:
            value = math.log10(value) if value > 0 else self.low
        return min(max((value - self.low) / (self.high - self.low), 0.0), 1.0)

    def ticks(self, most: int) -> list[float]:
        if not self.logarithmic:
            return round_values(self.low, self.high, most)
        decades = self.high - self.low
        if decades < 0.9:
            return [each for each in round_values(10**self.low, 10**self.high, most) if each > 0]
        powers = range(math.floor(self.low), math.ceil(self.high), math.ceil(decades / most))
        multiples = (1, 2, 5) if decades < 2.3 else (1,)
        values = (multiple * 10.0**power for power in powers for multiple in multiples)
        return [value for value in values if self.low <= math.log10(value) <= self.high]


def round_values(low: float, high: float, most: int) -> list[float]:
    """The multiples in this range of 1, 2 or 5 times a power of ten."""
    rough = (high - low) / most
    power = 10.0 ** math.floor(math.log10(rough))
    step = power * next((times for times in (1, 2, 5) if power * times >= rough), 10)
    return [count * step for count in range(math.ceil(low / step), math.floor(high / step) + 1)]
