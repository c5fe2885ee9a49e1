import csv

import pytest

from slidelake import RefusedError
from slidelake.lake.prototype_names import identity
from slidelake.maps.names_file import offer_names_file, read_names_file
from slidelake.models.pooling.h2t import H2T
from slidelake.models.pooling.panther import Panther
from tests.mapped import COLOURS

POOLER = Panther(COLOURS)
MARK = identity(POOLER)


def read(tmp_path, text, pooler=POOLER):
    (tmp_path / "n.csv").write_text(text, newline="")
    return read_names_file(str(tmp_path / "n.csv"), pooler)


@pytest.mark.parametrize("name", ["=1+1", "@SUM(A1)", "-", "+ve", "'=x", "'tis", 'a;=b, "c"', "Drüse 腺", "007"])
def test_a_name_comes_back_as_it_was_and_is_never_a_formula(tmp_path, name):
    assert offer_names_file(str(path := tmp_path / "n.csv"), POOLER, {1: name})
    assert read_names_file(str(path), POOLER) == {0: "", 1: name, 2: ""}
    assert list(csv.reader(path.read_text("utf-8-sig").splitlines()))[2][1][0] not in "=+-@"


def test_a_spreadsheets_changes_do_no_harm(tmp_path):
    text = "My names\r\n\r\nName;Notes;Prototype;Fingerprint\r\n"
    text += f'"dense\nstroma ";x;2,0;{MARK.upper()}\r\n;;;\r\nfat;;0;\r\n'
    assert read(tmp_path, text) == {2: "dense stroma", 0: "fat"}


def test_names_belong_to_the_values_whatever_the_method(tmp_path):
    text = f"prototype,name,fingerprint\n0,stroma,{MARK}\n"
    assert read(tmp_path, text, H2T(COLOURS.copy())) == {0: "stroma"}
    with pytest.raises(RefusedError, match="names other prototypes"):
        read(tmp_path, text, Panther(COLOURS[::-1]))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["3,a"], "line 2: the prototype is '3'.*from 0 to 2"),
        (["0,a", "0,b"], "line 3: prototype 0 is already named 'a'"),
        (["0,#NAME?"], "a spreadsheet's error"),
        (["0," + "a" * 81], "Shorten it"),
        (["0,fat, brown"], "more cells than the header"),
    ],
)
def test_mistakes_are_refused_by_their_line(tmp_path, rows, message):
    with pytest.raises(RefusedError, match=message):
        read(tmp_path, "prototype,name,fingerprint\n" + "".join(f"{row},{MARK}\n" for row in rows))
