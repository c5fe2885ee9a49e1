"""`embed --images` and `cohort FOLDER`."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import slidelake
from slidelake.cluster import images
from slidelake.encoders.runtime import cosines
from slidelake.errors import RefusedError
from slidelake.lake.cohorts.selection import select
from slidelake.lake.embeddings import read_vectors
from slidelake.lake.lake import Lake
from tests import plain
from tests.bags import rows
from tests.data import real
from tests.encoders.synthetic import export_onnx

COLOURS = {"normal/p1_1": (250, 10, 10), "tumour/p1_1": (10, 250, 10), "tumour/p2_1.svs": (10, 10, 250)}


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    """It gives an image's mean colour."""
    model = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    return str(export_onnx(model, tmp_path_factory.mktemp("encoder") / "colours.onnx", 32))


@pytest.fixture
def folder(tmp_path):
    for number, (name, colour) in enumerate(COLOURS.items()):
        paint(tmp_path / f"tiles/{name}.{('png', 'tif', 'png')[number]}", colour, (20 + 30 * number, 40))
    return tmp_path / "tiles"


def paint(path, colour, size=(32, 32)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, colour).save(path)


def embed(folder, lake, encoder, **options):
    return slidelake.embed(images=folder, lake=lake, encoder=encoder, **{"name": "e", "mean": 0, "std": 1, **options})


def check_holds(lake, colours):
    stored = read_vectors(Lake(lake), "e")
    assert (stored.slide_ids, stored.pool, stored.dimension) == (sorted(colours), None, 3)
    np.testing.assert_allclose(255 * stored.vectors(list(colours)), list(colours.values()), atol=2)


@pytest.mark.parametrize("on_ray", [False, True])
def test_each_image_is_a_row_and_an_unreadable_one_fails_alone(folder, lake, encoder, on_ray, monkeypatch):
    if on_ray:
        monkeypatch.setattr(images, "RAY_FROM_IMAGES", 1)
        monkeypatch.setattr(images, "_in_process", None)
    monkeypatch.setattr(images, "_SAMPLE_IMAGES", 2)
    for name in ("a.png", "z.png"):
        (folder / name).write_text("no image")
    result = embed(folder, lake, encoder)
    assert (result.done, sorted(result.failures), result.exit_code) == (3, ["a", "z"], 1)
    check_holds(lake, COLOURS)
    assert embed(folder, lake, encoder).failed == 2


def test_a_rerun_follows_the_folder_and_a_copy_is_not_encoded_again(folder, lake, encoder):
    embed(folder, lake, encoder)
    copy = shutil.copytree(folder, folder.with_name("copy"), copy_function=shutil.copyfile)
    assert embed(copy, lake, encoder).skipped == 3
    (folder / "tumour/p1_1.tif").unlink()
    paint(folder / "normal/p1_1.png", (9, 99, 9)), paint(folder / "new.png", (99, 9, 9))
    result = embed(folder, lake, encoder)
    assert (result.done, result.skipped, result.dropped) == (2, 1, 1)
    check_holds(lake, {"normal/p1_1": (9, 99, 9), "new": (99, 9, 9), "tumour/p2_1.svs": (10, 10, 250)})


def test_mistakes_are_refused(folder, lake, encoder):
    embed(folder, lake, encoder)
    (folder / "empty").mkdir()
    for options, message in [
        ({"folder": folder / "normal"}, "follows one folder"),
        ({"folder": folder / "empty"}, "has no PNG"),
        ({"folder": folder / "absent"}, "no folder"),
        ({"encoder": None}, "needs --encoder"),
        ({"pool": "mean"}, "--pool goes with --features"),
        ({"exact": True}, "exact: the table has false"),
    ]:
        with pytest.raises(RefusedError, match=message):
            embed(**{"folder": folder, "lake": lake, "encoder": encoder, **options})
    check_holds(lake, COLOURS)


def test_a_folders_cohort_matches_its_embeddings_and_a_patient_spans_classes(folder, lake, encoder):
    embed(folder, lake, encoder)
    summary = slidelake.cohort(folder, name="c", case_pattern="^([^_]+)_", lake=lake)
    assert [(found.features, found.matched) for found in summary.sets] == [("e", 3)]
    chosen = select(Lake(lake), "c", None, read_vectors(Lake(lake), "e").slide_ids).rows.to_pydict()
    assert (chosen["slide_id"], chosen["case_id"]) == (list(COLOURS), ["p1", "p1", "p2"])
    assert chosen["label"] == ["normal", "tumour", "tumour"]


def test_labels_come_from_a_pattern_and_patients_from_barcodes_or_each_image(tmp_path, lake):
    for name in ("ADI___1", "LYM___2", "odd", "set/TCGA-AA-0001-01Z_5"):
        paint(tmp_path / f"tiles/{name}.jpg", "red")
    slidelake.cohort(tmp_path / "tiles", name="c", label_pattern="^(.+)___", case_col="slide_id", lake=lake)
    found = [(row["case_id"], row["label"]) for row in rows(lake, "cohorts/c")]
    assert found == [("ADI___1", "ADI"), ("LYM___2", "LYM"), ("odd", None), ("TCGA-AA-0001", None)]
    (table := tmp_path / "c.csv").write_text("slide_id\na\n")
    for files, pattern, message in [
        (tmp_path / "tiles/set", None, "Give --label-pattern"),
        (tmp_path / "tiles", "nothing", "finds nothing"),
        (tmp_path / "tiles", "(", "not a regular expression"),
        ([tmp_path / "tiles", tmp_path / "tiles/set"], ".", "one folder"),
        (table, ".", "folder of images"),
    ]:
        with pytest.raises(RefusedError, match=message):
            slidelake.cohort(files, name="c", label_pattern=pattern, lake=lake)


@pytest.mark.full
@pytest.mark.parametrize(("exact", "mean", "least"), [(False, 0.997, 0.98), (True, 0.9999, 0.9999)])
def test_real_tiles_match_the_plain_pipeline(lake, exact, mean, least):
    paths = sorted(real("tiles").glob("*/*.jp*"))
    slidelake.embed(images=real("tiles"), encoder="dinov2-small", name="e", exact=exact, lake=lake)
    ours = read_vectors(Lake(lake), "e").vectors([f"{path.parent.name}/{path.stem}" for path in paths])
    similarity = cosines(ours, plain.encode("dinov2-small", [Image.open(path).convert("RGB") for path in paths]))
    assert similarity.mean() >= mean and similarity.min() >= least
