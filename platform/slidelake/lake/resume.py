"""Working out which slides a set still needs."""

from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from slidelake.errors import RefusedError
from slidelake.lake.records import SlideRecord
from slidelake.slides.source import Source, fingerprint
from slidelake.storage import File

Identify = Callable[[Sequence[File]], str]


@dataclass
class Backlog:
    pending: list[Source] = field(default_factory=list)
    """Missing, failed or changed."""
    finished: list[SlideRecord] = field(default_factory=list)
    moved: dict[str, SlideRecord] = field(default_factory=dict)
    """Finished slides whose file has another place or date, as their rows should now read."""
    stale: set[str] = field(default_factory=set)
    """The tile files of pending slides."""


def find_backlog(
    name: str,
    sources: Sequence[Source],
    records: Mapping[str, SlideRecord],
    slide_mpp: float | None,
    lost: Collection[str] = (),
    identify: Identify = fingerprint,
) -> Backlog:
    """`lost` names the tile files that are no longer whole in the lake. `identify` made the fingerprints."""
    sources = [_under_its_known_id(source, records) for source in sources]
    known = {s.slide_id: records[s.slide_id] for s in sources if s.slide_id in records}
    known = {slide_id: record for slide_id, record in known.items() if record.status != "failed"}
    touched = [s for s in sources if s.slide_id in known and _relocated(known[s.slide_id], s) != known[s.slide_id]]
    with ThreadPoolExecutor(8) as pool:
        fingerprints = dict(pool.map(lambda source: (source.slide_id, _fingerprint(source, identify)), touched))

    backlog = Backlog()
    for source in sources:
        record = known.get(source.slide_id)
        # An ingested slide's fingerprint is its features', then "+" and that of its coordinates if they lie apart.
        before = ((record and record.fingerprint) or "").split("+")
        now = fingerprints[source.slide_id].split("+") if source.slide_id in fingerprints else before
        same_scan = now == before[: len(now)]
        if record and now[0] != before[0] and record.source != source.location:
            raise RefusedError(
                f"The set {name!r} already has a slide {source.slide_id!r}, from {record.source}, and "
                f"{source.location} is a different scan. Give it another `slide_id` in a manifest, or first "
                f"run `slidelake remove {name} --slide ID`."
            )
        # A fresh copy of a damaged file may differ only where the fingerprint does not look.
        repairable = record and (record.file in lost or (record.n_unreadable and source.slide_id in fingerprints))
        if record and same_scan and not repairable and _same_instructions(record, source, slide_mpp):
            backlog.finished.append(record)
            if source.slide_id in fingerprints:
                backlog.moved[source.slide_id] = _relocated(record, source)
        else:
            backlog.pending.append(source)
            backlog.stale.update([record.file] if record and record.file else [])
    return backlog


def _under_its_known_id(source: Source, records: Mapping[str, SlideRecord]) -> Source:
    record = records.get(source.other_id or "")
    if not record or source.slide_id in records:
        return source
    same = record.source == source.location or record.fingerprint == _fingerprint(source)
    return replace(source, slide_id=record.slide_id) if same else source


def _relocated(record: SlideRecord, source: Source) -> SlideRecord:
    if (record.source, record.size, record.modified_ns) == (source.location, source.size, source.modified_ns):
        return record
    return replace(record, source=source.location, size=source.size, modified_ns=source.modified_ns)


def _fingerprint(source: Source, identify: Identify = fingerprint) -> str:
    try:
        return identify(source.files)
    except OSError as error:  # not knowing whether it changed is no reason to drop its tiles
        raise RefusedError(f"Cannot read {source.location}, which the set already has: {error}") from error


def _same_instructions(record: SlideRecord, source: Source, slide_mpp: float | None) -> bool:
    """Whether the user still says the same of the slide. A run that says nothing takes nothing back."""
    if "mask" in source.columns and record.mask_fingerprint != (fingerprint([source.mask]) if source.mask else None):
        return False
    if "mpp" in source.columns and (source.mpp or record.mpp_source == "manifest"):
        return source.mpp == record.mpp
    # An ingested slide may have no resolution yet.
    return record.mpp_source not in ("option", None) or slide_mpp in (None, record.mpp)
