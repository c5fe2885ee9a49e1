"""Every format gives its values exactly, and a bad file fails alone."""

import io
import os
import pickle
import zipfile

import h5py
import numpy as np
import psutil
import pyarrow as pa
import pytest
import torch

from slidelake.lake.foreign import placing
from tests.bags import rows, tile_counts
from tests.foreign import STAMP, bag, corners, h5, ingest, npy, pt, table, values

HALF, XY = values(dtype=np.float16), corners()
FULL = HALF.astype(np.float32)
TENSOR = torch.from_numpy(FULL)
WIDE = {f"feat_{n}": FULL[:, n] for n in reversed(range(8))}

BARE = {
    "h5 float16": lambda p: h5(p / "a.h5", features=HALF),
    "h5 big-endian": lambda p: h5(p / "a.hdf5", features=FULL.astype(">f4")),
    "pt": lambda p: pt(p / "a.pt", TENSOR),
    "pt float16": lambda p: pt(p / "a.pt", TENSOR.half()),
    "pt batch of one": lambda p: pt(p / "a.pt", TENSOR[None]),
    "pt with a gradient": lambda p: pt(p / "a.pt", torch.nn.Parameter(TENSOR)),
    "pt view": lambda p: pt(p / "a.pt", torch.cat([TENSOR, TENSOR]).T.contiguous().T[5:]),
    "pt before zip": lambda p: pt(p / "a.pt", TENSOR, _use_new_zipfile_serialization=False),
    "pt of numpy": lambda p: pt(p / "a.pt", HALF),
    "pt of fortran numpy": lambda p: pt(p / "a.pt", np.asfortranarray(FULL)),
    "npy": lambda p: npy(p / "a.npy", HALF),
    "npy fortran float64": lambda p: npy(p / "a.npy", np.asfortranarray(FULL, np.float64)),
    "parquet": lambda p: table(p / "a.parquet", embedding=list(FULL), x=[None] * 5, y=[None] * 5),
    "parquet float16": lambda p: table(p / "a.parquet", feats=pa.FixedSizeListArray.from_arrays(HALF.ravel(), 8)),
}
PLACED = {
    "h5": lambda p: h5(p / "a.h5", features=FULL, coords=XY.astype(np.int32)),
    "h5 batch of one": lambda p: h5(p / "a.h5", features=FULL[None], coords=XY[None].astype(float)),
    "pt": lambda p: pt(p / "a.pt", {"features": TENSOR, "coords": XY, "label": np.int64(1)}),
    "npy": lambda p: (npy(p / "a.npy", FULL), npy(p / "a_coords.npy", XY)),
    "parquet": lambda p: table(p / "a.parquet", slide_id=["a"] * 5, y=XY[:, 1], x=XY[:, 0], features=list(FULL)),
    "parquet of lists": lambda p: table(p / "a.parquet", coords=list(XY), embedding=list(FULL)),
    "parquet wide": lambda p: table(p / "a.parquet", x=XY[:, 0], y=XY[:, 1], score1=FULL[:, 0], **WIDE),
}


@pytest.mark.parametrize("write", BARE.values(), ids=BARE)
def test_a_bag_without_coordinates_keeps_its_values_and_gains_none(tmp_path, lake, write):
    assert ingest(write(tmp_path), lake).failures == {}
    assert np.array_equal(bag(lake).embeddings, FULL)
    assert (bag(lake).coords, bag(lake).tile_px) == (None, None)
    assert {(row["x"], row["y"]) for row in rows(lake, "tiles/s")} == {(None, None)}


@pytest.mark.parametrize("write", PLACED.values(), ids=PLACED)
def test_a_bag_with_coordinates_keeps_its_order(tmp_path, lake, write):
    write(tmp_path)
    assert ingest(tmp_path, lake).done == 1
    assert np.array_equal(bag(lake).embeddings, FULL)
    assert np.array_equal(bag(lake).coords, XY)


def test_bfloat16_is_exact_and_float64_is_said_to_be_rounded(tmp_path, lake):
    files = [pt(tmp_path / "a.pt", TENSOR.bfloat16()), npy(tmp_path / "b.npy", values(dtype=np.float64))]
    assert ingest(files, lake).notes == {"float64 values were rounded to float32": 1}
    assert np.array_equal(bag(lake).embeddings, TENSOR.bfloat16().float())
    assert [row["precision"] for row in rows(lake, "slides/s")] == ["bfloat16", "float64"]


def test_bags_of_no_rows_are_empty(tmp_path, lake):
    npy(tmp_path / "a.npy", FULL)
    h5(tmp_path / "b.h5", features=np.zeros((0, 3)), coords=np.zeros(0))
    h5(tmp_path / "c.h5", features=np.zeros(0))
    pt(tmp_path / "d.pt", np.zeros((0, 8), np.float32))
    pt(tmp_path / "e.pt", torch.zeros(0))
    table(tmp_path / "f.parquet", embedding=pa.array([], pa.list_(pa.float32())))
    result = ingest(tmp_path, lake)
    assert (result.done, result.empty, result.failures, result.exit_code) == (1, 5, {}, 0)


def changed(path, change):
    path.write_bytes(change(path.read_bytes()))
    return path


def within(path, make):
    with h5py.File(path / "x.h5", "w") as file:
        make(file, h5(path.parent / "secret.h5", features=FULL))


def virtual(file, other):
    layout = h5py.VirtualLayout(FULL.shape, "f4")
    layout[:] = h5py.VirtualSource(other, "features", FULL.shape)
    file.create_virtual_dataset("features", layout)


def half_written(file, _):
    file.create_dataset("features", (10, 8), "f4", chunks=(1, 8))[:5] = FULL


def giant_npy(path):
    with (path / "x.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (10**12, 8)})


BAD = {
    "dimension is 7": lambda p: npy(p / "x.npy", values(dimension=7)),
    "1 of its 5 rows hold NaN": lambda p: h5(p / "x.h5", features=np.where(FULL[2, 2] == FULL, np.nan, FULL)),
    "5 of its 5 rows hold NaN, or values beyond": lambda p: npy(p / "x.npy", np.full((5, 8), 1e300)),
    "rows hold NaN": lambda p: table(p / "x.parquet", embedding=pa.array([[1.0] * 7 + [None]])),
    "shape [2, 5, 8]": lambda p: npy(p / "x.npy", np.stack([FULL, FULL])),
    "values are uint8": lambda p: npy(p / "x.npy", np.zeros((5, 8), np.uint8)),
    "level is 'slide'": lambda p: npy(p / "x.npy", FULL[0]),
    "coordinates of shape [4, 2]": lambda p: h5(p / "x.h5", features=FULL, coords=XY[1:]),
    "coordinates hold NaN": lambda p: h5(p / "x.h5", features=FULL, coords=XY * np.nan),
    "coordinates and no features": lambda p: h5(p / "x.h5", coords=XY),
    "holds 'imgs'": lambda p: h5(p / "x.h5", imgs=FULL),
    "holds a list": lambda p: pt(p / "x.pt", [TENSOR]),
    "several slides": lambda p: table(p / "x.parquet", slide_id=list("aabbb"), embedding=list(FULL)),
    "differ in length": lambda p: table(p / "x.parquet", embedding=[[1.0] * 8, [1.0] * 7, [1.0] * 9]),
    "Git LFS": lambda p: (p / "x.h5").write_text("version https://git-lfs.github.com/spec/v1\n"),
    "cannot be opened": lambda p: (p / "x.h5").symlink_to(p / "nowhere"),
    "cut short (OSError": lambda p: changed(h5(p / "x.h5", features=FULL), lambda data: data[:-9]),
    "cut short (BadZipFile": lambda p: changed(pt(p / "x.pt", TENSOR), lambda data: data[:-99]),
    "cut short (ValueError": lambda p: changed(npy(p / "x.npy", FULL), lambda data: data[:-9]),
    "cut short (ArrowInvalid": lambda p: changed(table(p / "x.parquet", feats=list(FULL)), lambda data: data[:-9]),
    "cut short (EOFError": lambda p: (p / "x.pt").touch(),
    "checksum": lambda p: changed(pt(p / "x.pt", TENSOR), lambda data: data.replace(FULL[1].tobytes(), bytes(32))),
    "never written": lambda p: within(p, half_written),
    "was never written": lambda p: within(p, lambda file, _: file.create_dataset("features", (5, 8), "f4")),
    "a link": lambda p: within(p, lambda file, other: file.update(features=h5py.ExternalLink(other, "features"))),
    "virtual": lambda p: within(p, virtual),
    "external": lambda p: within(p, lambda f, other: f.create_dataset("features", (5, 8), "f4", external=str(other))),
    "[1000000000000, 8], and the limit": giant_npy,
    "[10000000000, 8], and the limit": lambda p: pt(p / "x.pt", TENSOR[:1].expand(10**10, 8)),
    "[1000000000, 8], and the limit": lambda p: within(p, lambda f, _: f.create_dataset("features", (10**9, 8), "f4")),
}


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """One run over a good file and every kind of bad one."""
    root = tmp_path_factory.mktemp("mixed")
    npy(root / "in/good.npy", FULL)
    for number, write in enumerate(BAD.values()):
        write(root / "in")
        [path] = (root / "in").glob("x.*")
        path.rename(path.with_stem(str(number)))
    return ingest(root / "in", root / "lake"), root


@pytest.mark.parametrize(("number", "cause"), list(enumerate(BAD)), ids=list(BAD))
def test_a_bad_file_fails_alone_and_says_why(mixed, number, cause):
    result, root = mixed
    assert result.failures[str(number)].startswith(f"{root}/in/{number}.")
    assert cause in result.failures[str(number)]
    assert (result.exit_code, tile_counts(root / "lake")) == (1, {"good": 5})


def test_a_header_that_crashes_or_hangs_hdf5_fails_alone(tmp_path, lake):
    def damaged(name, marker, offset, byte):
        path = h5(tmp_path / f"{name}.h5", features=(FULL, {"encoder": "uni_v1"}))
        data = bytearray(path.read_bytes())
        data[data.index(marker) + offset] = byte
        path.write_bytes(data)

    damaged("sound", b"GCOL", 0, ord("G"))
    damaged("crashes", b"encoder\0", 9, 14)  # the kind of a variable-length type
    damaged("hangs", b"GCOL", 24, 90)  # the length of a heap object
    before = set(psutil.Process().children())
    result = ingest(tmp_path, lake)
    assert (set(result.failures), tile_counts(lake)) == ({"crashes", "hangs"}, {"sound": 5})
    assert "crashed" in result.failures["crashes"]
    assert "never finished" in result.failures["hangs"]
    assert set(psutil.Process().children()) == before


class Payload:
    """Harmless: unpickling it makes a folder."""

    def __init__(self, marker):
        self.marker = str(marker)

    def __reduce__(self):
        return os.mkdir, (self.marker,)


def test_no_pickle_is_run(tmp_path, lake, monkeypatch):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    marker, folder = tmp_path / "ran", tmp_path / "in"
    payload, boxed = Payload(marker), np.array([Payload(marker)], object)
    npy(folder / "good.npy", FULL)
    pt(folder / "zipped.pt", {"features": TENSOR, "extra": payload})
    pt(folder / "legacy.pt", payload, _use_new_zipfile_serialization=False)
    pt(folder / "boxed.pt", boxed)
    npy(folder / "objects.npy", boxed)
    (folder / "plain.pt").write_bytes(pickle.dumps(payload, 2))
    (folder / "plain-npy.npy").write_bytes(pickle.dumps(payload))
    allowed = set(torch.serialization.get_safe_globals())

    result = ingest(folder, lake)
    assert (result.done, result.failed, marker.exists()) == (1, 6, False)
    assert "mkdir, and pickles are never run" in result.failures["zipped"]
    assert set(torch.serialization.get_safe_globals()) == allowed
    torch.load(folder / "zipped.pt", weights_only=False)  # the payload is live
    assert marker.exists()


def test_an_array_saved_under_numpy_1_is_read(tmp_path, lake):
    saved = io.BytesIO()
    torch.save(FULL, saved)
    with zipfile.ZipFile(saved) as new, zipfile.ZipFile(tmp_path / "a.pt", "w") as old:
        assert b"numpy._core" in new.read("archive/data.pkl")
        for name in new.namelist():
            old.writestr(name, new.read(name).replace(b"numpy._core", b"numpy.core"))
    ingest(tmp_path / "a.pt", lake)
    assert np.array_equal(bag(lake).embeddings, FULL)


def test_microns_become_pixels_only_with_the_scans_resolution(tmp_path, lake):
    path = h5(tmp_path / "a.h5", STAMP, feats=HALF, coords=corners(step=256).astype(np.float32))
    first = ingest(path, lake)
    assert (first.notes, bag(lake).coords, bag(lake).tile_px) == ({placing.NEEDS_RESOLUTION: 1}, None, None)
    assert (first.recipe["mpp"], first.recipe["tile"]) == (256 / 224, 224)

    assert ingest(path, lake, slide_mpp=0.25).done == 1
    assert (bag(lake).coords.tolist(), bag(lake).tile_px) == (corners(step=1024).tolist(), 1024)
    assert ingest(path, lake).skipped == 1

    (tmp_path / "scans.csv").write_text("path,mpp\na.h5,0.5\n")
    ingest(tmp_path / "scans.csv", lake, slide_mpp=0.25)
    assert np.array_equal(bag(lake).coords, corners(step=512))
    assert [(row["mpp"], row["mpp_source"]) for row in rows(lake, "slides/s")] == [(0.5, "manifest")]


def test_coordinates_in_an_unknown_unit_are_left_out(tmp_path, lake):
    h5(tmp_path / "a.h5", feats=HALF, coords=corners(step=224))
    h5(tmp_path / "b.h5", features=HALF, coords=corners(step=0.3))
    h5(tmp_path / "c.h5", features=HALF, coords=corners(step=224))
    assert ingest(tmp_path, lake).notes == {placing.UNKNOWN_UNIT: 2}
    assert [bag(lake, slide_id).coords is None for slide_id in "abc"] == [True, True, False]
