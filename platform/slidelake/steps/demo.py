"""`demo`: the main job, from nothing, on synthetic slides."""

import shlex
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Any

from slidelake.errors import RefusedError
from slidelake.reports.extraction import Summary
from slidelake.reports.terminal import table
from slidelake.reports.training import TrainingSummary
from slidelake.steps.cohort import cohort
from slidelake.steps.extract import extract
from slidelake.steps.sql import sql
from slidelake.steps.status import status
from slidelake.steps.train import train
from slidelake.steps.verb import Help, verb

_SLIDES = 16
_MICRONS = 700
_NUCLEI_PER_MM2 = {"sparse": (600, 2500), "dense": (5000, 9000)}
_QUERY = """\
SELECT label, prediction, count(*) AS slides, sum(n_tiles) AS tiles, avg(probabilities['dense']) AS chance_of_dense
FROM predictions.demo JOIN slides.demo USING (slide_id)
GROUP BY ALL ORDER BY ALL"""


@dataclass(frozen=True)
class DemoOptions:
    _: KW_ONLY
    folder: Annotated[str | Path, Help("where to put the slides and the QC page", "FOLDER")] = "demo"
    lake: Annotated[
        str | Path | None,
        Help("the lake to add the set, cohort and model `demo` to (default: FOLDER/lake)", "PATH_OR_URI"),
    ] = None


@dataclass(frozen=True)
class Demo:
    extraction: Summary
    training: TrainingSummary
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
        return "\n\n".join([str(self.extraction), str(self.training), command, result, page])


@verb(DemoOptions)
def demo(options: DemoOptions) -> Demo:
    """Paint synthetic slides, extract them with dinov2-small, and train a model that tells dense from sparse."""
    folder = Path(options.folder)
    lake = options.lake or folder / "lake"
    try:
        (folder / "slides").mkdir(parents=True, exist_ok=True)
        labels = dict(_paint(folder / "slides", number) for number in range(_SLIDES))
        lines = [f"{path.stem},{label}" for path, label in labels.items()]
        (folder / "labels.csv").write_text("\n".join(["slide_id,nuclei", *lines, ""]))
    except OSError as error:
        raise RefusedError(f"Cannot write to {folder}: {error.strerror}. Choose another with --folder.") from error
    extraction = extract(list(labels), encoder="dinov2-small", name="demo", lake=lake)
    assert isinstance(extraction, Summary)
    status("demo", html=folder / "qc.html", lake=lake)
    cohort(folder / "labels.csv", name="demo", case_col="slide_id", lake=lake)
    training = train(
        features="demo",
        cohort="demo",
        label="nuclei",
        classes=list(_NUCLEI_PER_MM2),
        model="linear",
        folds=4,
        name="demo",
        lake=lake,
    )
    return Demo(extraction, training, _QUERY, sql(_QUERY, lake=lake).to_pylist(), str(folder / "qc.html"))


def _paint(folder: Path, number: int) -> tuple[Path, str]:
    """A slide and its label. Half of each class is scanned at 20x, and half at 40x."""
    from slidelake.slides.synthetic import paint_tissue, write_svs

    label, mpp = list(_NUCLEI_PER_MM2)[number % 2], (0.5, 0.25)[number // 2 % 2]
    if not (path := folder / f"synthetic-{number:02}-{label}-{10 / mpp:.0f}x.svs").exists():
        (fewest, most), side = _NUCLEI_PER_MM2[label], int(_MICRONS / mpp)
        nuclei = fewest + (most - fewest) * number // _SLIDES
        pixels = paint_tissue(side, side, mpp=mpp, seed=number, nuclei_per_mm2=nuclei)
        write_svs(path.with_suffix(".part"), pixels, mpp=mpp).rename(path)
    return path, label
