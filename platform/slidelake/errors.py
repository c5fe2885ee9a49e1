"""Errors that are meant for the user. Each message names the thing, the cause and the fix."""

import difflib
from collections.abc import Iterable

RESUME = "What had finished is saved. Run the same command to go on."


class SlidelakeError(Exception):
    """The base of every error that slidelake raises on purpose."""


class RefusedError(SlidelakeError):
    """The request was refused before any work. The command exits with 2."""


class StoppedError(SlidelakeError):
    """The run could not go on; what had finished is saved. The command exits with 1."""


class SlideError(SlidelakeError):
    """One slide cannot be extracted. The others go on."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to `word`, or nothing if none is near."""
    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
