"""A set's recipe: all that decides its rows, beyond the slides. One set has one."""

import json
import uuid
from collections.abc import Mapping
from typing import Any

from slidelake.errors import RefusedError

Recipe = Mapping[str, Any]

INGESTED = {"origin": "ingest"}
_UNKNOWN = "unknown:"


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


def check_same(name: str, own: Recipe, other: Recipe) -> None:
    """Refuse to add features made by `other` to the set `name`."""
    if is_ingested(own) != is_ingested(other):
        made, refused = ("ingest", "extract") if is_ingested(own) else ("extract", "ingest")
        raise RefusedError(
            f"The set {name!r} was made by `{made}`, so `{refused}` cannot add to it: nothing shows that other "
            "tools' weights and preprocessing are slidelake's. Start another set with --name."
        )
    own, wanted = as_stated(own), as_stated(json.loads(json.dumps(other)))
    differences = [
        f"\n  {key}: the set has {json.dumps(own.get(key))}, this run {json.dumps(wanted.get(key))}"
        for key in {**own, **wanted}
        if own.get(key) != wanted.get(key)
    ]
    if differences:
        raise RefusedError(
            f"The set {name!r} was made with another recipe.{''.join(differences)}\n"
            "Use the set's settings, or start another set with --name."
        )
