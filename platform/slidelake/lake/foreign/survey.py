"""Settling an ingested set's recipe, from what the user says and what most of the files do."""

import hashlib
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from slidelake.errors import RefusedError, SlideError
from slidelake.lake.foreign.contents import Contents
from slidelake.lake.foreign.encoder_names import known_dimension
from slidelake.lake.foreign.patches import with_patches
from slidelake.lake.foreign.reading import blaming_the_file, describe, open_whole, read_contents, rows_and_dimension
from slidelake.lake.foreign.statements import read_statement
from slidelake.lake.recipes import INGESTED, Recipe
from slidelake.slides.source import Source
from slidelake.storage import is_remote

_KEYS = ("level", "dimension", "encoder", "mpp", "tile", "overlap")
# Headers are read until one kind of file leads by this many, or up to the most.
_DECISIVE_LEAD = 16
_MOST_FILES = 256
# Remote files, and NumPy arrays in `.pt` files, have no header to read apart. Past this much a shorter lead will do.
_COSTLY_BYTES = 256 << 20
_COSTLY_LEAD = 5
_MPP_TOLERANCE = 0.02


@dataclass
class Survey:
    stated: dict[str, dict[str, Any]] = field(default_factory=dict)
    """What each file with rows states, by its location."""
    empty: dict[str, dict[str, Any]] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    """By slide id."""


def survey_files(sources: Sequence[Source]) -> Survey:
    """Files are drawn by a hash of their ids, so neither their order nor a run of odd names matters."""
    survey, kinds = Survey(), Counter[tuple[Any, ...]]()
    cost = 0
    for source in sorted(sources, key=lambda source: hashlib.sha256(source.slide_id.encode()).digest()):
        try:
            with blaming_the_file():
                contents = _header(source)
                stated = describe(contents, read_statement(source.location, contents.attributes))
        except SlideError as error:
            survey.failures[source.slide_id] = f"{source.location}: {error}"
            continue
        if not rows_and_dimension(contents)[0]:
            survey.empty[source.location] = stated
            continue
        survey.stated[source.location] = stated
        kinds[stated.get("level") == "slide", *map(stated.get, _KEYS[1:])] += 1
        first, second, *_ = *sorted(kinds.values(), reverse=True), 0
        cost += source.files[0].size if contents.values is not None or is_remote(source.location) else 0
        if (
            first - second >= (_COSTLY_LEAD if cost > _COSTLY_BYTES else _DECISIVE_LEAD)
            or len(survey.stated) >= _MOST_FILES
        ):
            break
    return survey


def _header(source: Source) -> Contents:
    with open_whole(source.files[0]) as opened:
        contents = read_contents(source.files[0], opened, header_only=True)
    for file in source.files[1:]:
        with open_whole(file) as opened:
            contents = with_patches(contents, file, opened) or contents
    return contents


def agrees(key: str, one: Any, other: Any) -> bool:
    close = key in ("mpp", "overlap") and other is not None and math.isclose(one, other, rel_tol=_MPP_TOLERANCE)
    return bool(close or one == other)


def conflicts(stated: Mapping[str, Any], recipe: Recipe) -> list[str]:
    """The keys on which a file contradicts a recipe."""
    return [key for key, value in stated.items() if not agrees(key, value, recipe[key])]


def settle_recipe(survey: Survey, given: Mapping[str, Any]) -> Recipe | None:
    """`given` is what the user's options say. None if no file even shows a dimension."""
    files = survey.stated or {location: stated for location, stated in survey.empty.items() if "dimension" in stated}
    if not files:
        return None
    recipe: dict[str, Any] = {}
    for key in _KEYS:
        wanted, claim = given.get(key), f"--{key} is {given.get(key)!r}"
        fix = f"Leave --{key} out to take the files' word."
        if key == "dimension" and "encoder" in given and recipe["level"] != "slide":
            wanted = known_dimension(given["encoder"])
            claim = f"The encoder {given['encoder']} gives {wanted} values"
            fix = "Check --encoder. For a variant of that encoder, give a name of its own."
        if key == "encoder" and not wanted:
            _check_all_or_none_name_it(files)
        recipe[key] = value = wanted or _majority(key, files)
        agreeing = {place: stated for place, stated in files.items() if agrees(key, stated.get(key, value), value)}
        if not agreeing:
            location, stated = next(iter(files.items()))
            raise RefusedError(f"{claim}, but the {key} of the files is {stated[key]!r}, as in {location}. {fix}")
        files = agreeing
    order = ("encoder", "mpp", "tile", "overlap", "dimension")
    return {**INGESTED, "level": recipe["level"] or "tile", **{key: recipe[key] for key in order}}


def _check_all_or_none_name_it(files: Mapping[str, Mapping[str, Any]]) -> None:
    """Many encoders share a dimension, so one file's word is no evidence for another's."""
    example = {"encoder" in stated: location for location, stated in files.items()}
    if len(example) == 2:
        raise RefusedError(
            f"{example[True]} was made by {files[example[True]]['encoder']}, and {example[False]} does not say. "
            "If all have one encoder, name it with --encoder; otherwise ingest each kind into a set of its own."
        )


def _majority(key: str, files: Mapping[str, Mapping[str, Any]]) -> Any:
    ranked = Counter(stated[key] for stated in files.values() if key in stated).most_common(2)
    if len(ranked) == 2 and ranked[0][1] == ranked[1][1] and not agrees(key, ranked[0][0], ranked[1][0]):
        sides = (f"{value!r} in {next(p for p, s in files.items() if s.get(key) == value)}" for value, _ in ranked)
        raise RefusedError(
            f"The files are evenly split on their {key}: it is {', and '.join(sides)}. "
            "Ingest each kind into a set of its own."
        )
    return ranked[0][0] if ranked else None
