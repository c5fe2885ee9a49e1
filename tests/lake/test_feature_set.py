"""A slide is in the table whole, once, or not at all."""

import multiprocessing
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest
from deltalake import DeltaTable
from hypothesis import given, settings
from hypothesis import strategies as st

import slidelake
from slidelake.errors import RefusedError, StoppedError
from slidelake.lake.feature_set import FeatureSet
from slidelake.lake.lake import Lake
from tests.bags import RECIPE, add, bag_of, feature_set, listed_counts, tile_counts, written


def test_the_tables_are_plain_delta_that_any_engine_opens(lake):
    add(lake, {"a": 3})
    for kind in ("tiles", "slides"):
        assert DeltaTable(lake / kind / "s").protocol().min_reader_version == 1
    schema = pa.schema(DeltaTable(lake / "tiles/s").schema().to_arrow())
    assert schema.names == ["slide_id", "x", "y", "embedding"]
    assert pa.types.is_list(schema.field("embedding").type)
    assert schema.field("embedding").type.value_type == pa.float32()


@pytest.mark.parametrize("tiles", [1, 20_000])
def test_a_bag_comes_back_exactly(lake, tiles):
    add(lake, {"a": tiles, "b": 2})
    bag, expected = slidelake.read_bag("s", "a", lake=lake), bag_of(tiles)
    assert np.array_equal(bag.embeddings, expected.embeddings)
    assert np.array_equal(bag.coords, expected.coords)
    assert bag.tile_px == 256


def test_a_missing_bag_says_why(lake):
    add(lake, {"slide-1": 1, "broken": 0})
    for name, slide_id, message in [
        ("s", "slide-2", "Did you mean"),
        ("s", "broken", "no tiles"),
        ("t", "a", "no feature"),
    ]:
        with pytest.raises(RefusedError, match=message):
            slidelake.read_bag(name, slide_id, lake=lake)


STEP = st.tuples(st.sampled_from("abc"), st.sampled_from(["remove", 0, 1, 2, 3]), st.integers(0, 1), st.booleans())


@settings(max_examples=25)
@given(st.lists(STEP, max_size=8))
def test_two_writers_that_crash_between_the_tables_leave_what_a_dictionary_would(steps):
    with tempfile.TemporaryDirectory() as lake:
        writers, expected = [feature_set(lake), feature_set(lake)], {}
        for slide_id, action, writer, crashes in steps:
            features = writers[writer]
            with patch.object(features, "update_ledger", (lambda _: None) if crashes else features.update_ledger):
                if action == "remove":
                    features.remove({slide_id})
                    expected.pop(slide_id, None)
                else:
                    features.commit([written(features, slide_id, action)])
                    expected |= {slide_id: action} if action else {}
            assert {i: r.n_tiles for i, r in feature_set(lake).records().items() if r.status == "done"} == expected
        feature_set(lake).update_ledger({})
        assert tile_counts(lake) == {i: n for i, n in listed_counts(lake).items() if n} == expected


def test_processes_that_race_from_an_empty_folder_double_nothing(lake):
    jobs = [{"shared": 5, f"own{n}": n + 1} for n in range(24)]
    with ProcessPoolExecutor(4, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(exec, [f"from tests.bags import add; add({str(lake)!r}, {job})" for job in jobs]))
    assert tile_counts(lake) == listed_counts(lake) == {i: n for job in jobs for i, n in job.items()}


def test_committing_the_same_files_again_changes_nothing(lake):
    features = feature_set(lake)
    slides = [written(features, "a")]
    features.commit(slides)
    features.commit(slides)
    assert (tile_counts(lake), DeltaTable(lake / "tiles/s").version()) == ({"a": 3}, 1)


def test_a_failure_displaces_outdated_tiles_but_not_another_writers_success(lake):
    features = add(lake, {"changed": 2, "raced": 2})
    features.commit([written(features, i, 0) for i in ("changed", "raced")], {features.records()["changed"].file})
    assert (tile_counts(lake), listed_counts(lake)) == ({"raced": 2}, {"changed": 0, "raced": 2})


def test_a_file_cut_short_is_not_committed(lake):
    features = feature_set(lake)
    slide = written(features, "a")
    (lake / "tiles/s" / slide.file.path).write_bytes(b"PAR1")
    with pytest.raises(StoppedError, match="cut short"):
        features.commit([slide])
    assert tile_counts(lake) == {}


def test_a_lost_ledger_is_rebuilt_from_the_tiles(lake):
    before = add(lake, {"a": 1, "b": 2}).records()
    shutil.rmtree(lake / "slides")
    feature_set(lake).update_ledger({})
    assert feature_set(lake).ledger.records() == before


def test_many_commits_pass_checkpoints_and_leave_the_ledger_in_few_files(lake):
    features = feature_set(lake)
    for wave in range(105):
        features.commit([written(features, f"{wave}-{n}", 1) for n in range(3)])
    assert len(tile_counts(lake)) == len(listed_counts(lake)) == len(feature_set(lake).records()) == 315
    assert len(DeltaTable(lake / "slides/s").file_uris()) == 2


def test_another_recipe_is_refused_with_the_difference(lake):
    feature_set(lake)
    with pytest.raises(RefusedError, match=r"recipe\.\n  mpp: the set has 0\.5, this run 1\.0\nUse"):
        FeatureSet.open_or_create(Lake(lake), "s", RECIPE | {"mpp": 1.0})


def test_a_writer_stops_when_its_set_is_removed(lake):
    features = add(lake, {"a": 1})
    slidelake.remove("s", all=True, lake=lake)
    with pytest.raises(StoppedError, match="was removed"):
        features.commit([written(features, "b")])
    assert slidelake.status(lake=lake).sets == []


def test_a_table_that_another_tool_compacted_is_refused(lake):
    add(lake, {"a": 1, "b": 1})
    DeltaTable(lake / "tiles/s").optimize.compact()
    with pytest.raises(RefusedError, match="Another program has rewritten"):
        feature_set(lake).records()


@pytest.mark.parametrize("folder", ["my lake", "données #1?", "100%25 [a]", "a%20b", "x:y", "a\\b"])
def test_a_lake_works_and_can_be_moved_whatever_its_folder_is_called(tmp_path, folder):
    add(tmp_path / folder, {"a": 2})
    assert slidelake.sql("SELECT count(*) AS n FROM tiles.s", lake=tmp_path / folder).to_pylist() == [{"n": 2}]
    assert [path.name for path in tmp_path.iterdir()] == [folder]
    assert tile_counts(Path(tmp_path / folder).rename(tmp_path / "moved")) == {"a": 2}


@pytest.mark.parametrize("name", ["../s", "", "a b", "a.b", "_a", "S"])
def test_a_name_that_cannot_be_a_table_is_refused(lake, name):
    feature_set(lake)
    with pytest.raises(RefusedError, match=r"cannot name a table|only in case"):
        FeatureSet.find(Lake(lake), name)


def test_a_lake_from_a_later_release_is_refused(lake):
    feature_set(lake)
    (lake / "slidelake.json").write_text('{"format": 99}')
    with pytest.raises(RefusedError, match="Upgrade slidelake"):
        Lake(lake)
