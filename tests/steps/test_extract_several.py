"""Several encoders in one `extract`. The workers note what they plan, read and encode, so that it can be counted."""

import json
import os
import signal
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import slidelake
from slidelake.cli import main
from slidelake.cluster import session
from slidelake.cluster.resources import Node
from slidelake.encoders import lookup
from slidelake.errors import RefusedError
from tests import plain
from tests.bags import add, listed_counts, rows, tile_counts
from tests.files import glass_slide, small_slide

pytestmark = pytest.mark.usefixtures("cluster")

LARGE, SMALL = "resnet50", "timm:resnet18.a1_in1k"
SETS = {LARGE: "s_resnet50", SMALL: "s_timm_resnet18_a1_in1k"}


def extract(slides, lake, encoder=(LARGE, SMALL), **options):
    return slidelake.extract(slides, encoder=encoder, lake=lake, **{"name": "s", **options})


class Watch:
    """Wraps the functions that the driver sends to the workers. The wrappers are local, so they travel whole."""

    def __init__(self, log, monkeypatch):
        from slidelake.cluster import stream, workers
        from slidelake.slides import plan

        self._log, self.faults = log, {}
        faults, plan_slide = self.faults, plan.plan_slide

        def note(what, subject, count):
            with log.open("a") as file:
                file.write(json.dumps([what, subject, count]) + "\n")

        def planning(source, **settings):
            note("planned", source.slide_id, 1)
            return plan_slide(source, **settings)

        def reading(parcel):
            for piece in parcel:
                note("read", piece.source.slide_id, len(piece.corners))
            return [workers.read_parcel(parcel)]

        class Encoding(workers.EncodeTiles):
            def __init__(self, *arguments):
                super().__init__(*arguments)
                for name, encoder in self._encoders.items():
                    encoder._encode = lambda tiles, name=name, real=encoder._encode: self.noted(name, real(tiles))

            def noted(self, name, embeddings):
                note("encoded", name, len(embeddings))
                return faults[name](embeddings) if name in faults else embeddings

        monkeypatch.setattr(plan, "plan_slide", planning)
        monkeypatch.setattr(stream, "_read", reading)
        monkeypatch.setattr(stream, "EncodeTiles", Encoding)

    def total(self, kind):
        counts = Counter()
        for what, subject, count in map(json.loads, self._log.read_text().splitlines()):
            counts += {subject: count * (what == kind)}
        return counts


@pytest.fixture
def watch(tmp_path, monkeypatch):
    return Watch(tmp_path / "work.jsonl", monkeypatch)


def test_each_tile_is_read_once_and_encoded_only_for_the_sets_that_lack_it(tmp_path, lake, request, monkeypatch):
    slides = tmp_path / "slides"
    old = small_slide(slides / "old.svs", mpp=0.25)
    extract(old, lake, SMALL, name=SETS[SMALL])
    [before] = rows(lake, f"slides/{SETS[SMALL]}")
    new = small_slide(slides / "new.svs", mpp=0.25, tiles=(3, 2), seed=1)
    glass_slide(slides / "glass.svs")
    (slides / "bad.svs").write_text("not a slide")
    monkeypatch.setattr("slidelake.encoders.runtime.MAX_CALL_BYTES", 1 << 20)  # one parcel has both slides
    watch = request.getfixturevalue("watch")

    result = extract(slides, lake)
    assert watch.total("planned") == {"old": 1, "new": 1, "glass": 1, "bad": 1}
    assert watch.total("read") == {"old": 4, "new": 6}
    assert watch.total("encoded") == {SETS[LARGE]: 10, SETS[SMALL]: 6}
    counts = [(s.name, s.done, s.empty, s.failed, s.skipped, s.tiles) for s in result.sets]
    assert counts == [(SETS[LARGE], 2, 1, 1, 0, 10), (SETS[SMALL], 1, 1, 1, 1, 6)]
    assert rows(lake, f"slides/{SETS[SMALL]}")[-1] == before
    for encoder, name in SETS.items():
        assert listed_counts(lake, name) == {"old": 4, "new": 6, "glass": 0, "bad": 0}
        recorded = {row["slide_id"]: row["cosine"] for row in rows(lake, f"slides/{name}")}
        for path in (old, new):
            similarity = plain.compare(encoder, path, slidelake.read_bag(name, path.stem, lake=lake))
            assert similarity.min() >= 0.99
            # So small a slide is sampled whole.
            assert recorded[path.stem] == pytest.approx(similarity.mean(), abs=2e-5)

    again = extract([old, new], lake)
    assert ([s.skipped for s in again.sets], again.exit_code, watch.total("read").total()) == ([2, 2], 0, 10)


def test_scales_that_differ_are_passes_on_one_ray(tmp_path, lake, watch, monkeypatch):
    find_encoder, ray_session, sessions = lookup.find_encoder, session.ray_session, []
    scales = {LARGE: find_encoder(LARGE), SMALL: replace(find_encoder(SMALL), mpp=1.0)}
    monkeypatch.setattr(lookup, "find_encoder", lambda name, *_, **__: scales[name])
    monkeypatch.setattr(session, "ray_session", lambda: sessions.append(1) or ray_session())
    path = small_slide(tmp_path / "a.svs", tiles=(4, 2))
    extract(path, lake, name=None)
    assert (sessions, watch.total("planned"), watch.total("read")) == ([1], {"a": 2}, {"a": 8 + 2})
    for encoder, name, shape in [(LARGE, "resnet50", (8, 256)), (SMALL, "timm_resnet18_a1_in1k", (2, 512))]:
        bag = slidelake.read_bag(name, "a", lake=lake)
        assert (len(bag.coords), bag.tile_px) == shape
        assert plain.compare(encoder, path, bag).min() >= 0.99


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda embeddings: embeddings * np.nan, "not finite"),
        (lambda _: np.empty(1 << 60, np.uint8), "The encoder failed: Unable to allocate"),
        pytest.param(lambda _: os._exit(1), "kept dying", marks=pytest.mark.full),
    ],
    ids=["nan", "error", "crash"],
)
def test_an_encoders_fault_fails_the_slide_in_its_own_set_only(tmp_path, lake, watch, capsys, request, fault, message):
    watch.faults[SETS[LARGE]] = fault
    handler = signal.getsignal(signal.SIGTERM)
    request.addfinalizer(lambda: signal.signal(signal.SIGTERM, handler))
    path = small_slide(tmp_path / "a.svs")
    code = main(
        ["extract", "--lake", str(lake), "--name", "s", "--json", "--encoder", LARGE, "--encoder", SMALL, str(path)]
    )
    spoilt, sound = json.loads(capsys.readouterr().out)["sets"]
    assert (code, sound["done"], sound["failures"]) == (1, 1, {})
    assert message in spoilt["failures"]["a"]
    assert [tile_counts(lake, name) for name in SETS.values()] == [{}, {"a": 4}]


def test_a_dry_run_counts_shared_reading_once(tmp_path, lake, monkeypatch):
    monkeypatch.setattr("slidelake.cluster.estimation._seconds_per_tile", lambda _: 3600.0 * 1000)
    monkeypatch.setattr("slidelake.cluster.passes.cluster_nodes", lambda: [Node(cores=1)])
    result = extract(small_slide(tmp_path / "a.svs"), lake, dry_run=True)
    assert not lake.exists()
    assert result.hours == pytest.approx(4 * 1000, rel=0.01)
    assert [(e.tiles, e.disk_bytes) for e in result.sets] == [(4, 4 * (4 * 1024 + 16)), (4, 4 * (4 * 512 + 16))]
    assert result.disk_bytes == sum(e.disk_bytes for e in result.sets)
    assert str(result).count("nothing was written") == 1


def test_one_encoder_named_twice_is_one_encoder(tmp_path, lake):
    summary = extract(glass_slide(tmp_path / "a.svs"), lake, [SMALL, "timm:resnet18", SMALL])
    assert (summary.name, summary.empty) == ("s", 1)


def test_a_refusal_for_any_set_comes_before_every_write(tmp_path, lake, monkeypatch):
    path = glass_slide(tmp_path / "a.svs")
    extract(path, lake, LARGE, name=SETS[LARGE])
    add(lake, {"b": 1}, SETS[SMALL])
    moved = path.rename(path.with_suffix(".SVS"))  # the first set would note this
    files = set(lake.rglob("*"))
    with pytest.raises(RefusedError, match=f"{SETS[SMALL]}' was made with another recipe"):
        extract(moved, lake)
    with pytest.raises(RefusedError, match="Name at least one"):
        extract(moved, lake, [])
    twins = {name: replace(lookup.find_encoder(LARGE), name=name) for name in ("a-b", "A.b")}
    monkeypatch.setattr(lookup, "find_encoder", lambda name, *_, **__: twins[name])
    with pytest.raises(RefusedError, match=r"a-b and A\.b would both write to the set 's_a_b'"):
        extract(moved, lake, list(twins))
    assert set(lake.rglob("*")) == files
