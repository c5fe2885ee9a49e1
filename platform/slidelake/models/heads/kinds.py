"""The heads by name. Each module has `Settings` and `fit(training, settings)`, and is imported on first use."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any


@dataclass(frozen=True)
class HeadKind:
    name: str
    classifies: bool = True
    ranks: bool = False
    """Whether it predicts survival."""
    by_distance: bool = False
    """Its features keep their relative scales."""
    knows_prevalence: bool = True
    """Its probabilities lean towards the commoner class."""
    slow: bool = False

    @property
    def module(self) -> Any:
        return import_module(f"{__package__}.{self.name}")


HEADS = {
    kind.name: kind
    for kind in (
        HeadKind("linear"),
        HeadKind("knn", by_distance=True),
        HeadKind("simpleshot", by_distance=True, knows_prevalence=False),
        HeadKind("mlp", ranks=True, slow=True),
        HeadKind("cox", classifies=False, ranks=True),
    )
}
