"""`export`: a feature set to the files that other tools read."""

import time
from collections import Counter
from contextlib import closing
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Literal

from slidelake.errors import SlideError, SlidelakeError
from slidelake.reports.exchange import Export
from slidelake.steps.verb import Help, LakeOptions, verb

_UNFINISHED = "Left out, having failed in the set"
_NO_ROWS = "Left out, having no tiles"
_NO_COORDS = "Written without coordinates, since the set has none"
_RENAMED = "The id cannot be a file's name; {} lists the names used"


@dataclass(frozen=True)
class ExportOptions(LakeOptions):
    name: Annotated[str, Help("the feature set", "SET")]
    folder: Annotated[str | Path, Help("the folder or URI to write to, which the other tool takes as its job's")]
    _: KW_ONLY
    format: Annotated[Literal["trident", "clam"], Help("whose layout to write")]
    overwrite: Annotated[bool, Help("replace files of the same name whose contents differ")] = False


@verb(ExportOptions)
def export(options: ExportOptions) -> Export:
    """Write a feature set as the files that TRIDENT or CLAM read.

    Each file appears whole or not at all. Running the same command again writes only what is missing.
    """
    started = time.perf_counter()
    from slidelake import storage
    from slidelake.cluster.spreading import spread
    from slidelake.lake.feature_set import FeatureSet
    from slidelake.lake.foreign.exporting import Exporter, id_list
    from slidelake.lake.foreign.file_names import file_stems
    from slidelake.lake.foreign.folders import ID_LIST
    from slidelake.lake.lake import Lake
    from slidelake.lake.recipes import as_stated
    from slidelake.reports.tally import tally

    features = FeatureSet.open(Lake(options.lake), options.name)
    folder = storage.output_folder(options.folder)
    records = features.records()
    stems = file_stems(records)
    # TRIDENT writes a bag of no rows for a slide with no tissue. CLAM writes none, and could not train on one.
    wanted = ("done", "empty") if (options.format, features.kind) == ("trident", "tiles") else ("done",)
    slides = [(record, stems[slide_id]) for slide_id, record in sorted(records.items()) if record.status in wanted]
    notes = Counter(_UNFINISHED if r.error else _NO_ROWS for r in records.values() if r.status not in wanted)
    exporter = Exporter(features.tiles.location, as_stated(features.recipe), folder, options.format, options.overwrite)
    totals: Counter[str] = Counter()
    failures, renamed = {}, {}
    size = sum(file.size for file in features.tiles.files.values())
    remote = storage.is_remote(folder) or storage.is_remote(features.tiles.location)
    with tally("exporting", len(slides)) as advance, closing(spread(exporter, slides, size, remote)) as results:
        for (record, stem), result in results:
            advance()
            if isinstance(result, SlideError):
                failures[record.slide_id] = str(result)
                continue
            if stem != record.slide_id:
                renamed[record.slide_id] = result.path
            if result.written_bytes:
                totals.update({record.status: 1, "tiles": record.n_tiles, "disk_bytes": result.written_bytes})
                notes.update([_NO_COORDS] if record.n_tiles and not result.has_coords else [])
            else:
                totals["skipped"] += 1
    if renamed:
        notes[_RENAMED.format(ID_LIST)] = len(renamed)
        if isinstance(problem := exporter.write(id_list(renamed)), SlidelakeError):
            failures[ID_LIST] = str(problem)
    return Export(
        name=options.name,
        folder=folder,
        format=options.format,
        failed=len(failures),
        failures=failures,
        notes=dict(notes),
        seconds={"total": time.perf_counter() - started},
        **totals,
    )
