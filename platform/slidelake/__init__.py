"""Whole-slide images to a Delta Lake of foundation-model features.

Each command is a function here with the same name and options.
`encoders` and `models` are `list_encoders` and `list_models`, since packages have those names.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from slidelake.errors import RefusedError, SlidelakeError, StoppedError

if TYPE_CHECKING:
    from slidelake.steps.cohort import cohort
    from slidelake.steps.demo import demo
    from slidelake.steps.doctor import doctor
    from slidelake.steps.embed import embed
    from slidelake.steps.export import export
    from slidelake.steps.extract import extract
    from slidelake.steps.ingest import ingest
    from slidelake.steps.list_encoders import list_encoders
    from slidelake.steps.list_models import list_models
    from slidelake.steps.map import map
    from slidelake.steps.predict import predict
    from slidelake.steps.pretrain import pretrain
    from slidelake.steps.read_bag import read_bag
    from slidelake.steps.remove import remove
    from slidelake.steps.sql import sql
    from slidelake.steps.status import status
    from slidelake.steps.train import train
    from slidelake.steps.vacuum import vacuum

VERBS = (
    "extract",
    "ingest",
    "export",
    "list_encoders",
    "cohort",
    "pretrain",
    "embed",
    "train",
    "predict",
    "map",
    "sql",
    "status",
    "list_models",
    "remove",
    "vacuum",
    "doctor",
    "demo",
)

__all__ = [
    "RefusedError",
    "SlidelakeError",
    "StoppedError",
    "cohort",
    "demo",
    "doctor",
    "embed",
    "export",
    "extract",
    "ingest",
    "list_encoders",
    "list_models",
    "map",
    "predict",
    "pretrain",
    "read_bag",
    "remove",
    "sql",
    "status",
    "train",
    "vacuum",
]


def __getattr__(name: str) -> object:
    """Steps are imported on first use, so that importing a lower layer brings in none of them."""
    if name in __all__:
        return getattr(import_module(f"slidelake.steps.{name}"), name)
    raise AttributeError(f"module 'slidelake' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
