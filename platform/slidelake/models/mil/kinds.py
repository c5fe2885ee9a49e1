"""The bag models by name. Each is the file of that name, with `Settings` and `Model`, imported on first use."""

from importlib import import_module
from typing import Any, Literal, get_args

BagKind = Literal["abmil", "clam-sb", "clam-mb", "transmil", "dsmil", "dtfd", "mhim", "scl-wc", "hipt"]
BAG_KINDS: tuple[str, ...] = get_args(BagKind)


def module_of(kind: str) -> Any:
    return import_module(f"{__package__}.{kind.replace('-', '_')}")
