"""One ingested set, one recipe."""

from itertools import permutations

import numpy as np
import pytest

from slidelake.encoders.catalogue import CATALOGUE
from slidelake.errors import RefusedError
from slidelake.lake.feature_set import FeatureSet
from slidelake.lake.foreign import encoder_names
from slidelake.lake.lake import Lake
from tests.bags import RECIPE, add, listed_counts, tile_counts
from tests.foreign import STAMP, bag, h5, ingest, npy, trident, values


@pytest.mark.parametrize("odd", "abc")
def test_the_odd_file_fails_wherever_it_comes(tmp_path, odd):
    files = [npy(tmp_path / f"{name}.npy", values(dimension=4 if name == odd else 8)) for name in "abc"]
    for number, order in enumerate(list(permutations(files))[::2]):
        result = ingest(order, tmp_path / f"lake{number}")
        assert (result.recipe["dimension"], list(result.failures)) == (8, [odd])


def test_a_long_run_of_odd_files_at_the_start_does_not_decide(tmp_path, lake):
    for number in range(100):
        npy(tmp_path / f"{number:03}.npy", values(2, dimension=4 if number < 25 else 8))
    assert ingest(tmp_path, lake).failed == 25


def test_an_even_split_is_refused_unless_the_encoder_settles_it(tmp_path, lake):
    files = [npy(tmp_path / "a.npy", values(dimension=768)), npy(tmp_path / "b.npy", values(dimension=1024))]
    with pytest.raises(RefusedError, match="evenly split on their dimension"):
        ingest(files, lake)
    assert list(ingest(files, lake, encoder="UNI").failures) == ["a"]


def test_an_encoder_of_another_dimension_is_not_taken_for_ours(tmp_path, lake):
    with pytest.raises(RefusedError, match="uni gives 1024 values, but the dimension of the files is 1536"):
        ingest(npy(tmp_path / "a.npy", values(dimension=1536)), lake, encoder="uni")
    stamp = h5(tmp_path / "b.h5", STAMP | {"extractor": "virchow2"}, feats=values(dimension=1280))
    assert ingest(stamp, lake).recipe["encoder"] == "virchow2-1280"


def test_every_name_that_is_mapped_to_is_in_the_catalogue():
    assert set(encoder_names._OURS.values()) <= set(CATALOGUE)


@pytest.mark.parametrize(
    ("attributes", "dimension", "ours"),
    [({"encoder": "conch_v15"}, 768, "conch-v1.5"), (STAMP, 1536, "uni2-h"), ({"extractor": "My net"}, 8, "My net")],
)
def test_other_tools_names_for_encoders_become_ours(tmp_path, lake, attributes, dimension, ours):
    path = h5(tmp_path / "a.h5", attributes, features=values(dimension=dimension))
    assert ingest(path, lake).recipe["encoder"] == ingest(path, lake, "t", encoder=ours).recipe["encoder"] == ours


@pytest.mark.parametrize("option", [{"encoder": "other"}, {"mpp": 1.0}, {"tile": 224}], ids=str)
def test_an_option_that_the_files_or_the_set_contradict_is_refused(tmp_path, lake, option):
    path = trident(tmp_path, "a", values(), "musk")
    with pytest.raises(RefusedError, match=f"Leave --{next(iter(option))} out"):
        ingest(path, lake, **option)
    ingest(path, lake)
    with pytest.raises(RefusedError, match=f"{next(iter(option))}: the set has"):
        ingest(path, lake, **option)


def test_a_file_of_another_encoder_or_scale_fails_alone(tmp_path, lake):
    files = [trident(tmp_path, name, values(), "musk") for name in "ab"]
    files += [trident(tmp_path, "c", values(), "keep"), trident(tmp_path, "d", values(), "musk", patch_size=512)]
    for _ in range(2):
        failures = ingest(files, lake).failures
        assert ("encoder is 'keep'" in failures["c"], "tile is 512" in failures["d"]) == (True, True)
    assert sorted(tile_counts(lake)) == ["a", "b"]


def test_a_folder_of_another_kind_is_refused_and_leaves_no_trace(tmp_path, lake):
    ingest(npy(tmp_path / "a.npy", values()), lake)
    with pytest.raises(RefusedError, match="dimension: the set has 8, this run 4"):
        ingest([npy(tmp_path / f"{name}.npy", values(dimension=4)) for name in "bc"], lake)
    assert listed_counts(lake) == {"a": 5}


def test_options_left_out_are_the_sets(tmp_path, lake):
    first = ingest(npy(tmp_path / "a.npy", values()), lake, encoder="mine", mpp=0.5, tile=256)
    assert ingest(npy(tmp_path / "b.npy", values()), lake, slide_mpp=0.25).recipe == first.recipe
    assert (bag(lake, "a").tile_px, bag(lake, "b").tile_px) == (None, 512)


def test_a_set_of_no_stated_encoder_matches_only_itself(tmp_path, lake):
    path = npy(tmp_path / "a.npy", values())
    first, again, other = (ingest(path, lake, name).recipe for name in "sst")
    assert first == again
    assert first["encoder"] != other["encoder"]
    # As for a second writer, which settled its recipe before the first had made the set.
    assert FeatureSet.open_or_create(Lake(lake), "s", first | {"encoder": None}).recipe == first


def test_ingested_and_extracted_features_never_share_a_set(tmp_path, lake):
    add(lake, {"a": 1}, "extracted")
    with pytest.raises(RefusedError, match="made by `extract`, so `ingest` cannot"):
        ingest(npy(tmp_path / "b.npy", values(dimension=4)), lake, "extracted")
    for name, array in {"bags": values(), "vectors": values()[0]}.items():
        ingest(npy(tmp_path / "b.npy", array), lake, name, **RECIPE)
        with pytest.raises(RefusedError, match="made by `ingest`, so `extract` cannot"):
            FeatureSet.find(Lake(lake), name).check_recipe(RECIPE)


def test_files_that_show_no_dimension_make_no_set(tmp_path, lake):
    (tmp_path / "a.npy").write_text("not an array")
    npy(tmp_path / "b.npy", np.zeros(0))
    result = ingest(tmp_path, lake)
    assert (result.failed, result.empty, result.exit_code, lake.exists()) == (1, 1, 1, False)
    assert "no set was made" in str(result)


def test_one_files_encoder_is_not_lent_to_those_that_name_none(tmp_path, lake):
    files = [npy(tmp_path / f"{name}.npy", values(dimension=1536)) for name in "ab"]
    files.append(h5(tmp_path / "c.h5", STAMP | {"extractor": "h_optimus_0"}, feats=values(dimension=1536)))
    with pytest.raises(RefusedError, match=r"c\.h5 was made by h-optimus-0, and .*\.npy does not say"):
        ingest(files, lake)
    assert ingest(files, lake, encoder="H-Optimus-0").done == 3
