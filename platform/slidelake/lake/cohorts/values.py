"""What a column's cells mean: missing, a number, or a class."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime, time
from unicodedata import normalize

import pyarrow as pa

from slidelake.errors import RefusedError

Column = list[str | None]

# A thousand patients with every gene are a third of either.
MAX_BYTES = 512 << 20
MAX_CELLS = 60_000_000

_MISSING = {
    *("", "na", "n/a", "n.a.", "<na>", "nan", "nat", "null", "none", "missing", "unknown", "?", ".", "-", "--", "'--"),
    *("not available", "not applicable", "not reported", "not evaluated", "discrepancy"),
    *("#n/a", "#null!", "#value!", "#div/0!", "#ref!", "#num!", "#name?"),
}
# Beside a class that matches, the word is the low end of a scale.
_SCALES = {
    "-": re.compile(r"pos(itive)?|\+.*|.*\+"),
    "none": re.compile("minimal|mild|slight|weak|low|focal|moderate|marked|severe|high|extensive|present"),
}
# Leading zeros make a code, not a number.
_PLAIN = re.compile(r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)(e-\d{1,3}|e\+?\d{1,2})?", re.IGNORECASE | re.ASCII)
_POINT = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?", re.ASCII)
_COMMA = re.compile(
    r"[-+]?(0|[1-9]\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?(e-\d{1,3}|e\+?\d{1,2})?", re.IGNORECASE | re.ASCII
)
_ADORNED = re.compile(r"\(\d[\d.,]*\)|\d[\d.,]*-|[-+]?\d[\d.,]*(\s+[^\W\d]\S*|\s*(%|[mcuµ]m))")
_POWER = re.compile("[\u00b2\u00b3\u00b9\u2070-\u209f]")  # normalising would make 10 squared 102
_EXACT_INTEGERS = 2**53


def check_size(place: str, size: int = 0, cells: int = 0) -> None:
    if size > MAX_BYTES or cells > MAX_CELLS:
        raise RefusedError(
            f"{place} is over the limit of {MAX_BYTES >> 20} MB and {MAX_CELLS:,} cells. Keep fewer columns."
        )


def as_text(value: object) -> str:
    """A spreadsheet keeps the id 7 as 7.0, and a date as its midnight."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)
    elif isinstance(value, datetime) and value.time() == time():
        value = value.date()
    return "" if value is None else str(value).strip()


def folded(text: str) -> str:
    """Cells that differ only in letter case or spaces say the same."""
    return "".join(normalize("NFKC", text).casefold().replace("\0", "").split())


def is_missing(text: str) -> bool:
    return " ".join(text.casefold().strip("[]").split()) in _MISSING


def clean(place: str, cells: Sequence[str], points_may_group: bool, kept: Collection[str]) -> tuple[Column, set[str]]:
    """One file's column, with None for what is missing and one spelling for each number; and the words so taken.

    With `points_may_group`, 1.234 may be over a thousand.
    """
    counts = dict.fromkeys(cells)
    # A table of genes is millions of plain numbers, which need none of the care below.
    words = [text for text in counts if not _PLAIN.fullmatch(text)]
    if not points_may_group and not any(words):
        return [_spelt(cell) if cell else None for cell in cells], set()
    missing = {text for text in words if is_missing(text) and not (text and folded(text) in map(folded, kept))}
    meanings = _numbers(place, [text for text in counts if text not in missing], points_may_group)
    if not meanings:  # among words, only the whole cohort's column can tell what these mean
        missing = {text for text in missing if folded(text) not in _SCALES}
        meanings = {text: text for text in counts if text not in missing}
    return list(map(meanings.get, cells)), missing - {""}


def settle_scales(column: Column, kept: Collection[str]) -> tuple[Column, set[str]]:
    """The column with `-` and `None` missing, unless they are a scale's low end; and the words so taken."""
    texts = set(filter(None, column))
    missing = {
        text
        for text in texts
        if (scale := _SCALES.get(text.lower()))
        and text.lower() not in map(folded, kept)
        and not any(scale.fullmatch(folded(other)) for other in texts)
    }
    return [None if text in missing else text for text in column] if missing else column, missing


def _numbers(place: str, texts: list[str], points_may_group: bool) -> Mapping[str, str] | None:
    """None unless all are numbers, by one convention."""
    narrow = {
        text: normalize("NFKC", text).replace("\u2212", "-") if not _POWER.search(text) else text for text in texts
    }
    digits = {text: re.sub(r"(?<=\d)[ '](?=\d{3}\b)", "", plain) for text, plain in narrow.items()}
    readings = []
    if all(_PLAIN.fullmatch(text) or _POINT.fullmatch(text) for text in digits.values()):
        readings.append({text: _spelt(plain.replace(",", "")) for text, plain in digits.items()})
    if (points_may_group or any("," in text for text in texts)) and all(map(_COMMA.fullmatch, digits.values())):
        readings.append({text: _spelt(plain.replace(".", "").replace(",", ".")) for text, plain in digits.items()})
    if len(readings) == 2 and readings[0] != readings[1]:
        text = next(text for text in texts if readings[0][text] != readings[1][text])
        raise RefusedError(
            f"{place}: {text!r} may be {readings[0][text]} or {readings[1][text]}. Save it as .xlsx with the column "
            "stored as numbers, or with commas between cells, decimal points and no thousands separators."
        )
    return readings[0] if readings else None


def _spelt(number: str) -> str:
    """A long run of digits is a code, and keeps them all."""
    value = float(number)
    return number if abs(value) >= _EXACT_INTEGERS else str(int(value)) if value.is_integer() else repr(value)


def class_key(text: str) -> str:
    """A full stop makes no other class, though it may make another id."""
    return folded(text).removesuffix(".")


def one_spelling(column: Column, key: Callable[[str], str] = folded) -> tuple[Column, dict[str, str]]:
    """Each class under its commonest spelling, and the spellings that gave way."""
    counts = Counter(filter(None, column))
    chosen: dict[str, str] = {}
    for text in sorted(counts, key=lambda text: (-counts[text], text)):
        chosen.setdefault(key(text), text)
    changes = {text: chosen[key(text)] for text in counts if chosen[key(text)] != text}
    return [changes.get(text, text) if text else None for text in column] if changes else column, changes


def typed(column: Column) -> pa.Array:
    """Whole numbers, numbers, or text."""
    texts = set(filter(None, column))
    if not texts or not all(map(_PLAIN.fullmatch, texts)) or any(len(text) > 15 and text.isdigit() for text in texts):
        return pa.array(column, pa.string())
    numbers = [float(text) if text else None for text in column]
    whole = all(number.is_integer() and abs(number) < _EXACT_INTEGERS for number in filter(None, numbers))
    return pa.array(numbers, pa.float64()).cast(pa.int64() if whole else pa.float64())


def stray_text(column: Column) -> str | None:
    """A cell, such as ">89", that keeps a column of many numbers from being one.

    However many there are of "12 mm", "(12)" or "12-", they were meant for numbers.
    """
    texts = set(filter(None, column))
    words = sorted(text for text in texts if not text.isdigit() and not _PLAIN.fullmatch(text))
    return words[0] if words and (len(texts) >= 10 * len(words) or all(map(_ADORNED.fullmatch, words))) else None
