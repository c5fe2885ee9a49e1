"""From the options that choose encoders to the encoders themselves."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from slidelake.errors import RefusedError
from slidelake.steps.verb import Help, as_list

if TYPE_CHECKING:
    from slidelake.encoders.weights import Encoder

Channels = str | float | list[float]
TrustRemoteCode = Annotated[bool, Help("let an hf: model run the Python code in its repository")]


def choose_encoders(
    names: Sequence[str] | str,
    weights: Sequence[str | Path] | str | Path,
    mean: Channels | None,
    std: Channels | None,
    remote_code: bool,
) -> dict[str, "Encoder"]:
    """Each encoder once, with its weights at hand, under the text that its set is named after."""
    from slidelake.encoders.lookup import find_encoder
    from slidelake.encoders.weights import Encoder

    names = list(dict.fromkeys(as_list(names)))
    if not names:
        raise RefusedError("--encoder is an empty list. Name at least one.")
    paths = _by_encoder(names, as_list(weights))
    # All are looked up first, so that a misspelling is refused before any download.
    specs = {name: find_encoder(name, paths.get(name), remote_code=remote_code) for name in names}
    if mean is not None or std is not None:
        if len(names) > 1 or mean is None or std is None:
            raise RefusedError("--mean and --std go together, and with one encoder.")
        spec = specs[names[0]]
        transform = replace(spec.transform, mean=_three(mean, "--mean", 0), std=_three(std, "--std", 1e-3))
        specs[names[0]] = replace(spec, transform=transform)

    encoders: dict[str, Encoder] = {}
    for number, (name, spec) in enumerate(specs.items()):
        if spec not in list(specs.values())[:number]:
            label = name if spec.name.startswith(("timm:", "hf:")) else spec.name.removeprefix("onnx:")
            if label in encoders:
                raise RefusedError(f"Two different encoders are called {label}. Extract each with its own --name.")
            encoders[label] = Encoder.resolve(spec)
    return encoders


def encoder_recipe(encoder: "Encoder") -> dict[str, Any]:
    """The encoder's part of a recipe."""
    spec = encoder.spec
    return {
        "encoder": spec.name,
        "weights_sha256": encoder.sha256,
        "preprocessing": asdict(spec.transform),
        "pooling": spec.pooling,
    }


def _by_encoder(names: list[str], weights: Sequence[str | Path]) -> dict[str, str]:
    paths: dict[str, str] = {}
    for given in map(str, weights):
        name, _, path = given.partition("=")
        if name not in names or not path:
            name, path = names[0], given
            if len(names) > 1:
                raise RefusedError(f"Say which encoder --weights {given} is for, as in --weights {name}={given}.")
        if paths.setdefault(name, path) != path:
            raise RefusedError(f"--weights is given twice for {name}. Keep one.")
    return paths


def _three(given: Channels, flag: str, least: float) -> tuple[float, ...]:
    parts = given.split(",") if isinstance(given, str) else given if isinstance(given, list) else [given]
    try:
        values = tuple(map(float, parts))
    except ValueError:
        values = (math.nan,)
    if len(values) not in (1, 3) or not all(least <= value <= 1 for value in values):
        raise RefusedError(f"{flag} cannot be {given!r}. Give one number or three, as R,G,B, from {least:g} to 1.")
    return values * (3 // len(values))
