"""What `cohort` returns. It prints as its summary, and its fields are the `--json` value."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from slidelake.reports.terminal import count, printable

_SHOWN = 4


@dataclass(frozen=True)
class CohortStatus:
    name: str
    rows: int
    slides: int
    patients: int


@dataclass(frozen=True)
class CohortFile:
    place: str
    rows: int
    slides_from: str | None
    patients_from: str | None
    repeated_rows: int
    rows_without_id: int
    other_sheets: list[str]
    """A workbook's sheets that have ids too, and were not read."""

    def __str__(self) -> str:
        facts = [count(self.rows, "row"), *[f"slides from {self.slides_from}"] * bool(self.slides_from)]
        facts += [f"patients from {self.patients_from}"] * bool(self.patients_from)
        facts += [f"{count(self.repeated_rows, 'repeat')} merged"] * bool(self.repeated_rows)
        facts += [f"{count(self.rows_without_id, 'row')} with no id left out"] * bool(self.rows_without_id)
        others = (
            f"\n  Not read, though they have ids: the sheets {_some(self.other_sheets)}" if self.other_sheets else ""
        )
        return f"{self.place}: {', '.join(facts)}{others}"


@dataclass(frozen=True)
class Join:
    place: str
    by: str
    matched: int
    unmatched: list[str]
    """The cohort's rows that it has nothing for."""
    unused: int
    """Its rows that are not in the cohort."""
    renamed: dict[str, str]

    def __str__(self) -> str:
        renamed = f"\n  Clashing columns became {_some(self.renamed.values())}" if self.renamed else ""
        return (
            f"Joined {self.place} by {self.by}: {self.matched:,} matched, {_left(self.unmatched, 'not found in it')}; "
            f"{self.unused:,} of its rows are not in the cohort{renamed}"
        )


@dataclass(frozen=True)
class Coverage:
    features: str
    matched: int
    without_features: list[str]
    not_in_cohort: int

    def __str__(self) -> str:
        return (
            f"Set {self.features}: {self.matched:,} matched, {_left(self.without_features, 'not in it')}; "
            f"{self.not_in_cohort:,} of its slides are not in the cohort"
        )


@dataclass(frozen=True)
class CohortSummary(CohortStatus):
    lake: str
    columns: list[str]
    rows_without_patient: int
    files: list[CohortFile]
    stacks: list[list[str]]
    joins: list[Join]
    missing: dict[str, list[str]]
    """By column, the words that were taken for missing."""
    respelt: dict[str, dict[str, str]]
    """By column, the spellings that became another's class."""
    kept_as_text: dict[str, str]
    """Columns that are mostly numbers, each with a cell that is none."""
    sets: list[Coverage]

    def __str__(self) -> str:
        sizes = (
            f"{count(self.slides, 'slide')}, {count(self.patients, 'patient')}, {count(len(self.columns), 'column')}"
        )
        lines = [f"{self.name}: {sizes}, in cohorts.{self.name} in {self.lake}", *map(str, self.files)]
        lines += [*(f"Stacked {' and '.join(stack)}" for stack in self.stacks), *map(str, self.joins)]
        columns = defaultdict(list)
        for column, words in self.missing.items():
            for word in words:
                columns[word].append(column)
        lines += [f"Took {word!r} for missing in {_some(names)}" for word, names in columns.items()]
        if self.respelt:
            changes = (f"{old!r} as {new!r} in {c}" for c, pairs in self.respelt.items() for old, new in pairs.items())
            lines.append(f"Read {_some(changes)}")
        if self.kept_as_text:
            lines.append(f"Kept as text: {_some(f'{name}, for {cell!r}' for name, cell in self.kept_as_text.items())}")
        if self.rows_without_patient:
            lines.append(
                f"No patient is known for {count(self.rows_without_patient, 'slide')}. Give --case-col or "
                "--case-pattern; --case-col slide_id says that each of them is its own patient."
            )
        return printable("\n".join([*lines, *map(str, self.sets)]))


def _some(items: Iterable[str]) -> str:
    texts = list(items)
    return "; ".join(texts[:_SHOWN]) + f"; and {len(texts) - _SHOWN:,} more" * (len(texts) > _SHOWN)


def _left(ids: list[str], where: str) -> str:
    return f"{len(ids):,} {where}" + (f" (such as {ids[0]})" if ids else "")
