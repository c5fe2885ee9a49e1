"""`pretrain`, and `embed` with what it registers. The tests share a lake, since making a registry takes seconds."""

import json

import numpy as np
import pytest

import slidelake
from slidelake.cli import main
from slidelake.errors import RefusedError
from slidelake.lake.embeddings import read_vectors
from slidelake.lake.lake import Lake
from slidelake.registry.registry import Registry
from tests import formulas
from tests.foreign import ingest, npy

TILES, CENTRES = formulas.mixture(400, 8, 4, spread=20)
BAGS = {
    "TCGA-AA-0001-01Z": TILES[:150],
    "TCGA-AA-0002-01Z": TILES[150:300],
    "plain": TILES[300:],
    "uniform": CENTRES[0] + formulas.mixture(30, 8, spread=0)[0],
}


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pretrain")
    files = [npy(folder / f"{name}.npy", bag) for name, bag in BAGS.items()]
    for name, encoder in {"s": "mine", "alike": "mine", "other": "theirs"}.items():
        ingest(files, folder / "lake", name, encoder=encoder)
    ingest(npy(folder / "x.npy", TILES[:, :5]), folder / "lake", "narrow", encoder="mine")
    (folder / "c.csv").write_text("slide_id,case_id,part\nplain,P1,train\nuniform,P2,test\n")
    slidelake.cohort(folder / "c.csv", name="c", lake=folder / "lake")
    return folder / "lake"


def pretrain(lake, name, kind="panther", **options):
    return slidelake.pretrain(kind, name=name, lake=lake, **{"features": "s", "set": "prototypes=4", **options})


def model(lake, name):
    return Registry(str(lake)).load(name).model


def test_a_pooler_is_registered_with_whom_it_saw_and_then_embeds(lake, capsys):
    words = ["--features", "s", "--lake", str(lake), "--json"]
    assert main(["pretrain", "panther", "--name", "p", "--set", "prototypes=4", "--set", "tau=2", *words]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["uri"], result["slides"], result["patients"], result["tiles"]) == ("models:/p/1", 4, 2, 430)
    assert (result["collapsed"], result["slides_without_patient"], result["length"]) == (["uniform"], 2, 68)
    found = model(lake, "p")
    assert (found.pooler.tau, found.dimension, found.recipe["encoder"]) == (2, 8, "mine")
    assert found.seen.has(["plain", "new", "new"], ["?", "TCGA-AA-0002", "?"]).tolist() == [True, True, False]

    assert main(["embed", "--pool", "p", "--name", "e", *words]) == 0
    assert json.loads(capsys.readouterr().out)["collapsed"] == ["uniform"]
    stored = read_vectors(Lake(lake), "e")
    assert (stored.pool, stored.dimension, stored.recipe) == ("models:/p/1", 8, found.recipe)
    np.testing.assert_allclose(stored.vectors(list(BAGS)), [found.pooler(bag) for bag in BAGS.values()], rtol=1e-6)

    pretrain(lake, "p", seed=1)
    with pytest.raises(RefusedError, match=r"pooled by models:/p/1, so it cannot take.*models:/p/2"):
        slidelake.embed(features="s", pool="p", name="e", lake=lake)
    assert slidelake.embed(features="s", pool="models:/p/1", name="e", lake=lake).skipped == 4


def test_a_cohort_and_a_condition_choose_the_slides_and_name_their_patients(lake):
    result = pretrain(lake, "few", "ot", cohort="c", where="part = 'train'")
    assert (result.slides, result.patients, result.tiles) == (1, 1, 100)
    assert model(lake, "few").seen.has(["new", "uniform"], ["P1", "P2"]).tolist() == [True, False]


def test_a_model_takes_only_the_features_that_it_was_fitted_on(lake):
    pretrain(lake, "own", "protocount")
    assert slidelake.embed(features="alike", pool="own", name="alike", lake=lake).length == 4
    for features, message in {"other": "encoder: the model has", "narrow": "8 values.* 5"}.items():
        with pytest.raises(RefusedError, match=message):
            slidelake.embed(features=features, pool="own", name="never", lake=lake)
    assert not (lake / "embeddings/never").exists()


def test_given_prototypes_are_kept_and_have_seen_nobody(lake, tmp_path):
    result = pretrain(lake, "given", prototypes=npy(tmp_path / "p.npy", CENTRES), set=())
    assert (result.slides, result.settings["prototypes"], result.collapsed) == (0, 4, ["uniform"])
    assert "does not say whose tiles" in str(result)
    assert np.array_equal(model(lake, "given").pooler.prototypes, CENTRES)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "mean"}, "KIND cannot be 'mean'"),
        ({"name": "panther"}, "cannot name a model"),
        ({"features": "t"}, "no feature set 't'"),
        ({"where": "part = 'train'"}, "--cohort"),
        ({"set": "prototypes=431"}, "the sample has 430"),
        ({"kind": "h2t", "set": "tau=1"}, "no setting 'tau'"),
        ({"prototypes": CENTRES[:, :5]}, "have 5 values"),
        ({"prototypes": CENTRES[:3]}, "has 3 prototypes"),
        ({"prototypes": CENTRES[[0, 1, 2, 0]]}, "are the same"),
        ({"prototypes": CENTRES * np.nan}, "NaN"),
    ],
)
def test_mistakes_are_refused_and_register_nothing(lake, tmp_path, options, message):
    if "prototypes" in options:
        options = {"prototypes": npy(tmp_path / "p.npy", options["prototypes"])}
    with pytest.raises(RefusedError, match=message):
        pretrain(lake, **{"name": "never", **options})
    assert "never" not in [version.name for version in Registry(str(lake)).versions()]
