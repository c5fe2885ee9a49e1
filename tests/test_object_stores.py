"""Slides and the lake on S3, against a real server."""

import io
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import slidelake
from slidelake import storage
from slidelake.errors import RefusedError, SlideError
from slidelake.slides.discovery import find_slides
from slidelake.slides.staging import local_files
from tests import plain
from tests.bags import add, written
from tests.commands import extracting, run
from tests.data import real
from tests.files import plan, small_slide, source_of, tissue, whole
from tests.foreign import bag, clam, corners, ingest, npy, table, values
from tests.seaweed import BUCKET, KEY, SECRET, s3_server
from tests.studies import add_bags, train

SERVICE, FULL = pytest.mark.service, pytest.mark.full


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as environment, pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        storage._filesystem.cache_clear()
        yield
        storage._filesystem.cache_clear()


@pytest.fixture
def remote(server, tmp_path, monkeypatch):
    monkeypatch.setenv("SLIDELAKE_STAGING", str(tmp_path / "staged"))
    return f"s3://{BUCKET}/{tmp_path.name}"


def upload(path, folder):
    storage.write_bytes(f"{folder}/{path.name}", path.read_bytes())
    return f"{folder}/{path.name}"


@SERVICE
def test_slides_on_s3_to_a_lake_on_s3(remote, tmp_path):
    svs, lake = small_slide(tmp_path / "case 1+é.svs", mpp=0.25), f"{remote}/lake"
    Image.fromarray(tissue(512, 256)).save(tmp_path / "b.png")
    (tmp_path / "slides.csv").write_text(f"path,mpp\n{svs.name},\nb.png,0.5\n")
    *_, manifest = (upload(path, remote) for path in (svs, tmp_path / "b.png", tmp_path / "slides.csv"))

    first, second = run(*extracting(manifest, lake)), run(*extracting(manifest, lake))
    assert (first.value["done"], second.value["skipped"]) == (2, 2)
    assert run("sql", "SELECT count(*) AS n FROM tiles.s", "--lake", lake).value == [{"n": 6}]
    assert plain.compare("dinov2-small", svs, slidelake.read_bag("s", svs.stem, lake=lake)).min() >= 0.99
    assert [path.name for path in (tmp_path / "staged").glob("*/*")] == ["b.png"]  # the TIFF was read in place
    slidelake.status("s", html=tmp_path / "qc.html", lake=lake)

    refused = run(*extracting(manifest, lake), code=2, AWS_SECRET_ACCESS_KEY=f"{SECRET}-wrong")
    assert "credentials" in refused.value["error"]
    tables = json.dumps(slidelake.sql("FROM slides.s", lake=lake).to_pylist())
    said = "".join([tables, *(done.stdout + done.stderr for done in (first, second, refused))]).encode()
    stored = b"".join(storage.read_bytes(file.location) for file in storage.list_files(lake))
    assert not [word for word in (KEY, SECRET) if word.encode() in said + stored]


@SERVICE
def test_features_on_s3_to_a_lake_on_s3_and_out_again(remote, tmp_path):
    job, lake = tmp_path / "job", f"{remote}/lake"
    for slide_id in "ab":
        clam(job, slide_id, values())
    (job / "h5_files/b.h5").unlink()
    npy(job / "more/c.npy", values())
    table(job / "more/d.parquet", embedding=list(values()))
    for path in job.glob("*/*"):
        upload(path, f"{remote}/job/{path.parent.name}")
    assert (ingest(f"{remote}/job", lake).done, ingest(f"{remote}/job", lake).skipped) == (4, 4)
    assert ingest(job, lake).skipped == 4
    exports = [slidelake.export("s", f"{remote}/out", format="clam", lake=lake) for _ in range(2)]
    assert (exports[0].done, exports[1].skipped, ingest(f"{remote}/out", lake, "t").done) == (4, 4, 4)
    assert all(np.array_equal(bag(lake, slide_id, "t").embeddings, values()) for slide_id in "abcd")
    assert np.array_equal(bag(lake, "b", "t").coords, corners())


@SERVICE
@FULL
def test_racing_writers_and_clean_up_on_s3(remote):
    jobs = [f"from tests.bags import add; add({remote!r}, {{'shared': 5, 'own{n}': 1}})" for n in range(12)]
    with ProcessPoolExecutor(4, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(exec, jobs))
    written(add(remote, {}), "orphan")
    slidelake.remove("s", slide="own0", lake=remote)
    assert slidelake.vacuum(lake=remote, older_than=0, purge_history=True).files >= 13
    counts = "SELECT (SELECT count(*) FROM tiles.s) AS tiles, count(*) AS slides FROM slides.s"
    assert slidelake.sql(counts, lake=remote).to_pylist() == [{"tiles": 16, "slides": 12}]
    slidelake.remove("s", all=True, lake=remote)
    assert [file.location for file in storage.list_files(remote)] == [f"{remote}/slidelake.json"]
    assert slidelake.status(lake=remote).sets == []


@SERVICE
@FULL
def test_remote_slides_are_found_and_read_as_local_ones_are(remote):
    svs, series = real("slides/cmu_small_region.svs"), real("slides/cmu-dicom")
    upload(svs, f"{remote}/2019")
    for path in series.iterdir():
        upload(path, f"{remote}/cmu-dicom")
    assert [source.slide_id for source in find_slides([remote]).slides] == ["cmu_small_region", "cmu-dicom"]
    for location, path in [(f"{remote}/*/*.svs", svs), (f"{remote}/cmu-dicom/", series)]:
        assert np.array_equal(whole(location), whole(path))
        assert plan(location).fingerprint == plan(path).fingerprint


@SERVICE
@FULL
def test_the_staging_cache_stays_under_its_limit(remote, tmp_path, monkeypatch):
    monkeypatch.setenv("SLIDELAKE_STAGING_GB", "0.0025")
    for name, size in {"a": 10**6, "b": 10**6, "c": 10**6, "huge": 3 * 10**6}.items():
        storage.write_bytes(f"{remote}/{name}.ndpi", bytes(size))
    for name in "abac":
        assert Path(*local_files(source_of(f"{remote}/{name}.ndpi"))).stat().st_size == 10**6
    assert sorted(path.stem for path in (tmp_path / "staged").glob("*/*")) == ["a", "c"]
    with pytest.raises(SlideError, match="SLIDELAKE_STAGING_GB"):
        local_files(source_of(f"{remote}/huge.ndpi"))


class CountingStore(io.RawIOBase):
    DATA = np.random.default_rng(0).bytes(2_000_000)

    def __init__(self):
        self.raw, self.requests = self, []

    def size(self):
        return len(self.DATA)

    def read_at(self, length, offset):
        self.requests.append(offset)
        return self.DATA[offset : offset + length]


@given(st.lists(st.tuples(st.integers(0, 2_100_000), st.integers(0, 50_000)), max_size=30))
def test_merged_ranges_give_each_its_own_bytes(ranges):
    expected = [CountingStore.DATA[offset : offset + length] for offset, length in ranges]
    assert storage.read_ranges(CountingStore(), ranges) == expected


def test_neighbouring_ranges_share_a_request():
    store = CountingStore()
    storage.read_ranges(store, [(row * 10**6 + n * 9000, 8000) for n in range(20) for row in range(2)])
    assert sorted(store.requests) == [0, 10**6]


@SERVICE
def test_a_study_in_a_lake_on_s3_needs_a_tracking_store_and_then_predicts(remote, tmp_path, monkeypatch):
    lake, random = f"{remote}/lake", np.random.default_rng(0)
    add_bags(lake, {f"s{n}": random.normal(size=(9, 4)) + 3 * (n % 2) for n in range(12)})
    (tmp_path / "c.csv").write_text("\n".join(["slide_id,kind", *(f"s{n},{n % 2}" for n in range(12))]))
    slidelake.cohort(tmp_path / "c.csv", name="c", case_col="slide_id", lake=lake)
    with pytest.raises(RefusedError, match="MLFLOW_TRACKING_URI"):
        train(lake)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    slidelake.embed(features="s", pool="mean", name="e", lake=lake)
    for options in ({"embeddings": "e"}, {"model": "abmil", "set": "epochs=5"}):
        summary = train(lake, folds=2, **options)
        assert summary.metrics["auc"].value == 1 and b"ROC" in storage.read_bytes(summary.report)
        assert slidelake.predict("m", features="s", name="p", lake=lake).counts == {"kind": {"0": 6, "1": 6}}
    assert not [file for file in storage.list_files(lake) if "_checkpoints" in file.location]
