from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
from deltalake import DeltaTable
from numpy.testing import assert_allclose

import slidelake
from slidelake.cluster import pooling, saving
from slidelake.errors import RefusedError
from slidelake.lake.embedding_table import EmbeddingTable
from slidelake.lake.embeddings import read_vectors
from slidelake.lake.lake import Lake
from tests.bags import RECIPE, add, bag_of, rows
from tests.commands import imported_by
from tests.foreign import ingest, npy

SLIDES = {"a": 1, "b": 20, "c": 30}


def embed(lake, **options):
    return slidelake.embed(lake=lake, **{"features": "s", "pool": "mean", "name": "e", **options})


def check_holds(lake, slides):
    found = rows(lake, "embeddings/e")
    assert [row["slide_id"] for row in found] == sorted(slides)
    for row in found:
        assert_allclose(row["embedding"], bag_of(slides[row["slide_id"]]).embeddings.mean(0), atol=1e-6)


def test_each_slide_is_a_row_of_a_plain_delta_table(lake):
    add(lake, SLIDES)
    result = embed(lake)
    assert (result.done, result.length, result.table, result.exit_code) == (3, 4, "embeddings.e", 0)
    check_holds(lake, SLIDES)
    table = DeltaTable(lake / "embeddings/e")
    assert table.protocol().min_reader_version == 1
    assert pa.schema(table.schema().to_arrow()).field("embedding").type.value_type == pa.float32()
    query = "SELECT len(embedding) AS n FROM embeddings.e WHERE slide_id = 'b'"
    assert slidelake.sql(query, lake=lake).to_pylist() == [{"n": 4}]

    stored = read_vectors(Lake(lake), "e")
    assert (stored.slide_ids, stored.pool, stored.dimension, stored.recipe) == (["a", "b", "c"], "mean", 4, RECIPE)
    assert stored.version == table.version()
    assert_allclose(stored.vectors(["c", "a", "c"]), [bag_of(n).embeddings.mean(0) for n in (30, 1, 30)], atol=1e-6)


def test_a_rerun_does_what_is_new_or_changed_and_drops_what_left(lake):
    features = add(lake, SLIDES)
    embed(lake)
    before = read_vectors(Lake(lake), "e")
    assert (embed(lake).skipped, read_vectors(Lake(lake), "e").version) == (3, before.version)
    features.remove({"a"})
    add(lake, {"b": 21, "d": 40})
    result = embed(lake)
    assert (result.done, result.skipped, result.dropped) == (2, 1, 1)
    check_holds(lake, {"b": 21, "c": 30, "d": 40})
    assert_allclose(before.vectors(["a"]), bag_of(1).embeddings)


def test_an_interrupted_run_keeps_what_had_finished(lake, monkeypatch):
    add(lake, slides := {f"{n:02}": n for n in range(1, 9)})
    commit = EmbeddingTable.commit

    def interrupted(table, rows=(), drop=()):
        commit(table, rows, drop)
        if len(table.fingerprints()) == 3:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(saving, "_WAVE_BYTES", 1)
        patch.setattr(EmbeddingTable, "commit", interrupted)
        embed(lake)
    assert embed(lake).skipped == 3
    check_holds(lake, slides)


def test_writers_at_once_leave_each_slide_once(lake, monkeypatch):
    add(lake, slides := {f"{n:02}": n for n in range(1, 13)})
    monkeypatch.setattr(saving, "_WAVE_BYTES", 48)
    monkeypatch.setattr(pooling, "_BATCH_BAGS", 1)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: embed(lake), range(3)))
    check_holds(lake, slides)


def test_a_slide_whose_new_file_is_lost_fails_alone_and_keeps_no_old_vector(lake):
    add(lake, SLIDES)
    embed(lake)
    (lake / "tiles/s" / add(lake, {"a": 2}).files_of()["a"].path).unlink()
    result = embed(lake)
    assert (result.exit_code, list(result.failures)) == (1, ["a"])
    check_holds(lake, {"b": 20, "c": 30})


def test_a_lost_file_of_the_table_is_refused_to_readers_and_a_rerun_repairs_it(lake):
    add(lake, SLIDES)
    embed(lake)
    next((lake / "embeddings/e").glob("*.parquet")).write_bytes(b"cut")
    with pytest.raises(RefusedError, match="Run the same `embed`"):
        read_vectors(Lake(lake), "e")
    assert embed(lake).done == 3
    check_holds(lake, SLIDES)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pool": "panther"}, "slidelake pretrain panther --features s"),
        ({"pool": None}, "Say how to pool"),
        ({"pool": "absent"}, "no model"),
        ({"features": None}, "either --features"),
        ({"images": "."}, "either --features"),
        ({"exact": True}, "--exact goes with --images"),
        ({"features": "other"}, "holds the set 's'"),
        ({"features": "e"}, "no feature set, but a table"),
        ({"features": "vectors"}, "--embeddings vectors"),
        ({"name": "vectors"}, "is an ingested set"),
        ({"name": "E"}, "only in case"),
        ({"name": "a/b"}, "cannot name a table"),
    ],
)
def test_mistakes_are_refused(tmp_path, lake, options, message):
    add(lake, SLIDES), add(lake, SLIDES, "other"), embed(lake)
    if "vectors" in options.values():
        ingest(npy(tmp_path / "a.npy", np.ones(4, np.float32)), lake, "vectors")
    with pytest.raises(RefusedError, match=message):
        embed(lake, **options)
    check_holds(lake, SLIDES)


def test_a_set_made_again_with_another_recipe_is_refused(tmp_path, lake):
    add(lake, SLIDES), embed(lake)
    slidelake.remove("s", all=True, lake=lake)
    ingest(npy(tmp_path / "a.npy", np.eye(4, dtype=np.float32)), lake, encoder="mine")
    with pytest.raises(RefusedError, match='encoder: the table has "synthetic"'):
        embed(lake)


def test_an_ingested_set_is_read_as_vectors_and_tiles_are_not(tmp_path, lake):
    ingest([npy(tmp_path / f"{name}.npy", np.full(4, n, np.float32)) for n, name in enumerate("ab", 1)], lake, "v")
    stored = read_vectors(Lake(lake), "v")
    assert (stored.slide_ids, stored.pool, stored.dimension) == (["a", "b"], None, 4)
    assert stored.vectors(["b", "a"])[:, 0].tolist() == [2, 1]
    add(lake, SLIDES)
    for name, message in {"s": "set of tiles", "w": "no embeddings 'w'"}.items():
        with pytest.raises(RefusedError, match=message):
            read_vectors(Lake(lake), name)


def test_status_vacuum_and_remove_know_the_table_and_none_takes_it_for_a_set(tmp_path, lake):
    features = add(lake, SLIDES)
    embed(lake), embed(lake, name="s")
    status = slidelake.status(lake=lake)
    assert [found.name for found in status.sets] == ["s"]
    assert [(found.name, found.rows, found.pool) for found in status.embeddings] == [("e", 3, "mean"), ("s", 3, "mean")]
    assert "3 vectors" in str(slidelake.status("embeddings.e", lake=lake))
    with pytest.raises(RefusedError, match="made by `embed`"):
        ingest(npy(tmp_path / "a.npy", np.ones(4, np.float32)), lake, "e")

    features.remove({"a"})
    embed(lake)
    (lake / "embeddings/e/orphan.parquet").touch()
    assert slidelake.vacuum(older_than=0, lake=lake).files == 1
    assert slidelake.vacuum("embeddings.e", purge_history=True, lake=lake).files == 1
    check_holds(lake, {"b": 20, "c": 30})

    for name, options in {"e": {"all": True}, "embeddings.e": {"slide": "b"}, "embeddings.x": {"all": True}}.items():
        with pytest.raises(RefusedError):
            slidelake.remove(name, lake=lake, **options)
    slidelake.remove("embeddings.s", all=True, lake=lake)
    assert [path.name for path in (lake / "embeddings").iterdir()] == ["e"]
    assert len(rows(lake, "slides/s")) == 2


def test_a_small_mean_imports_nothing_heavy(lake):
    add(lake, SLIDES)
    imported = imported_by("embed", "--features", "s", "--pool", "mean", "--name", "e", "--lake", str(lake))
    assert not imported & {"torch", "ray", "mlflow", "faiss"}
