"""Which slides a rerun does again."""

import os
import shutil
from dataclasses import replace

import pytest

from slidelake.errors import RefusedError
from slidelake.lake.records import SlideRecord
from slidelake.lake.resume import find_backlog
from slidelake.slides.source import fingerprint
from slidelake.storage import find_file
from tests.files import source_of


@pytest.fixture
def path(tmp_path):
    (tmp_path / "a.svs").write_bytes(b"first scan")
    return tmp_path / "a.svs"


@pytest.fixture
def record(path):
    source = source_of(path)
    facts = {"source": source.location, "size": source.size, "modified_ns": source.modified_ns}
    return SlideRecord(
        "a", "done", mpp=0.5, mpp_source="file", fingerprint=fingerprint(source.files), file="f", **facts
    )


def backlog(record, source, slide_mpp=None):
    return find_backlog("s", [source], {"a": record}, slide_mpp)


@pytest.mark.parametrize(("status", "redone"), [("done", False), ("empty", False), ("failed", True)])
def test_only_a_failed_slide_is_tried_again(path, record, status, redone):
    assert bool(backlog(replace(record, status=status), source_of(path)).pending) == redone


def test_a_copied_archive_is_not_extracted_again(path, record, tmp_path):
    (tmp_path / "copy").mkdir()
    copy = shutil.copy(path, tmp_path / "copy")
    result = backlog(record, source_of(copy))
    assert (result.pending, result.moved["a"].source) == ([], copy)


def test_a_changed_file_is_extracted_again_in_place_of_the_old(path, record):
    path.write_bytes(b"other scan")
    os.utime(path, (1, 1))
    result = backlog(record, source_of(path))
    assert (len(result.pending), result.stale) == (1, {"f"})


def test_another_scan_elsewhere_cannot_take_an_id(record, tmp_path):
    (tmp_path / "a.ndpi").write_bytes(b"another patient")
    with pytest.raises(RefusedError, match=r"a\.svs, and .*a\.ndpi is a different scan"):
        backlog(record, source_of(tmp_path / "a.ndpi"))


@pytest.mark.parametrize(
    ("mpp_source", "manifest", "option", "redone"),
    [
        ("file", None, 0.25, False),
        ("file", 0.25, None, True),
        ("option", None, None, False),
        ("option", None, 0.5, False),
        ("option", None, 0.25, True),
        ("manifest", 0.5, None, False),
        ("manifest", 0.25, None, True),
    ],
)
def test_a_corrected_resolution_is_extracted_again(path, record, mpp_source, manifest, option, redone):
    source = replace(source_of(path), columns={"mpp"} if manifest else set(), mpp=manifest)
    assert bool(backlog(replace(record, mpp_source=mpp_source), source, option).pending) == redone


def test_a_new_or_edited_mask_is_extracted_again(path, record, tmp_path):
    (tmp_path / "mask.geojson").write_text("[]")
    source = replace(source_of(path), columns={"mask"}, mask=find_file(str(tmp_path / "mask.geojson")))
    masked = replace(record, mask_fingerprint=fingerprint([source.mask]))
    assert backlog(record, source).pending
    assert not backlog(masked, source).pending
    (tmp_path / "mask.geojson").write_text("{}")
    assert backlog(masked, source).pending


def test_an_emptied_cell_takes_an_instruction_back_and_a_missing_column_does_not(path, record):
    instructed = replace(record, mpp_source="manifest", mask_fingerprint="m")
    for column, redone in [("path", False), ("mpp", True), ("mask", True)]:
        assert bool(backlog(instructed, replace(source_of(path), columns={column})).pending) == redone


def test_a_damaged_slide_is_extracted_again_once_it_has_been_copied_again(path, record):
    damaged = replace(record, n_unreadable=1)
    assert not backlog(damaged, source_of(path)).pending
    os.utime(path, (1, 1))
    assert backlog(damaged, source_of(path)).pending


def test_a_dicom_series_keeps_its_id_when_another_joins_its_folder(path, record):
    renamed = replace(source_of(path), slide_id="1.2.3", other_id="a")
    assert backlog(record, renamed).finished == [record]
    assert backlog(replace(record, source="elsewhere", fingerprint="other"), renamed).pending == [renamed]
