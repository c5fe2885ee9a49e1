"""`export`: files that CLAM and TRIDENT read, and that come back exactly."""

import tempfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import slidelake
from slidelake.errors import RefusedError
from slidelake.lake.foreign.file_names import file_stems
from tests.bags import add, bag_of, rows, tile_counts
from tests.foreign import TRIDENT_JOB, TRIDENT_TILING, bag, clam, corners, h5, ingest, npy, trident, values

FORMATS = ["trident", "clam"]


def export(lake, folder, layout, **options):
    return slidelake.export("s", folder, format=layout, lake=lake, **options)


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def test_clam_finds_what_its_loaders_ask_for(tmp_path, lake):
    add(lake, {"a.1": 3, "broken": 0})
    result = export(lake, tmp_path / "out", "clam")
    assert (result.done, result.exit_code, list(result.notes.values())) == (1, 0, [1])
    assert files_in(tmp_path / "out") == ["h5_files/a.1.h5", "patches/a.1.h5", "pt_files/a.1.pt"]
    tensor = torch.load(tmp_path / "out/pt_files/a.1.pt", weights_only=True)
    assert (tensor.dtype, tensor.tolist()) == (torch.float32, bag_of(3).embeddings.tolist())
    with h5py.File(tmp_path / "out/h5_files/a.1.h5") as file, h5py.File(tmp_path / "out/patches/a.1.h5") as patches:
        assert np.array_equal(file["features"], bag_of(3).embeddings)
        assert file["coords"][:].tolist() == patches["coords"][:].tolist() == bag_of(3).coords.tolist()
        assert [patches["coords"].attrs[name] for name in ("patch_level", "patch_size")] == [0, 256]


def test_trident_finds_its_own_job_again(tmp_path, lake):
    trident(tmp_path / "job", "a", values(dimension=1024))
    trident(tmp_path / "job", "blank", values(0, 1024))
    ingest(tmp_path / "job", lake)
    result = export(lake, tmp_path / "out", "trident")
    assert (result.done, result.empty) == (1, 1)
    assert set(files_in(tmp_path / "job")) - set(files_in(tmp_path / "out")) == {
        f"{TRIDENT_JOB}/patches/blank_patches.h5"
    }
    folder = tmp_path / "out" / TRIDENT_JOB / "features_uni_v1"
    with h5py.File(folder / "a.h5") as file, h5py.File(folder / "blank.h5") as blank:
        assert dict(file["features"].attrs) == {"name": "a", "encoder": "uni_v1"}
        assert dict(file["coords"].attrs) == TRIDENT_TILING | {"name": "a", "overlap": 0}
        assert (file["coords"][:].tolist(), blank["features"].shape) == (corners().tolist(), (0, 1024))


def test_what_the_set_does_not_know_is_not_written(tmp_path, lake):
    ingest(npy(tmp_path / "a.npy", values()), lake)
    [note] = export(lake, tmp_path / "out", "trident").notes
    assert ("without coordinates" in note, files_in(tmp_path / "out")) == (True, ["features_unknown/a.h5"])
    with h5py.File(tmp_path / "out/features_unknown/a.h5") as file:
        assert (list(file), list(file["features"].attrs)) == (["features"], ["name"])


@st.composite
def bags(draw):
    count, width = draw(st.integers(1, 9)), draw(st.sampled_from([16, 32]))
    finite = st.floats(width=width, allow_nan=False, allow_infinity=False)
    features = draw(arrays(f"float{width}", (count, draw(st.integers(1, 5))), elements=finite))
    return features, draw(st.none() | arrays(np.int64, (count, 2), elements=st.integers(-(2**40), 2**40)))


@pytest.mark.parametrize("layout", FORMATS)
@settings(max_examples=8)
@given(
    bags(),
    st.sampled_from([None, "mine", "my/net"]),
    st.none() | st.floats(0.1, 4),
    st.none() | st.integers(16, 4096),
    st.none() | st.floats(0.1, 1),
)
def test_a_round_trip_is_exact(layout, made, encoder, mpp, tile, slide_mpp):
    features, coords = made
    with tempfile.TemporaryDirectory() as scratch:
        root, lake = Path(scratch), Path(scratch) / "lake"
        path = h5(root / "a.h5", features=features, **({} if coords is None else {"coords": coords}))
        first = ingest(path, lake, encoder=encoder, mpp=mpp, tile=tile, slide_mpp=slide_mpp)
        export(lake, root / "out", layout)
        second = ingest(root / "out", lake, "t")
        assert bag(lake, name="t").embeddings.tobytes() == features.astype(np.float32).tobytes()
        assert np.array_equal(bag(lake, name="t").coords, coords)
        assert second.recipe == first.recipe | ({} if encoder else {"encoder": second.recipe["encoder"]})
        before, after = ([(r["tile_px"], r["mpp"]) for r in rows(lake, f"slides/{name}")] for name in "st")
        assert before == after


@pytest.mark.parametrize("layout", FORMATS)
def test_large_bags_and_slide_vectors_come_back(tmp_path, lake, layout):
    clam(tmp_path / "bags", "a", values(20_000))
    npy(tmp_path / "vectors/a.npy", values()[0])
    for name in ("bags", "vectors"):
        ingest(tmp_path / name, lake, name)
        slidelake.export(name, tmp_path / "out" / name, format=layout, lake=lake)
    assert [ingest(tmp_path / "out" / name, lake, f"{name}2").table for name in ("bags", "vectors")] == [
        "tiles.bags2",
        "embeddings.vectors2",
    ]
    back = bag(lake, name="bags2")
    assert np.array_equal(back.embeddings, values(20_000))
    assert (back.coords.tolist(), back.tile_px) == (corners(20_000).tolist(), 1024)
    assert np.array_equal(bag(lake, name="vectors2").embeddings, values()[:1])


@pytest.mark.parametrize("layout", FORMATS)
def test_hostile_ids_stay_in_the_folder_and_come_back(tmp_path, lake, layout):
    ids = [
        "../../../x",
        "/etc/x",
        "a/b",
        "a_b",
        "a\\b",
        "..",
        ".hidden",
        "Case",
        "case",
        "é" * 200,
        'a,"b"',
        "a_patches",
    ]
    slides = {slide_id: count for count, slide_id in enumerate(ids, start=1)}
    add(lake, slides)
    folder = tmp_path / "deep/er/out"
    assert export(lake, folder, layout).done == len(ids)
    assert {path.parts[0] for path in map(Path, files_in(tmp_path))} == {"lake", "deep"}
    assert len({name.lower() for name in files_in(folder)}) == len(files_in(tmp_path / "deep"))
    ingest(folder, lake, "t")
    assert tile_counts(lake, "t") == slides


@settings(max_examples=25)
@given(st.sets(st.text("aA./\\é\u0301e~", min_size=1, max_size=4) | st.text(min_size=1, max_size=255), max_size=20))
def test_every_id_gets_a_file_name_of_its_own(ids):
    stems = file_stems(ids).values()
    assert len({stem.casefold() for stem in stems}) == len(ids)
    assert all(Path(stem).name == stem and stem[0] != "." and len(stem.encode()) <= 220 for stem in stems)


@pytest.mark.parametrize("layout", FORMATS)
def test_a_rerun_writes_what_is_missing_and_spares_what_is_someone_elses(tmp_path, lake, layout):
    add(lake, {"same": 1, "missing": 2, "theirs": 3})
    folder = tmp_path / "out"
    export(lake, folder, layout)
    first = {name: (folder / name).read_bytes() for name in files_in(folder)}
    next(folder.rglob("missing.h5")).unlink()
    theirs = next(folder.rglob("theirs.h5"))
    theirs.write_bytes(other := theirs.read_bytes()[::-1])

    again = export(lake, folder, layout)
    assert (again.done, again.skipped, again.exit_code, theirs.read_bytes()) == (1, 1, 1, other)
    assert "--overwrite" in again.failures["theirs"]
    assert export(lake, folder, layout, overwrite=True).done == 1
    assert {name: (folder / name).read_bytes() for name in files_in(folder)} == first


def test_a_slide_whose_file_the_lake_has_lost_fails_alone(tmp_path, lake):
    features = add(lake, {"a": 1, "b": 2})
    (lake / "tiles/s" / features.records()["a"].file).write_text("cut")
    result = export(lake, tmp_path / "out", "trident")
    assert (result.done, list(result.failures)) == (1, ["a"])


def test_a_file_for_a_folder_is_refused(tmp_path, lake):
    add(lake, {"a": 1})
    (tmp_path / "out").touch()
    with pytest.raises(RefusedError, match="as a folder"):
        export(lake, tmp_path / "out", "clam")
