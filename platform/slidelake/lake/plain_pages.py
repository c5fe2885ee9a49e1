"""Copying embeddings straight out of a Parquet file's pages.

Arrow decodes two levels for each value of a list, which takes longer than pooling does. The lake's own files have no
nulls, no compression and lists of one length, so each page simply ends with its values.
"""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

_COLUMN = "embedding.list.element"
_NUMBER = rb"([\x80-\xff]{0,4}[\x00-\x7f])"
# In Thrift's compact form: a data page, its size twice, its count of values, plain values, RLE levels, no statistics.
_HEADER = re.compile(
    rb"\x15\x00\x15%s\x15\1\x2c\x15%s\x15\x00\x15\x06\x15\x06(?:\x1c\x00)?\x00\x00" % (_NUMBER, _NUMBER)
)


def read_plain(source: Any, metadata: Any) -> NDArray[np.float32] | None:
    """[N, D] from an open Arrow file with this footer. None if any part of it is not as the lake writes it."""
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    columns = (group.column(index) for group in groups for index in range(group.num_columns))
    chunks = [chunk for chunk in columns if chunk.path_in_schema == _COLUMN]
    count, rows = sum(chunk.num_values for chunk in chunks), metadata.num_rows
    if not 0 < rows <= count <= source.size() // 4 or count % rows:
        return None
    values, filled = np.empty(count, np.float32), 0
    for chunk in chunks:
        if (chunk.physical_type, chunk.compression, chunk.has_dictionary_page) != ("FLOAT", "UNCOMPRESSED", False):
            return None
        source.seek(chunk.data_page_offset)
        pages = memoryview(source.read_buffer(chunk.total_compressed_size)).cast("B")
        if not _copy(pages, values[filled : filled + chunk.num_values]):
            return None
        filled += chunk.num_values
    return values.reshape(rows, -1)


def _copy(pages: memoryview, out: NDArray[np.float32]) -> bool:
    while header := _HEADER.match(pages):
        size, count = map(_number, header.groups())
        page, pages = pages[header.end() :][:size], pages[header.end() + size :]
        for _ in ("repetition levels", "definition levels"):
            page = page[4 + int.from_bytes(page[:4], "little") :]
        if len(page) != 4 * count or count > len(out):
            return False
        out[:count], out = np.frombuffer(page, "<f4"), out[count:]
    return not len(pages) and not len(out)


def _number(encoded: bytes) -> int:
    """Seven bits to a byte, lowest first, after a bit for the sign."""
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(encoded)) >> 1
