import os
import shutil
from pathlib import Path

import pydicom
import pytest

from slidelake.errors import RefusedError
from slidelake.slides.discovery import find_slides
from slidelake.slides.source import fingerprint
from tests.data import real
from tests.files import source_of


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(os.fsencode(name))
    return folder


def ids(*inputs):
    return sorted(source.slide_id for source in find_slides(inputs).slides)


def test_folders_are_searched_recursively_in_any_letter_case(tmp_path):
    touch(tmp_path, "a.svs", "2019/B.SVS", "2019/deep/c.Ndpi", "d.OME.TIFF", "e.ome.tif")
    assert ids(tmp_path) == ["B", "a", "c", "d", "e"]


def test_sidecars_and_system_files_are_not_slides(tmp_path):
    touch(tmp_path, "a.svs", "a.xml", "a.geojson", "a.png", "._a.svs", "Thumbs.db", "@eaDir/a.svs", ".trash/b.svs")
    assert ids(tmp_path) == ids(tmp_path / "*") == ids(tmp_path / "a.svs", tmp_path / "a.xml") == ["a"]


def test_an_mrxs_and_its_data_folder_are_one_slide(tmp_path):
    touch(tmp_path, "a.mrxs", "a/Slidedat.ini", "a/Data0000.dat", "a/preview.tif")
    assert [(source.slide_id, len(source.files)) for source in find_slides([tmp_path]).slides] == [("a", 4)]


def test_a_folder_of_plain_images_is_a_folder_of_slides(tmp_path):
    assert ids(touch(tmp_path, "a.png", "b.JPG")) == ["a", "b"]


def test_globs_match_files_and_folders(tmp_path):
    touch(tmp_path, "x1/a.svs", "x2/b.svs", "y/c.svs", "y/z/d.svs", "odd[1].svs")
    assert ids(tmp_path / "x*") == ["a", "b"]
    assert ids(tmp_path / "y/**/*.svs") == ["c", "d"]
    assert ids(tmp_path / "odd[1].svs") == ["odd[1]"]


def test_ids_are_opaque_text(tmp_path):
    names = ["007", "7", "TCGA-A1.01Z.3f", "TCGA-A1.01Z.4e", "it's 100% é"]
    assert ids(touch(tmp_path, *(f"{name}.svs" for name in names))) == names


def test_two_slides_with_one_id_are_refused_naming_both(tmp_path):
    with pytest.raises(RefusedError, match=r"one/a\.svs and .*two/a\.ndpi"):
        ids(touch(tmp_path, "one/a.svs", "two/a.ndpi"))


def test_one_slide_reached_twice_is_one_slide(tmp_path):
    touch(tmp_path, "one/a.svs")
    (tmp_path / "one/loop").symlink_to(tmp_path)
    (tmp_path / "a.svs").symlink_to(tmp_path / "one/a.svs")
    assert ids(tmp_path, tmp_path / "one/a.svs") == ["a"]


@pytest.mark.parametrize(
    ("given", "message"), [("missing.svs", "no file or folder"), ("*.svs", "No slide matches"), (".", "No slides in")]
)
def test_nothing_to_do_is_refused(tmp_path, given, message):
    with pytest.raises(RefusedError, match=message):
        ids(tmp_path / given)


def test_a_name_that_is_not_text_is_refused(tmp_path):
    with pytest.raises(RefusedError, match="Rename it"):
        ids(touch(tmp_path, "bell\a.svs"))


def test_a_dicom_series_is_one_slide_without_its_label(tmp_path):
    folder = real("slides/cmu-dicom")
    assert ids(folder) == ids(*folder.iterdir()) == ["cmu-dicom"]
    kinds = {pydicom.dcmread(file.location).ImageType[2] for file in source_of(folder).files}
    assert kinds == {"VOLUME"}


def test_two_dicom_series_in_one_folder_are_two_slides(tmp_path):
    for path in real("slides/cmu-dicom").iterdir():
        shutil.copy(path, tmp_path)
        other = pydicom.dcmread(path)
        other.SeriesInstanceUID = "1.2.3"
        other.save_as(tmp_path / f"other-{path.name}")
    assert len(ids(tmp_path)) == 2


def test_a_fingerprint_follows_content_and_not_name_or_date(tmp_path):
    def of(name, data):
        (tmp_path / name).write_bytes(data)
        return fingerprint(source_of(tmp_path / name).files)

    data = bytes(2_000_000)
    assert of("a.svs", data) == of("copy.svs", data)
    assert len({of("a.svs", other) for other in (data, b"x" + data[1:], data[1:] + b"x", data + b"\0")}) == 4


def test_a_dicom_series_without_extensions_is_found_by_content(tmp_path):
    touch(tmp_path, "a.svs", "case/DICOM/README")
    for number, path in enumerate(real("slides/cmu-dicom").iterdir()):
        shutil.copy(path, tmp_path / f"case/DICOM/IM{number}")
    assert ids(tmp_path) == [pydicom.dcmread(path).SeriesInstanceUID, "a"]


def test_a_slides_labels_masks_and_thumbnails_are_passed_over_and_counted(tmp_path):
    pictures = ["a.jpg", "a.svs.png", "a_label.tif", "a-Mask.tiff", "b_mask.png", "label.jpg", "thumbnails/x.png"]
    touch(tmp_path, "a.svs", "site/b.png", *pictures)
    found = find_slides(tmp_path, with_images=True)
    assert [source.slide_id for source in found.slides] == ["a", "b"]
    assert [file.location for file in found.passed_over] == sorted(str(tmp_path / name) for name in pictures)
    assert ids(*tmp_path.glob("[al]*")) == ids(tmp_path) == ["a"]


def test_a_manifests_slides_and_masks_are_not_found_again_in_their_folder(tmp_path):
    touch(tmp_path, "a.svs", "tumour.tif")
    (tmp_path / "slides.csv").write_text("path,slide_id,mask_path\na.svs,007,tumour.tif\n")
    assert ids(tmp_path, tmp_path / "slides.csv") == ["007"]


def test_odd_surroundings_do_not_stop_the_search(tmp_path, monkeypatch):
    monkeypatch.chdir(touch(tmp_path / "batch [1]", "a.svs"))
    Path("loop.txt").symlink_to("loop.txt")
    assert ids("*.svs") == ids(".") == ["a"]
    with pytest.raises(RefusedError, match="no file or folder"):
        ids("~no-such-user/a.svs")
