"""What may name a model or an alias, and the ways to refer to a version."""

import re
from dataclasses import dataclass

from slidelake.errors import RefusedError

RESERVED = ("mean", "panther", "h2t", "ot", "protocount")

# A model's name is also that of its table of predictions. MLflow takes every such name.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}")
_REFERENCE = re.compile(r"(?P<uri>models:/)?(?P<name>[^/@:]+)(?:@(?P<alias>[\w-]+)|/(?P<version>[0-9]{1,9}|latest))?")


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise RefusedError(
            f"{name!r} cannot name a model. Use up to 100 letters, digits, _ and -, starting with a letter or a digit."
        )
    if name.lower() in RESERVED:
        raise RefusedError(
            f"{name!r} cannot name a model, because --pool {name.lower()} means the method itself. "
            f"Choose another name, such as {name}_lung."
        )


def check_alias(alias: str) -> None:
    if not re.fullmatch(r"[\w-]{1,255}", alias):
        raise RefusedError(f"{alias!r} cannot be an alias. Use up to 255 letters, digits, _ and -.")
    if re.fullmatch(r"latest|v\d+", alias, re.IGNORECASE):
        raise RefusedError(
            f"{alias!r} cannot be an alias, because MLflow reserves `latest` and names like `v1`. "
            "Choose another, such as champion."
        )


@dataclass(frozen=True)
class Reference:
    """With neither an alias nor a version, it is the latest version."""

    name: str
    alias: str | None = None
    version: int | None = None

    @classmethod
    def parse(cls, text: str) -> "Reference":
        if not (match := _REFERENCE.fullmatch(text)):
            raise RefusedError(
                f"{text!r} does not name a model. Give NAME for its latest version, NAME@ALIAS or models:/NAME/VERSION."
            )
        alias, version = (None if part == "latest" else part for part in match.group("alias", "version"))
        return cls(match["name"], alias, int(version) if version else None)
