"""`ingest` as a whole: real files, resuming, stopping, and the other verbs on what it makes."""

import os
import shutil
import signal
import sys

import h5py
import numpy as np
import pytest
import torch
from deltalake import DeltaTable

import slidelake
from slidelake.cluster import spreading
from slidelake.errors import RefusedError, StoppedError
from slidelake.lake.foreign.placing import UNSTATED_UNIT
from tests.bags import listed_counts, rows, tile_counts
from tests.commands import imported_by, run
from tests.data import real
from tests.foreign import TRIDENT_JOB, bag, corners, h5, ingest, npy, pt, values


def test_real_hipt_bags_are_what_pytorch_reads(lake):
    files = sorted(real("tcga/bags").iterdir())[::20]
    assert ingest(files, lake).done == len(files)
    for path in files[::4]:
        assert np.array_equal(bag(lake, path.stem).embeddings, torch.load(path))


def test_real_h5_bags_keep_their_coordinates_and_gain_none_from_tile_names(lake):
    named, placed = sorted(real("features").iterdir())
    assert ingest(real("features"), lake).notes == {UNSTATED_UNIT: 1}
    with h5py.File(named) as first, h5py.File(placed) as second:
        assert np.array_equal(bag(lake, named.stem).embeddings, first["features"])
        assert np.array_equal(bag(lake, placed.stem).embeddings, second["feats"])
        assert np.array_equal(bag(lake, placed.stem).coords, second["coords"])
    assert (bag(lake, named.stem).coords, bag(lake, placed.stem).tile_px) == (None, None)


def test_a_rerun_does_only_what_is_missing_failed_or_changed(tmp_path, lake):
    folder, large = tmp_path / "in", values(4000, 256)
    for name in ("same", "touched", "edited", "lost"):
        npy(folder / f"{name}.npy", large)
    (folder / "mended.npy").write_text("broken")
    ingest(folder, lake)

    os.utime(folder / "touched.npy", (1, 1))
    large[1111, 7] += 1  # where a scan's fingerprint would not look
    for name in ("edited", "mended", "new"):
        npy(folder / f"{name}.npy", large)
    [lost] = [row["file"] for row in rows(lake, "slides/s") if row["slide_id"] == "lost"]
    (lake / "tiles/s" / lost).unlink()
    again = ingest(folder, lake)
    assert (again.done, again.skipped, again.failed) == (4, 2, 0)
    assert np.array_equal(bag(lake, "edited").embeddings, large)
    assert slidelake.status("s", lake=lake).tiles == 6 * 4000

    version = DeltaTable(lake / "tiles/s").version()
    assert ingest(shutil.copytree(folder, tmp_path / "copy"), lake).skipped == 6
    assert DeltaTable(lake / "tiles/s").version() == version


def test_another_file_does_not_take_a_slides_place(tmp_path, lake):
    ingest(npy(tmp_path / "x/a.npy", values()), lake)
    with pytest.raises(RefusedError, match="already has a slide 'a'"):
        ingest(npy(tmp_path / "y/a.npy", values(seed=1)), lake)


KILLED_BETWEEN_THE_TWO_COMMITS = """
import os, signal, sys, time
from slidelake import cli
from slidelake.cluster import saving
from slidelake.lake.feature_set import FeatureSet

saving._WAVE_SECONDS = 0
FeatureSet.update_ledger = lambda *_: (time.sleep(0.5), os.kill(os.getpid(), signal.SIGKILL))
cli.main(sys.argv[4:])
"""


def test_a_killed_run_leaves_whole_slides_and_no_process_and_the_next_finishes(tmp_path, lake):
    for number in range(20):
        h5(tmp_path / f"in/{number}.h5", features=values(3))
    arguments = ("ingest", tmp_path / "in", "--name", "s", "--lake", lake)
    killed = run(*arguments, before=(sys.executable, "-c", KILLED_BETWEEN_THE_TWO_COMMITS), code=-signal.SIGKILL)
    assert (bool(killed.seen), killed.survivors(), list(tile_counts(lake).values())) == (True, [], [3])

    assert run(*arguments).value["skipped"] == 1
    assert tile_counts(lake) == listed_counts(lake) == {str(number): 3 for number in range(20)}


def test_a_lake_that_cannot_be_written_stops_the_run_and_blames_no_file(tmp_path, lake, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    ingest(npy(tmp_path / "a.npy", values()), lake)
    with monkeypatch.context() as patch, pytest.raises(StoppedError, match=r"Cannot write to .*No space"):
        patch.setattr(os, "fsync", full)
        ingest(npy(tmp_path / "b.npy", values()), lake)
    assert listed_counts(lake) == {"a": 5}


def test_the_command_exits_by_its_outcome_and_imports_only_what_it_uses(tmp_path, lake):
    arguments = ("ingest", h5(tmp_path / "in/a.h5", features=values()).parent, "--name", "s", "--lake", lake)
    heavy = {"ray", "torch", "scipy", "openslide"}
    assert not heavy & imported_by(*arguments)
    assert not heavy & imported_by("export", "s", tmp_path / "out", "--format", "trident", "--lake", lake)
    (tmp_path / "in/b.npy").touch()
    assert list(run(*arguments, code=1).value["failures"]) == ["b"]
    assert "another recipe" in run(*arguments, "--tile", "224", code=2).value["error"]


def test_a_big_job_gives_the_same_through_ray(tmp_path, lake, monkeypatch):
    monkeypatch.setattr(spreading, "RAY_FROM_BYTES", 1)
    monkeypatch.setattr(spreading, "on_threads", None)
    h5(tmp_path / "in/a.h5", features=values(), coords=corners())
    h5(tmp_path / "in/b.h5", features=values() * np.nan)
    assert list(ingest(tmp_path / "in", lake).failures) == ["b"]
    assert np.array_equal(bag(lake).embeddings, values())


@pytest.fixture
def vectors(tmp_path, lake):
    folder = tmp_path / TRIDENT_JOB / "slide_features_titan"
    h5(folder / "a.h5", features=values()[0], coords=corners())
    npy(folder / "b.npy", values()[1:2])
    npy(folder / "bag.npy", values())
    return ingest(folder, lake)


def test_slide_level_vectors_are_an_embeddings_table(vectors, tmp_path, lake):
    assert (vectors.table, vectors.recipe["encoder"], list(vectors.failures)) == ("embeddings.s", "titan", ["bag"])
    expected = [{"slide_id": name, "embedding": row.tolist()} for name, row in zip("ab", values(), strict=False)]
    assert rows(lake, "embeddings/s") == expected
    assert slidelake.sql("FROM embeddings.s ORDER BY 1", lake=lake).to_pylist() == expected
    assert DeltaTable(lake / "embeddings/s").protocol().min_reader_version == 1
    assert (ingest(tmp_path, lake).skipped, (lake / "tiles").exists()) == (2, False)


@pytest.mark.parametrize("array", [values(), values()[0]], ids=["bags", "vectors"])
def test_the_other_verbs_work_on_an_ingested_set(tmp_path, lake, array):
    for name in "abcdefghi":
        npy(tmp_path / f"in/{name}.npy", array)
    table = ingest(tmp_path / "in", lake).table
    assert table in str(slidelake.status(lake=lake))
    headline = str(slidelake.status("s", html=tmp_path / "qc.html", lake=lake))
    assert ("45 tiles" if array.ndim == 2 else "9 slide vectors") in headline
    assert '"id": "i"' in (tmp_path / "qc.html").read_text()

    slidelake.remove("s", slide="a", lake=lake)
    slidelake.vacuum(lake=lake, purge_history=True)
    assert len(list((lake / table.replace(".", "/")).glob("*.parquet"))) == 8
    assert slidelake.sql(f"SELECT count(DISTINCT slide_id) AS n FROM {table}", lake=lake).to_pylist() == [{"n": 8}]
    slidelake.remove("s", all=True, lake=lake)
    assert list(lake.glob("*/*")) == []


def test_coordinates_beside_a_named_array_are_found_and_outlive_their_file(tmp_path, lake):
    path = npy(tmp_path / "in/a.npy", values(5))
    coordinates = npy(tmp_path / "in/a_coords.npy", corners(5))
    ingest(path, lake)
    coordinates.unlink()
    assert ingest(shutil.copytree(tmp_path / "in", tmp_path / "copy"), lake).skipped == 1
    assert np.array_equal(bag(lake, "a").coords, corners(5))


def test_a_jobs_h5_files_replace_their_pt_twins(tmp_path, lake):
    ingest(pt(tmp_path / "job/pt_files/a.pt", torch.from_numpy(values(5))), lake)
    h5(tmp_path / "job/h5_files/a.h5", features=values(5), coords=corners(5))
    assert ingest(tmp_path / "job", lake).done == 1
    assert np.array_equal(bag(lake, "a").coords, corners(5))
    with pytest.raises(RefusedError, match="already has a slide 'a'"):
        ingest(h5(tmp_path / "other/h5_files/a.h5", features=values(6)), lake)
