"""`--set key=value`: the settings of a model or a pooler, each a dataclass beside its owner."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Annotated, Any

from slidelake.errors import RefusedError, suggest
from slidelake.steps.verb import Help, as_list

Settings = Annotated[
    Sequence[str] | str | Mapping[str, Any],
    Help("a setting of the method, in place of its default", "key=value", repeated=True),
]


def given_settings(given: Settings) -> dict[str, Any]:
    values = dict(given) if isinstance(given, Mapping) else dict(map(_pair, as_list(given)))
    return {key.replace("-", "_"): value for key, value in values.items()}


def read_settings(given: Settings, *kinds: Any) -> list[Any]:
    """One of each dataclass in `kinds`. A dataclass checks its own ranges, and raises ValueError."""
    from pydantic import TypeAdapter, ValidationError

    values = given_settings(given)
    known = [field.name for kind in kinds for field in fields(kind)]
    for key in values:
        if key not in known:
            offer = suggest(key, known) or f" The settings here are: {', '.join(known) or 'none'}."
            raise RefusedError(f"--set has no setting {key!r} for this method.{offer}")
    try:
        return [
            TypeAdapter(kind).validate_python({f.name: values[f.name] for f in fields(kind) if f.name in values})
            for kind in kinds
        ]
    except ValidationError as error:
        problem = error.errors()[0]
        what = f"{problem['loc'][0]} cannot be {problem['input']!r}" if problem["loc"] else "is out of range"
        raise RefusedError(f"--set {what}. {problem['msg'].removeprefix('Value error, ')}.") from None


def _pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise RefusedError(f"--set takes key=value, and {text!r} has no =.")
    return key.strip(), value.strip()
