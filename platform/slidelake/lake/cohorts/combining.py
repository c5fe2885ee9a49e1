"""Several files as one table: those with no id in common are stacked, and the rest are joined onto the first."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from slidelake.errors import RefusedError
from slidelake.lake.cohorts.sheet import CASE, SLIDE, Sheet, free_name
from slidelake.lake.cohorts.values import Column, folded
from slidelake.reports.cohort import Join


@dataclass(frozen=True)
class Combined:
    columns: dict[str, Column]
    stacks: list[list[str]]
    joins: list[Join]


def combine(sheets: Sequence[Sheet]) -> Combined:
    """Stacking comes first, and joins by slide before those by patient, so the later files' order matters little."""
    stacks: list[list[Sheet]] = []
    for sheet in sheets:
        apart = [stack for stack in stacks if _can_stack([sheet], stack)]
        best = max(apart, key=lambda stack: _likeness(sheet, stack[0]), default=None)
        if best and _likeness(sheet, best[0]) >= 0.5:
            best.append(sheet)
        else:
            stacks.append([sheet])
    first, *rest = stacks
    stacks = [first]
    for stack in rest:  # one that has nothing to be joined by needs only a column in common
        if _can_stack(stack, first) and _likeness(stack[0], first[0]):
            first += stack
        else:
            stacks.append(stack)
    table, *others = map(_stack, stacks)
    joins = [_join(table, other) for other in sorted(others, key=lambda other: other.key != first[0].key)]
    ids = {name: table.columns[name] for name in (SLIDE, CASE) if name in table.columns}
    return Combined(ids | table.columns, [[sheet.place for sheet in stack] for stack in stacks if stack[1:]], joins)


def _ids(sheet: Sheet, key: str) -> list[str | None]:
    column = sheet.columns.get(key, [None] * len(sheet))
    return column if key == SLIDE else [patient and folded(patient) for patient in column]


def _can_stack(sheets: list[Sheet], others: list[Sheet]) -> bool:
    """Not if 007 or 7.0 in one may be 7 in the other: a spreadsheet has done that, and they are the same people."""
    ours, theirs = (
        {re.sub(r"^0+(?=\d)|(?<=\d)\.0$", "", found) for sheet in side for found in _ids(sheet, sheet.key) if found}
        for side in (sheets, others)
    )
    return sheets[0].key == others[0].key and ours.isdisjoint(theirs)


def _likeness(one: Sheet, other: Sheet) -> float:
    """The share of the narrower one's columns that both have."""
    narrow, wide = sorted(({*map(_meaning, s.columns.keys() - {SLIDE, CASE})} for s in (one, other)), key=len)
    return len(narrow & wide) / len(narrow) if narrow else 1


def _meaning(name: str) -> str:
    """`Tumour size` is `tumour_size`, but `Ki67 %` is not `Ki67 #`."""
    return re.sub(r"[_.]|-(?=\w)", "", name.lower())


def _stack(sheets: list[Sheet]) -> Sheet:
    first = sheets[0]
    columns, count = {name: list(column) for name, column in first.columns.items()}, len(first)
    for sheet in sheets[1:]:
        # A name that matches exactly comes before one that differs in case or punctuation.
        alike = {_meaning(name): name for name in columns if name not in sheet.columns}
        taken = {SLIDE, CASE, *map(str.lower, columns)}
        for name, column in sheet.columns.items():
            if name not in columns and name not in (SLIDE, CASE):
                name = alike.pop(_meaning(name), "") or free_name(name, taken)
            columns.setdefault(name, [None] * count).extend(column)
        count += len(sheet)
        for column in columns.values():
            column.extend([None] * (count - len(column)))
    return Sheet(" and ".join(sheet.place for sheet in sheets), first.name, columns)


def _join(table: Sheet, other: Sheet) -> Join:
    """Every row of `table` stays. A patient's row becomes one for each slide that `other` has of them."""
    key = SLIDE if table.key == other.key == SLIDE else CASE
    ours, rows_of = _ids(table, key), defaultdict[str | None, list[int | None]](list)
    for row, value in enumerate(_ids(other, key)):
        rows_of[value] += [row] * bool(value)
    pairs = [(row, match) for row, value in enumerate(ours) for match in rows_of.get(value) or [None]]
    if all(match is None for _, match in pairs):
        raise _nothing_in_common(table, other, key)

    unmatched = [table.columns[table.key][row] or table.columns[CASE][row] for row, match in pairs if match is None]
    table.columns = {name: [column[row] for row, _ in pairs] for name, column in table.columns.items()}
    taken, renamed = {SLIDE, CASE, *map(str.lower, table.columns)}, {}
    for name, column in other.columns.items():
        values = [None if match is None else column[match] for _, match in pairs]
        if name == CASE and CASE in table.columns:
            table.columns[CASE] = _agreed_patients(table, values, other.place)
        elif name in (SLIDE, CASE):
            table.columns.setdefault(name, values)
        elif name.lower() in taken:
            renamed[name] = free_name(re.sub(r"\W+", "_", other.name) + f"_{name}", taken)
            table.columns[renamed[name]] = values
        else:
            table.columns[free_name(name, taken)] = values
    unused = len(other) - len({match for _, match in pairs} - {None})
    return Join(other.place, key, len(pairs) - len(unmatched), list(map(str, unmatched)), unused, renamed)


def _agreed_patients(table: Sheet, theirs: Column, place: str) -> Column:
    for row, (one, other) in enumerate(zip(table.columns[CASE], theirs, strict=True)):
        if one and other and folded(one) != folded(other):
            raise RefusedError(
                f"The slide {table.columns[SLIDE][row]} is patient {one}'s in {table.place}, and {other}'s in "
                f"{place}. Mend one of them."
            )
    return [one or other for one, other in zip(table.columns[CASE], theirs, strict=True)]


def _nothing_in_common(table: Sheet, other: Sheet, key: str) -> RefusedError:
    examples = [next(filter(None, sheet.columns.get(key, ())), None) for sheet in (table, other)]
    if None in examples:
        place = (table, other)[examples.index(None)].place
        return RefusedError(f"{place} names no patients to join by. Give --case-col or --case-pattern.")
    return RefusedError(
        f"{other.place} has no {key} in common with {table.place}: theirs look like {examples[1]!r} and "
        f"{examples[0]!r}. Check --slide-col and --case-col."
    )
