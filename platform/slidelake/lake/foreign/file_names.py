"""File names for slide ids, which are any text."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Collection

_MAX_BYTES = 220  # of 255, the rest being for an extension and a draft's mark
_UNSAFE = re.compile(r"^[.~]|[/\\\x00-\x1f\x7f]")


def file_stems(slide_ids: Collection[str]) -> dict[str, str]:
    """Each id itself, unless it could leave the folder, be hidden, or be another's name on some disk."""
    uses = Counter(map(_folded, slide_ids))
    return {
        slide_id: slide_id if uses[_folded(slide_id)] == 1 and _is_safe(slide_id) else plain_name(slide_id)
        for slide_id in slide_ids
    }


def plain_name(text: str) -> str:
    """A name that recalls `text`, and that no other text has."""
    return f"{re.sub('[^A-Za-z0-9_-]', '_', text)[:100]}-{hashlib.sha256(text.encode()).hexdigest()[:12]}"


def _is_safe(slide_id: str) -> bool:
    return not _UNSAFE.search(slide_id) and len(slide_id.encode()) <= _MAX_BYTES


def _folded(slide_id: str) -> str:
    return unicodedata.normalize("NFD", slide_id).casefold()
