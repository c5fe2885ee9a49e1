"""Finding the file of a slide that has features, and no other in its place."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from slidelake import storage
from slidelake.errors import RefusedError, suggest
from slidelake.lake.records import SlideRecord
from slidelake.slides.discovery import find_slides
from slidelake.slides.source import Source, fingerprint


class Scans:
    """An extracted slide is known by its content, under any name. An ingested one has only its id."""

    def __init__(self, given: Sequence[str | Path], *, ingested: bool) -> None:
        self.ingested = ingested
        self._given = {source.slide_id: source for source in find_slides(given).slides} if given else {}
        self._by_size: dict[int | None, list[Source]] = {}
        for source in self._given.values():
            self._by_size.setdefault(source.size, []).append(source)

    def whereabouts(self, record: SlideRecord) -> list[storage.File]:
        """The files that may be the slide's. None is read."""
        if self.ingested:
            return [self._given[record.slide_id].files[0]] if record.slide_id in self._given else []
        files = [source.files[0] for source in self._by_size.get(record.size, [])]
        with suppress(OSError):
            files += filter(None, [storage.find_file(record.source or "")])
        return files

    def find(self, record: SlideRecord) -> Source | None:
        """None only if no slides were given: those that were must include it."""
        if found := self._given.get(record.slide_id) if self.ingested else self._by_content(record):
            return found
        if not self._given:
            return None
        if self.ingested:
            raise RefusedError(
                f"No file in --slides has the id {record.slide_id!r}.{suggest(record.slide_id, self._given)} Give "
                "the file of that name, or a manifest with `path` and `slide_id`."
            )
        namesake = self._given.get(record.slide_id)
        raise RefusedError(
            (f"{namesake.location} is not the file" if namesake else "--slides does not have the file")
            + f" that {record.slide_id!r} was encoded from, by size and fingerprint. Give that file, which was at "
            f"{record.source}, or extract the slide again."
        )

    def absence(self, record: SlideRecord) -> str:
        """Why `find` gave None."""
        if self.ingested:
            return "The features were ingested, and have no slide file"
        return f"The file that was encoded is no longer at {record.source}, or has changed"

    def _by_content(self, record: SlideRecord) -> Source | None:
        for source in self._by_size.get(record.size, []):
            if fingerprint(source.files) == record.fingerprint:
                return source
        with suppress(RefusedError, OSError):
            for source in find_slides([record.source or ""], with_images=True).slides:
                if source.size == record.size and fingerprint(source.files) == record.fingerprint:
                    return source
        return None
