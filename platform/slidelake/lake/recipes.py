"""A set's recipe: all that decides its rows, beyond the slides. One set has one."""

import json
import uuid
from collections.abc import Mapping
from typing import Any

from slidelake.errors import RefusedError

Recipe = Mapping[str, Any]

INGESTED = {"origin": "ingest"}
IMAGES = {"origin": "images", "level": "slide", "mpp": None, "tile": None}
"""Tile images state no scale, and each has one vector."""
_UNKNOWN = "unknown:"
_DECISIVE = ("encoder", "mpp", "tile")
_EXTRACTION = ("weights_sha256", "preprocessing", "pooling", "stain", "icc")


def is_ingested(recipe: Recipe) -> bool:
    return INGESTED.items() <= recipe.items()


def table_kind(recipe: Recipe) -> str:
    """Where the set's vectors are: `tiles/SET`, or with one for each slide `embeddings/SET`."""
    return "embeddings" if recipe.get("level") == "slide" else "tiles"


def with_identity(recipe: Recipe) -> Recipe:
    """An encoder that nobody stated gets a name that no other set has, so comparing encoders is always safe."""
    return {**recipe, "encoder": recipe["encoder"] or _UNKNOWN + uuid.uuid4().hex[:16]}


def as_stated(recipe: Recipe) -> Recipe:
    """The reverse of `with_identity`."""
    return {**recipe, "encoder": None} if (recipe["encoder"] or "").startswith(_UNKNOWN) else recipe


def check_suits(model: str, own: Recipe, name: str, other: Recipe) -> None:
    """Refuse to give the features of the set `name`, made by `other`, to a model that was fitted on `own`.

    Tissue settings only choose tiles, and may differ. What an ingested set does not record cannot be compared.
    """
    keys = _DECISIVE if is_ingested(own) or is_ingested(other) else _DECISIVE + _EXTRACTION
    differences = [
        f"\n  {key}: the model has {json.dumps(own.get(key))}, the set {json.dumps(other.get(key))}"
        for key in keys
        if own.get(key) != other.get(key)
    ]
    if table_kind(own) != table_kind(other):
        differences.append(f"\n  table: the model has {table_kind(own)}, the set {table_kind(other)}")
    if differences:
        advice = "\nA set whose encoder nobody stated matches only itself: ingest both with --encoder."
        unknown = as_stated(own)["encoder"] is None or as_stated(other)["encoder"] is None
        raise RefusedError(
            f"{model} was fitted on other features than {name!r}.{''.join(differences)}{advice * unknown}"
        )


def check_same(name: str, own: Recipe, other: Recipe) -> None:
    """Refuse to add features made by `other` to the set `name`."""
    if is_ingested(own) != is_ingested(other):
        made, refused = ("ingest", "extract") if is_ingested(own) else ("extract", "ingest")
        raise RefusedError(
            f"The set {name!r} was made by `{made}`, so `{refused}` cannot add to it: nothing shows that other "
            "tools' weights and preprocessing are slidelake's. Start another set with --name."
        )
    if lines := changes(as_stated(own), as_stated(other), "the set"):
        raise RefusedError(
            f"The set {name!r} was made with another recipe.{lines}\n"
            "Use the set's settings, or start another set with --name."
        )


def changes(own: Recipe, other: Recipe, owner: str) -> str:
    """A line for each key where the stored recipe `own` is not this run's."""
    wanted = json.loads(json.dumps(other))
    return "".join(
        f"\n  {key}: {owner} has {json.dumps(own.get(key))}, this run {json.dumps(wanted.get(key))}"
        for key in {**own, **wanted}
        if own.get(key) != wanted.get(key)
    )
