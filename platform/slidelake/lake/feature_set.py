"""A feature set: `tiles/SET`, `slides/SET` and one recipe.

Delta cannot commit to two tables at once. `tiles/SET` is the truth and is committed first; `slides/SET`
is then brought into line with it, by this writer or, after a crash, by the next.

An ingested set of slide-level vectors is the same, with `embeddings/SET` in the place of `tiles/SET`.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from slidelake import storage
from slidelake.errors import RefusedError, SlideError, suggest
from slidelake.lake.bags import SCHEMAS, Bag, Written, read_bag_file, read_embeddings, read_record
from slidelake.lake.delta_log import DataFile, DeltaLog
from slidelake.lake.embedding_table import EmbeddingTable, is_embedding_table
from slidelake.lake.lake import Lake
from slidelake.lake.ledger import Ledger
from slidelake.lake.recipes import Recipe, check_same, is_ingested, table_kind, with_identity
from slidelake.lake.records import RECORD_SCHEMA, SlideRecord

_RECIPE_PROPERTY = "slidelake.recipe"


class FeatureSet:
    def __init__(self, lake: Lake, name: str, tiles: DeltaLog) -> None:
        if is_embedding_table(tiles):
            raise RefusedError(f"embeddings.{name} was made by `embed`, and is no feature set. Use another name.")
        if _RECIPE_PROPERTY not in tiles.properties:
            raise RefusedError(f"{tiles.location} is a Delta table that slidelake did not make. Use another name.")
        self.name = name
        self.recipe: Recipe = json.loads(tiles.properties[_RECIPE_PROPERTY])
        self.kind = table_kind(self.recipe)
        self.tiles = tiles
        self.slides_location = lake.table("slides", name)
        # The ledger is the older view of the two, so it never names a file that is newer than `tiles`.
        slides = DeltaLog.open(self.slides_location)
        self.ledger = Ledger(slides) if slides else None
        tiles.refresh()

    @classmethod
    def find(cls, lake: Lake, name: str) -> "FeatureSet | None":
        location = lake.table("tiles", name)
        # SQL ignores letter case, and so do some disks.
        names = lake.set_names()
        if name not in names and (twins := [other for other in names if other.lower() == name.lower()]):
            raise RefusedError(f"The lake has a set {twins[0]!r}, which differs from {name!r} only in case. Use that.")
        if tiles := DeltaLog.open(location):
            return cls(lake, name, tiles)
        vectors = DeltaLog.open(lake.table("embeddings", name))
        ingested = vectors and is_ingested(json.loads(vectors.properties.get(_RECIPE_PROPERTY, "{}")))
        return cls(lake, name, vectors) if vectors and ingested else None

    @classmethod
    def find_all(cls, lake: Lake) -> list["FeatureSet"]:
        return [found for name in lake.set_names() if (found := cls.find(lake, name))]

    @classmethod
    def open(cls, lake: Lake, name: str) -> "FeatureSet":
        if found := cls.find(lake.require(), name):
            return found
        if EmbeddingTable.find(lake, name):
            raise RefusedError(
                f"{name!r} is no feature set, but a table that `embed` made. `train` takes it as --embeddings {name}, "
                f"and other commands as embeddings.{name}."
            )
        raise lake.missing(name, [features.name for features in cls.find_all(lake)])

    @classmethod
    def open_or_create(cls, lake: Lake, name: str, recipe: Recipe) -> "FeatureSet":
        lake.create()
        kind, properties = table_kind(recipe), {_RECIPE_PROPERTY: json.dumps(with_identity(recipe))}
        features = cls(lake, name, DeltaLog.open_or_create(lake.table(kind, name), SCHEMAS[kind], properties))
        features.check_recipe(recipe)
        return features

    def check_recipe(self, recipe: Recipe) -> None:
        check_same(self.name, self.recipe, recipe)

    def records(self) -> dict[str, SlideRecord]:
        """What became of each slide, true to `tiles/SET` even where `slides/SET` lags. Writes nothing."""
        listed = self.ledger.records() if self.ledger else {}
        records = listed | self._corrections(listed, {})
        return {slide_id: record for slide_id, record in records.items() if record}

    def lost_files(self) -> set[str]:
        """Committed files that are missing or cut short, as after an unfinished copy of the lake."""
        sizes = {file.location: file.size for file in storage.list_files(self.tiles.location, recursive=False)}
        return {path for path, f in self.tiles.files.items() if sizes.get(f"{self.tiles.location}/{path}") != f.size}

    def bag(self, slide_id: str) -> Bag | None:
        file = self._files().get(slide_id)
        return read_bag_file(self.tiles.location, file.path) if file else None

    def lacks(self, slide_id: str) -> RefusedError:
        """The error for a slide that has no features here."""
        records = self.records()
        if record := records.get(slide_id):
            return RefusedError(
                f"The slide {slide_id!r} has no tiles in {self.name!r}. {record.error or 'No tissue was found.'}"
            )
        return RefusedError(f"The set {self.name!r} has no slide {slide_id!r}.{suggest(str(slide_id), records)}")

    def files_of(self, slide_ids: Sequence[str] | None = None) -> dict[str, DataFile]:
        """The file of each of those slides, or of every slide that has tiles, by slide id."""
        files = self._files()
        try:
            return {slide_id: files[slide_id] for slide_id in (sorted(files) if slide_ids is None else slide_ids)}
        except KeyError as error:
            raise RefusedError(f"The set {self.name!r} has no features for the slide {error}.") from None

    def require_tiles(self) -> "FeatureSet":
        if self.kind != "tiles":
            raise RefusedError(
                f"The set {self.name!r} already has one vector for each slide, and no tiles to pool. "
                f"Use it as it is, with --embeddings {self.name}."
            )
        if not self.tiles.files:
            raise RefusedError(f"No slide of the set {self.name!r} has tiles. See `slidelake status {self.name}`.")
        return self

    def dimension(self) -> int:
        """The length of one feature. An extracted set's recipe does not have it, so its smallest sound file tells."""
        if dimension := self.recipe.get("dimension"):
            return int(dimension)
        problem = f"No slide of the set {self.name!r} has features."
        for file in sorted(self.tiles.files.values(), key=lambda file: file.size):
            try:
                return int(read_embeddings(self.tiles.location, file).shape[1])
            except SlideError as error:
                problem = str(error)
        raise RefusedError(problem)

    def commit(self, slides: Sequence[Written], stale: Collection[str] = ()) -> None:
        """Put each slide in the set, in place of what it has under that id.

        A slide with no tiles displaces only the `stale` files. Any other is a concurrent writer's
        success, which this writer's failure must not undo.
        """
        for _ in self.tiles.attempts():
            files = self._files()
            added = [slide.file for slide in slides if slide.file and slide.file.path not in self.tiles.files]
            displaced = [
                file
                for slide in slides
                if (file := files.get(slide.record.slide_id))
                and file != slide.file
                and (slide.file or file.path in stale)
            ]
            if self.tiles.commit(added, displaced):
                break
        self.update_ledger({slide.record.slide_id: slide.record for slide in slides})

    def remove(self, slide_ids: Collection[str]) -> None:
        for _ in self.tiles.attempts():
            if self.tiles.commit([], [file for slide_id, file in self._files().items() if slide_id in slide_ids]):
                break
        self.update_ledger(dict.fromkeys(slide_ids))

    def update_ledger(self, changes: Mapping[str, SlideRecord | None]) -> None:
        """Apply `changes` to `slides/SET` as far as `tiles/SET` bears them out, and repair the rest of it."""
        self.ledger = ledger = self.ledger or Ledger(DeltaLog.open_or_create(self.slides_location, RECORD_SCHEMA, {}))
        for _ in ledger.log.attempts():
            self.tiles.refresh()  # after the ledger: whoever commits tiles later must commit the ledger later too
            listed = ledger.records()
            corrections = self._corrections(listed, changes)
            if ledger.commit(corrections):
                break
        system, folder = storage.filesystem(self.slides_location)
        for slide_id, record in corrections.items():
            old = listed[slide_id].preview if slide_id in listed else None
            if old and old != (record and record.preview):
                with suppress(OSError):  # `vacuum` takes what is left
                    system.delete_file(f"{folder}/{old}")

    def _corrections(
        self, listed: Mapping[str, SlideRecord], changes: Mapping[str, SlideRecord | None]
    ) -> dict[str, SlideRecord | None]:
        """The rows of `listed` to set or delete, so that `done` rows and tile files pair off exactly."""
        files = self._files()
        corrections: dict[str, SlideRecord | None] = {}
        for slide_id in listed.keys() | files.keys() | changes.keys():
            old = listed.get(slide_id)
            new = changes.get(slide_id, old)
            path = files[slide_id].path if slide_id in files else None
            if (new and new.file) != path:
                new = old if old and old.file == path else self._record_in(path) if path else None
            if new is not old and new != old:
                corrections[slide_id] = new
        return corrections

    def _record_in(self, path: str) -> SlideRecord:
        if record := read_record(self.tiles.location, path):
            return record
        raise self._rewritten()

    def _files(self) -> dict[str, DataFile]:
        files = {file.first_id: file for file in self.tiles.files.values() if file.first_id == file.last_id}
        if len(files) != len(self.tiles.files):
            raise self._rewritten()
        return files

    def _rewritten(self) -> RefusedError:
        return RefusedError(
            f"Another program has rewritten {self.tiles.location}, and it no longer has one file per slide. "
            "Restore the table to its version before that; other engines should only read it."
        )
