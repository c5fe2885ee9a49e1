"""Pointing `ingest` at all that a job left behind."""

import shutil

import numpy as np
import pytest
import torch

from slidelake.errors import RefusedError
from tests.bags import rows, tile_counts
from tests.foreign import TRIDENT_JOB, bag, clam, corners, h5, ingest, npy, pt, trident, values


@pytest.mark.parametrize("part", ["", "h5_files", "pt_files", "pt_files/a.pt"])
def test_any_part_of_a_clam_job_gives_coordinates_and_the_tile_size(tmp_path, lake, part):
    clam(tmp_path / "job", "a", values())
    h5(tmp_path / "job/patches/never_encoded.h5", coords=corners())
    (tmp_path / "job/process_list_autogen.csv").write_text("slide_id,process\n")
    result = ingest(tmp_path / "job" / part, lake)
    assert (result.done, result.failed, result.passed_over) == (1, 0, {} if part else {".csv": 1, ".h5": 1})
    assert (bag(lake).coords.tolist(), bag(lake).tile_px) == (corners().tolist(), 1024)
    assert [row["reader"] for row in rows(lake, "slides/s")] == ["pt" if "pt" in part else "h5"]
    assert (result.recipe["mpp"], result.recipe["tile"]) == (None, None)


def test_clams_patches_may_be_in_a_folder_of_their_own(tmp_path, lake):
    clam(tmp_path / "features", "a", values())
    shutil.move(tmp_path / "features/patches", tmp_path / "patching/patches")
    ingest([tmp_path / "features", tmp_path / "patching"], lake)
    assert bag(lake).tile_px == 1024


@pytest.mark.parametrize("spoil", [lambda p: h5(p, coords=corners(6)), lambda p: p.write_text("x")])
def test_patches_of_another_run_are_not_used(tmp_path, lake, spoil):
    clam(tmp_path / "job", "a", values())
    spoil(tmp_path / "job/patches/a.h5")
    [note] = ingest(tmp_path / "job/pt_files", lake).notes
    assert ("coordinates was left out" in note, bag(lake).coords) == (True, None)


def test_a_trident_job_states_its_recipe_even_with_pt_files(tmp_path, lake):
    for slide_id in "ab":
        path = trident(tmp_path / "job", slide_id, values(), "hibou_l")
        pt(path.with_suffix(".pt"), values())
    path.unlink()
    result = ingest(tmp_path / "job", lake)
    assert [result.recipe[key] for key in ("encoder", "mpp", "tile", "dimension")] == ["hibou_l", 0.5, 256, 8]
    assert [(row["reader"], row["tile_px"], row["mpp"]) for row in rows(lake, "slides/s")] == [
        ("h5", 512, None),
        ("pt", 512, None),
    ]
    assert np.array_equal(bag(lake, "b").coords, corners())


def test_tridents_patches_state_the_scale_in_a_renamed_job(tmp_path, lake):
    path = trident(tmp_path, "a", values(), "musk")
    pt(path.with_suffix(".pt"), values())
    path.unlink()
    result = ingest((tmp_path / TRIDENT_JOB).rename(tmp_path / "mine"), lake)
    assert (result.done, result.recipe["mpp"], bag(lake).tile_px) == (1, 0.5, 512)


def test_panthers_two_folders_are_one_set(tmp_path, lake):
    h5(tmp_path / "feats_h5/a.h5", features=values()[None], coords=corners())
    for slide_id in "ab":
        pt(tmp_path / f"feats_pt/{slide_id}.pt", torch.from_numpy(values())[None])
    assert ingest(tmp_path, lake).done == 2
    assert (bag(lake, "a").coords is None, bag(lake, "b").coords is None) == (False, True)


@pytest.mark.parametrize("other", ["features_conch_v1", "slide_features_titan"])
def test_several_kinds_of_features_are_refused_by_name(tmp_path, lake, other):
    trident(tmp_path / "job", "a", values())
    trident(tmp_path / "job", "b", values(), folder=other)
    with pytest.raises(RefusedError, match="several") as refusal:
        ingest(tmp_path / "job", lake)
    assert [name in str(refusal.value) for name in (f"{TRIDENT_JOB}/features_uni_v1", other)] == [True, True]
    assert not lake.exists()


def test_a_folders_name_alone_states_no_encoder(tmp_path, lake):
    folders = [npy(tmp_path / f"features_{organ}/{organ}.npy", values()).parent for organ in ("lung", "kidney")]
    result = ingest(folders, lake)
    assert (result.done, result.recipe["encoder"][:8]) == (2, "unknown:")


def test_ids_are_opaque_text(tmp_path, lake):
    ids = ["007", "7", "TCGA-05.d4ff.DX1", "TCGA-05.d4ff.DX2", "a.ome", "é [x]"]
    for slide_id in ids:
        npy(tmp_path / f"{slide_id}.npy", values())
    ingest(tmp_path, lake)
    assert sorted(tile_counts(lake)) == ids


@pytest.mark.parametrize("second", ["y/a.h5", "x/a.npy"])
def test_two_files_with_one_id_are_refused_until_a_manifest_names_them(tmp_path, lake, second):
    h5(tmp_path / "x/a.h5", features=values())
    npy(tmp_path / second, values()) if second.endswith("npy") else h5(tmp_path / second, features=values())
    with pytest.raises(RefusedError, match=f"x/a.h5 and .*{second}"):
        ingest(tmp_path, lake)
    (tmp_path / "ids.csv").write_text(f"path,slide_id\nx/a.h5,01\n{second},02\n")
    ingest(tmp_path / "ids.csv", lake)
    assert sorted(tile_counts(lake)) == ["01", "02"]


def test_a_lake_within_the_folder_is_not_taken_for_features(tmp_path, lake):
    npy(tmp_path / "a.npy", values())
    ingest(tmp_path, lake)
    again = ingest(tmp_path, lake)
    assert (again.skipped, again.done, again.failed) == (1, 0, 0)
    assert ingest(npy(lake / "embeddings/b.npy", values()).parent, lake).done == 1


@pytest.mark.parametrize(("given", "message"), [("", "For slides, use"), ("a.svs", "No .h5"), ("no", "no file or")])
def test_inputs_with_no_features_are_refused(tmp_path, lake, given, message):
    (tmp_path / "a.svs").write_text("a slide")
    with pytest.raises(RefusedError, match=message):
        ingest(tmp_path / given, lake)
