"""The slides and patients that a model was fitted on, so that they are never scored with it.

Ids are kept as hashes. That keeps them out of plain sight, but whoever knows an id can test for it.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from slidelake.arrays import Flags, Ints
from slidelake.models.covariates import plain


@dataclass(frozen=True)
class Seen:
    slides: Ints
    patients: Ints

    @classmethod
    def of(cls, slides: Iterable[str] = (), patients: Iterable[str] = ()) -> "Seen":
        return cls(np.unique(_hashes(slides)), np.unique(_hashes(patients)))

    def __or__(self, other: "Seen") -> "Seen":
        return Seen(np.union1d(self.slides, other.slides), np.union1d(self.patients, other.patients))

    def has(self, slides: Iterable[str], patients: Iterable[str]) -> Flags:
        """For each slide, whether it or its patient was seen."""
        return np.isin(_hashes(slides), self.slides) | np.isin(_hashes(patients), self.patients)


def _hashes(ids: Iterable[str]) -> Ints:
    digests = (hashlib.sha256(plain(text).encode(errors="replace")).digest()[:8] for text in ids)
    return np.frombuffer(b"".join(digests), "<i8")
