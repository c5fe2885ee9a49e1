"""`demo`: the main job, from nothing, on synthetic slides."""

import shlex
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Any

from slidelake.errors import RefusedError
from slidelake.reports.extraction import Summary
from slidelake.reports.terminal import table
from slidelake.steps.extract import extract
from slidelake.steps.sql import sql
from slidelake.steps.status import status
from slidelake.steps.verb import Help, verb

# Each slide's microns per pixel, size and nuclei per mm².
_SLIDES = {
    "synthetic-sparse-20x": (0.5, (3600, 2800), 800),
    "synthetic-sparse-40x": (0.25, (6400, 5200), 800),
    "synthetic-dense-20x": (0.5, (3200, 3200), 9000),
    "synthetic-dense-40x": (0.25, (5600, 5600), 9000),
}
_QUERY = """\
SELECT slide_id, count(*) AS tiles, avg(list_cosine_similarity(embedding, probe)) AS likeness_to_a_dense_tile
FROM tiles.demo,
     (SELECT embedding AS probe FROM tiles.demo WHERE slide_id = 'synthetic-dense-20x' AND x = 1536 AND y = 1536)
GROUP BY slide_id ORDER BY 3 DESC"""


@dataclass(frozen=True)
class DemoOptions:
    _: KW_ONLY
    folder: Annotated[str | Path, Help("where to put the slides and the QC page", "FOLDER")] = "demo"
    lake: Annotated[
        str | Path | None, Help("the lake to add the set `demo` to (default: FOLDER/lake)", "PATH_OR_URI")
    ] = None


@dataclass(frozen=True)
class Demo:
    extraction: Summary
    query: str
    rows: list[dict[str, Any]]
    page: str

    @property
    def exit_code(self) -> int:
        return self.extraction.exit_code

    def __str__(self) -> str:
        result = table(list(self.rows[0]), (list(row.values()) for row in self.rows)) if self.rows else ""
        command = f'slidelake sql --lake {shlex.quote(self.extraction.lake)} "\n{self.query}"'
        page = f"The slides are synthetic. See their tissue and tiles in {self.page}"
        return "\n\n".join([str(self.extraction), command, result, page])


@verb(DemoOptions)
def demo(options: DemoOptions) -> Demo:
    """Paint four synthetic slides, extract them with dinov2-small, and query the result."""
    from slidelake.slides.synthetic import paint_tissue, write_svs

    folder = Path(options.folder)
    lake = options.lake or folder / "lake"
    paths = [folder / "slides" / f"{name}.svs" for name in _SLIDES]
    try:
        (folder / "slides").mkdir(parents=True, exist_ok=True)
        for seed, (path, (mpp, size, nuclei)) in enumerate(zip(paths, _SLIDES.values(), strict=True)):
            if not path.exists():
                pixels = paint_tissue(*size, mpp=mpp, seed=seed, nuclei_per_mm2=nuclei)
                write_svs(path.with_suffix(".part"), pixels, mpp=mpp).rename(path)
    except OSError as error:
        raise RefusedError(f"Cannot write to {folder}: {error.strerror}. Choose another with --folder.") from error
    summary = extract(paths, encoder="dinov2-small", name="demo", lake=lake)
    assert isinstance(summary, Summary)
    status("demo", html=folder / "qc.html", lake=lake)
    return Demo(summary, _QUERY, sql(_QUERY, lake=lake).to_pylist(), str(folder / "qc.html"))
