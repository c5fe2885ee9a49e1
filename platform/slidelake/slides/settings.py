"""The part of a recipe that says which pixels are encoded."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class TileSettings:
    """The options of `extract` that have the same names."""

    mpp: float
    tile: int
    overlap: float = 0.0
    min_tissue: float = 0.25
    keep_ink: bool = False
    icc: bool = False
    stain: Literal["macenko"] | None = None
    tissue_method: str = "density-1"
    """Change it with any change to tissue detection that moves tiles."""
