"""The kinds of pooler, their settings, and fitting one to a sample of tiles."""

import math
from dataclasses import dataclass, fields
from typing import Any

from slidelake.arrays import Floats
from slidelake.models.pooling.h2t import H2T
from slidelake.models.pooling.mean import Mean
from slidelake.models.pooling.optimal_transport import OptimalTransport
from slidelake.models.pooling.panther import Panther
from slidelake.models.pooling.pooler import Pooler
from slidelake.models.pooling.protocount import ProtoCount
from slidelake.models.pooling.prototypes import find_prototypes

_SMALLEST, _LARGEST = 1e-9, 1e9
_MOST_PROTOTYPES = 4096


@dataclass(frozen=True)
class MeanSettings:
    pass


@dataclass(frozen=True)
class PrototypeSettings:
    prototypes: int = 16
    tiles_per_prototype: int = 4000
    kmeans_steps: int = 25
    kmeans_restarts: int = 1

    def __post_init__(self) -> None:
        for field in fields(self):
            least = 1 if field.type is int else _SMALLEST
            most = _MOST_PROTOTYPES if field.name == "prototypes" else _LARGEST
            if math.isnan(value := getattr(self, field.name)) or not least <= value <= most:
                raise ValueError(f"{field.name} must be from {least:g} to {most:g}")


@dataclass(frozen=True)
class PantherSettings(PrototypeSettings):
    em_steps: int = Panther.em_steps
    tau: float = Panther.tau
    epsilon: float = Panther.epsilon


@dataclass(frozen=True)
class TransportSettings(PrototypeSettings):
    epsilon: float = OptimalTransport.epsilon
    sinkhorn_steps: int = OptimalTransport.sinkhorn_steps


Settings = MeanSettings | PrototypeSettings

_METHODS: dict[str, tuple[Any, type[Settings]]] = {
    "mean": (Mean, MeanSettings),
    "panther": (Panther, PantherSettings),
    "h2t": (H2T, PrototypeSettings),
    "ot": (OptimalTransport, TransportSettings),
    "protocount": (ProtoCount, PrototypeSettings),
}
KINDS = tuple(_METHODS)


def settings_of(kind: str) -> type[Settings]:
    return _METHODS[kind][1]


def sample_size(settings: Settings) -> int:
    """How many tiles `fit_pooler` uses."""
    return 0 if isinstance(settings, MeanSettings) else settings.prototypes * settings.tiles_per_prototype


def fit_pooler(kind: str, tiles: Floats, settings: Settings, seed: int) -> Pooler:
    """`tiles`, [T, D], are in random order, and those after the first `sample_size` are left out."""
    if isinstance(settings, MeanSettings):
        return Mean()
    return build_pooler(kind, fit_prototypes(tiles, settings, seed), settings)


def fit_prototypes(tiles: Floats, settings: PrototypeSettings, seed: int) -> Floats:
    """[T, D] to [C, D]."""
    sample = tiles[: sample_size(settings)]
    return find_prototypes(sample, settings.prototypes, settings.kmeans_steps, settings.kmeans_restarts, seed)


def build_pooler(kind: str, prototypes: Floats, settings: Settings) -> Pooler:
    """The pooler with these prototypes, [C, D]."""
    method = _METHODS[kind][0]
    own = {field.name: getattr(settings, field.name) for field in fields(method) if field.name != "prototypes"}
    pooler: Pooler = method(prototypes, **own)
    return pooler
