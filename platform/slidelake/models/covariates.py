"""Clinical and molecular columns as centred numbers. A missing value becomes the training mean, which is 0."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from slidelake.arrays import Floats
from slidelake.errors import RefusedError


@dataclass(frozen=True)
class Number:
    name: str
    mean: float
    deviation: float
    low: float
    """Values are clipped to the training range, so that one outlier cannot decide a prediction."""
    high: float

    @classmethod
    def fit(cls, name: str, values: Sequence[float | None]) -> "Number":
        known = np.array([value for value in values if value is not None] or [0.0])
        return cls(name, float(known.mean()), float(known.std()) or 1.0, float(known.min()), float(known.max()))

    def __call__(self, values: Sequence[Any]) -> Floats:
        """[S, 1]"""
        try:
            numbers = np.array([np.nan if value is None else float(value) for value in values])
        except ValueError as error:
            raise RefusedError(f"The covariate {self.name} must be a number: {error}.") from None
        scaled: Floats = (numbers.clip(self.low, self.high) - self.mean) / self.deviation
        return np.nan_to_num(scaled)[:, None]

    def check(self, values: Sequence[Any]) -> None:
        self(values)


@dataclass(frozen=True)
class Category:
    name: str
    levels: list[str]
    shares: Floats

    @classmethod
    def fit(cls, name: str, values: Sequence[str | None]) -> "Category":
        levels, counts = np.unique([plain(value) for value in values if value is not None], return_counts=True)
        return cls(name, levels.tolist(), counts / max(1, counts.sum()))

    def __call__(self, values: Sequence[Any]) -> Floats:
        """[S, levels]. A level that training lacked counts as missing. Two even levels vary as much as a `Number`."""
        places = {level: place for place, level in enumerate(self.levels)}
        rows = np.vstack([np.eye(len(places)) - self.shares, np.zeros(len(places))]) * np.sqrt(2)
        encoded: Floats = rows[[-1 if value is None else places.get(plain(value), -1) for value in values]]
        return encoded

    def check(self, values: Sequence[Any]) -> None:
        """Refuse a column that is mostly spelt in another way than in training."""
        given = [value for value in values if value is not None]
        unknown = [value for value in given if plain(value) not in self.levels]
        if len(unknown) > len(given) / 2:
            raise RefusedError(
                f"The covariate {self.name} has {unknown[0]!r}, and the model knows {', '.join(self.levels)}. "
                "Spell it as the training cohort does."
            )


def plain(value: Any) -> str:
    """What tells classes and patients apart: neither letter case nor spaces do."""
    return "".join(str(value).casefold().split())
