import shutil
from itertools import zip_longest

import pytest

from slidelake.errors import RefusedError
from tests.studies import SURVIVAL, by_fold, planted, predictions, train


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return (lake := tmp_path_factory.mktemp("study") / "lake"), sorted(planted(lake)[0])


@pytest.fixture
def lake(study, tmp_path):
    return shutil.copytree(study[0], tmp_path / "lake")


def clam(path, *parts, header=",train,val,test", separator=","):
    path.parent.mkdir(exist_ok=True)
    lines = [separator.join([str(at), *row]) for at, row in enumerate(zip_longest(*parts, fillvalue=""))]
    path.write_text("\n".join([header, *lines]))
    return path


def test_clams_splits_are_taken_in_order_and_their_leaks_dropped(lake, study, tmp_path):
    slides, folder = study[1], tmp_path / "splits"
    clam(folder / "splits_10.csv", slides[20:80], slides[80:], [*slides[:20], "lost"])
    clam(folder / "splits_2.csv", [f"{slide}.svs" for slide in slides[:76]], [], slides[76:])  # p060 is on both sides
    (folder / "splits_2_bool.csv").write_text(",train,val,test\ns000a,True,False,False")
    summary = train(lake, splits=folder, model="knn", set="k=1")
    assert [[row["slide_id"] for row in fold] for fold in by_fold(lake)] == [slides[76:], slides[:20]]
    assert (summary.leaked_patients, summary.unmatched_in_splits) == (1, ["lost"])
    assert not any(row["seen"] for row in predictions(lake))
    kept = train(lake, splits=folder, model="knn", set="k=1", keep_leaks=True)
    assert [row["slide_id"] for row in predictions(lake) if row["seen"]] == ["s060b"]
    assert "the score is too high" in str(kept)


def test_val_tunes_and_is_not_fitted_on_and_spelling_does_not_matter(lake, study, tmp_path):
    slides, found = study[1], []
    plain = clam(tmp_path / "a.csv", slides[:50], [], slides[75:])
    header = "Fold 1\n\n;Train;Validation;Test"
    saved = clam(tmp_path / "b.csv", slides[:50], slides[50:75], slides[75:], header=header, separator=";")
    for path in (plain, saved):
        train(lake, splits=path, set="penalty=1")
        found.append([dict(row["probabilities"])["tumour"] for row in predictions(lake)])
    assert found[0] == pytest.approx(found[1], abs=1e-3)


def test_ids_in_another_case_or_padded_by_pandas_are_found_and_unlisted_slides_counted(lake, study, tmp_path):
    slides = study[1]
    path = clam(tmp_path / "a.csv", map(str.upper, slides[:50]), [], [f"{slide}.0" for slide in slides[75:]])
    summary = train(lake, splits=path)
    assert (summary.unmatched_in_splits, summary.evaluations[0].slides) == ([], 25)
    assert "No split lists 25 slides" in str(summary)


def test_panthers_folders_give_patients(lake, study, tmp_path):
    for fold in range(2):
        (folder := tmp_path / "splits" / f"k={fold}").mkdir(parents=True)
        for part, parity in (("train", 1 - fold), ("test", fold)):
            lines = [f"p{slide[1:4]},{slide},x" for slide in study[1] if int(slide[1:4]) % 2 == parity]
            (folder / f"{part}.csv").write_text("\n".join(["case_id,slide_id,other", *lines]))
    train(lake, model="cox", **SURVIVAL, splits=tmp_path / "splits")
    assert [row["fold"] for row in predictions(lake)] == [0, 1] * 40


def test_splits_that_cannot_be_used_are_refused(lake, study, tmp_path):
    slides = study[1]
    for path, message in (
        (tmp_path / "nowhere", "has no splits"),
        (clam(tmp_path / "other.csv", slides, [], ["x"]), "no test slide, such as 'x',"),
        (clam(tmp_path / "splits_0.csv", slides, header="a,b"), "no header with the columns train and test"),
        (clam(tmp_path / "same.csv", slides, [], slides), "leaves nobody to train on"),
    ):
        with pytest.raises(RefusedError, match=message):
            train(lake, splits=path)
