import pytest

import slidelake
from slidelake.errors import RefusedError
from tests.bags import add, bag_of, feature_set, written

IDS = ["007", "7", "it's", 'a"b;--', "é" * 200, "z" * 100 + "1", "z" * 100 + "2"]


def query(lake, text):
    return [tuple(row.values()) for row in slidelake.sql(text, lake=lake).to_pylist()]


def test_each_id_finds_exactly_its_rows(lake):
    add(lake, {slide_id: n + 1 for n, slide_id in enumerate(IDS)})
    for n, slide_id in enumerate(IDS):
        quoted = slide_id.replace("'", "''")
        joined = f"FROM Tiles.S JOIN slides.s USING (slide_id) WHERE slide_id = '{quoted}'"
        assert query(lake, f"SELECT count(*), max(n_tiles) {joined}") == [(n + 1, n + 1)]


def test_replaced_and_uncommitted_files_are_not_seen(lake):
    add(lake, {"a": 5})
    written(add(lake, {"a": 2}), "b")
    assert query(lake, "SELECT embedding FROM tiles.s ORDER BY x") == [(row,) for row in bag_of(2).embeddings.tolist()]


def test_sets_with_awkward_names_and_no_rows_can_be_queried_and_listed(lake):
    add(lake, {"a": 1}, "20x-uni")
    feature_set(lake, "order")
    assert query(lake, 'SELECT (SELECT count(*) FROM tiles."20x-uni"), count(*) FROM tiles."order"') == [(1, 0)]
    assert {("tiles", "order"), ("slides", "20x-uni")} < {row[1:3] for row in query(lake, "SHOW ALL TABLES")}


def test_rows_can_be_copied_to_a_file(lake, tmp_path):
    add(lake, {"a": 1})
    query(lake, f"COPY (SELECT slide_id, n_tiles FROM slides.s) TO '{tmp_path}/out.csv'")
    assert (tmp_path / "out.csv").read_text() == "slide_id,n_tiles\na,1\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("SELECT * FROM tiles.t", "tables are: tiles.s, slides.s"),
        ("SELECT slide FROM tiles.s", "slide_id"),
        ("SELEC 1", "syntax error"),
        ("DELETE FROM tiles.s", "only reads"),
        ("", "only reads"),
    ],
)
def test_a_wrong_query_is_refused_helpfully(lake, text, message):
    add(lake, {"a": 1})
    with pytest.raises(RefusedError, match=message):
        query(lake, text)


def test_a_pivot_is_a_read(lake):
    add(lake, {"a": 1, "b": 2, "c": 0})
    assert query(lake, "PIVOT (SELECT status FROM slides.s) ON status") == [(2, 1)]
