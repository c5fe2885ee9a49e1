import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pyarrow import parquet as arrow

from slidelake.lake import parquet
from slidelake.lake.bags import SCHEMAS, Bag, write_bag
from slidelake.lake.plain_pages import read_plain
from slidelake.lake.records import SlideRecord
from tests.foreign import values


def plain(path):
    with pa.OSFile(str(path)) as source:
        return read_plain(source, arrow.ParquetFile(source).metadata)


@pytest.mark.parametrize("kind", SCHEMAS)
@pytest.mark.parametrize("shape", [(1, 1), (3, 7), (20_000, 40), (600, 1024), (20, 32_784)])
def test_the_lakes_own_files_are_copied_straight_from_their_pages(tmp_path, kind, shape):
    written = write_bag(str(tmp_path), SCHEMAS[kind], SlideRecord("a", "done"), Bag(values(*shape), None, None))
    assert_array_equal(plain(tmp_path / written.file.path), values(*shape))


@pytest.mark.parametrize(
    "encoding",
    [
        {"compression": "zstd"},
        {"use_dictionary": True},
        {"data_page_version": "2.0"},
        {"use_byte_stream_split": True},
        {"write_page_checksum": True},
        {"use_compliant_nested_type": False},
    ],
)
def test_any_other_encoding_is_left_to_arrow(tmp_path, encoding):
    settings = {"compression": "none", "use_dictionary": False, "write_statistics": False} | encoding
    arrow.write_table(pa.table({"embedding": parquet.to_column(values(50, 8))}), tmp_path / "f", **settings)
    assert plain(tmp_path / "f") is None
    assert_array_equal(parquet.read_matrix(str(tmp_path), "f"), values(50, 8))
