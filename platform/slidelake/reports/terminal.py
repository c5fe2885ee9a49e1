"""Text for a terminal. What users wrote stays text: it is never markup, and never an escape sequence."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

_MAX_CELL = 200
_SHOWN_VALUES = 3


def printable(text: object) -> str:
    return re.sub("[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "\N{REPLACEMENT CHARACTER}", str(text))


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Aligned columns, numbers to the right. Nothing is wrapped, so the lines suit grep."""
    rows = list(rows)
    lines = [[printable(name) for name in header], *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    numeric = [any(type(row[index]) in (int, float) for row in rows) for index in range(len(header))]
    return "\n".join(
        "  ".join(
            cell.rjust(width) if right else cell.ljust(width)
            for cell, width, right in zip(line, widths, numeric, strict=True)
        ).rstrip()
        for line in lines
    )


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, list):
        more = f", ... {len(value)} values" if len(value) > _SHOWN_VALUES else ""
        return f"[{', '.join(map(_cell, value[:_SHOWN_VALUES]))}{more}]"
    text = printable(value).replace("\n", " ")
    return text if len(text) <= _MAX_CELL else f"{text[: _MAX_CELL - 3]}..."


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def size(byte_count: float) -> str:
    for unit in ("kB", "MB", "GB", "TB"):
        byte_count /= 1000
        if byte_count < 1000 or unit == "TB":
            break
    return f"{byte_count:.1f} {unit}"


def failure_lines(failures: dict[str, str], limit: int = 20) -> list[str]:
    lines = [printable(f"  {slide_id}: {error}") for slide_id, error in sorted(failures.items())[:limit]]
    return lines + ([f"  ... and {len(failures) - limit:,} more"] if len(failures) > limit else [])
