"""`remove` and `vacuum`."""

import os

import pytest

import slidelake
from slidelake.errors import RefusedError
from tests.bags import add, listed_counts, tile_counts, written


def age(lake):
    for path in lake.rglob("*"):
        os.utime(path, (1, 1))


def test_a_removed_slide_leaves_both_tables_and_its_picture_goes(lake):
    features = add(lake, {"a": 1, "failed": 0})
    features.commit([written(features, "b", 2, preview=b"picture")])
    slidelake.remove("s", slide=["b", "failed"], lake=lake)
    assert tile_counts(lake) == listed_counts(lake) == {"a": 1}
    assert not list(lake.rglob("*.webp"))


@pytest.mark.parametrize("options", [{}, {"slide": "a", "all": True}, {"slide": ["a", "typo"]}], ids=str)
def test_an_unclear_removal_removes_nothing(lake, options):
    add(lake, {"a": 1})
    with pytest.raises(RefusedError):
        slidelake.remove("s", lake=lake, **options)
    assert tile_counts(lake) == {"a": 1}


def test_removing_a_set_leaves_the_others(lake):
    add(lake, {"a": 1}, "s")
    add(lake, {"a": 2}, "s2")
    slidelake.remove("s", all=True, lake=lake)
    assert [path.name for path in lake.glob("*/*")] == ["s2", "s2"]
    assert tile_counts(lake, "s2") == {"a": 2}


def test_vacuum_takes_old_orphans_and_spares_history_a_running_job_and_the_users_files(lake):
    add(lake, {"a": 5})
    features = add(lake, {"a": 2})
    features.commit([written(features, "b", 1, preview=b"kept")])
    written(features, "crashed", preview=b"orphan")
    (lake / "tiles/s/notes.txt").write_text("mine")
    age(lake)
    running = written(features, "running", preview=b"young")

    assert slidelake.vacuum(lake=lake, dry_run=True).files == slidelake.vacuum(lake=lake).files == 2
    assert slidelake.vacuum(lake=lake).files == 0
    features.commit([running])
    assert tile_counts(lake) == {"a": 2, "b": 1, "running": 3}
    assert tile_counts(lake, version=1) == {"a": 5}
    assert {path.read_bytes() for path in lake.rglob("*.webp")} == {b"kept", b"young"}
    assert (lake / "tiles/s/notes.txt").exists()


def test_purging_history_erases_a_removed_slides_rows(lake):
    add(lake, {"a": 1, "withdrawn": 4})
    slidelake.remove("s", slide="withdrawn", lake=lake)
    slidelake.vacuum("s", purge_history=True, lake=lake)
    assert [len(list(lake.glob(f"{kind}/s/*.parquet"))) for kind in ("tiles", "slides")] == [1, 1]
    assert tile_counts(lake) == listed_counts(lake) == {"a": 1}
