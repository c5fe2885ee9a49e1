"""`cohort`, on the real TCGA tables and on small files as people save them."""

import csv
import zipfile
from datetime import date
from itertools import permutations

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from deltalake import DeltaTable
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

import slidelake
from slidelake import RefusedError
from slidelake.lake.cohorts import values
from tests.bags import add, rows
from tests.commands import run
from tests.data import real

CLEAN = [
    {"slide_id": "007", "case_id": "P1", "label": "Lung", "age": 61.5},
    {"slide_id": "a.1", "case_id": "P1", "label": "Lung", "age": None},
    {"slide_id": "b", "case_id": "P2", "label": "Kidney", "age": 1200.25},
]


@pytest.fixture
def load(tmp_path, lake):
    """Write each text as a file, load them, and give the summary and the rows as delta-rs reads them."""

    def loaded(*texts, **options):
        paths = [tmp_path / f"file{number}.csv" if isinstance(text, str) else text for number, text in enumerate(texts)]
        for path, text in zip(paths, texts, strict=True):
            if isinstance(text, str):
                path.write_bytes(text.encode())
        summary = slidelake.cohort(paths, name="c", lake=lake, **options)
        return summary, rows(lake, "cohorts/c", order="1")

    return loaded


def test_the_tcga_tables_and_workbook_join_as_pandas_joins_them(lake):
    lung, kidney = (real(f"tcga/labels/tcga_{organ}_subset.csv.zip") for organ in ("lung", "kidney"))
    workbook = real("tcga/TCGA-CDR-SupplementalTableS1.xlsx")
    summary = run("cohort", lung, workbook, kidney, "--name", "c", "--lake", lake).value
    labels = pd.concat(
        [pd.read_csv(zipfile.Path(path, zipfile.ZipFile(path).namelist()[0]).open()) for path in (lung, kidney)]
    )
    expected = labels.merge(pd.read_excel(workbook), left_on="case_id", right_on="bcr_patient_barcode")
    expected = expected.assign(slide_id=expected.slide_id.str.removesuffix(".svs")).sort_values("slide_id")
    ours = pd.DataFrame(rows(lake, "cohorts/c"))
    for column in ("slide_id", "case_id", "oncotree_code", "survival_months", "censorship", "OS.time", "DFI"):
        pd.testing.assert_series_equal(ours[column], expected[column], check_dtype=False, check_index=False)
    assert not ours.TCGA_CDR_SupplementalTableS1_race.str.startswith("[", na=False).any()
    assert (summary["patients"], summary["joins"][0]["matched"]) == (labels.case_id.nunique(), len(labels))
    assert DeltaTable(lake / "cohorts/c").protocol().min_reader_version == 1


@pytest.mark.parametrize(
    "text",
    [
        "slide_id,case_id,label,age\n007,P1,Lung,61.5\na.1,P1,Lung,\nb,P2,Kidney,1200.25\n",
        "\ufeffTrial 4\r\n\r\nSlide ID;Patient;label;age\r\n007.svs;P1;Lung;61,5\r\n;;;\r\na.1.ome.tif;P1;Lung;NA\r\n"
        "b.SVS;P2;Kidney;1.200,25\r\n",
        "\tslide_id\tcase_id\tlabel\tage\n0\tD:\\scans\\007.ndpi\tP1\tLung\t61.50\n"
        "1\ta.1.h5\tP1\tLung\t[Not Available]\n"
        "2\tb\tP2\tKidney\t1,200.25\n\t\t\tTotal\tmany\n",
        "#Patient,,,\n#STRING,,,\ncase_id,filename,label,age\nCDE_ID:1,,,\nP1,007,Lung,61.5\nP1,a.1,Lung,\n"
        "P2,b,Kidney,1200.25\n2,Total (n=3),,\n",
        "slide_id,case_id,label,age\n007,P1,Lung,\n007.svs,P1,LUNG,61.5\nslide_id,case_id,label,age\n"
        "a.1, p1 , lung ,-\nb,P2,Kidney,\uff11 200.25\nTotal,,,1261.75\n",
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_table(load, text):
    assert load(text)[1] == CLEAN


def test_excel_parquet_and_zip_give_the_same(load, tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me"])
    for title, slides in (("Trial", CLEAN), ("Other", [{"slide_id": 7.0, "seen": date(2020, 1, 2)}])):
        sheet = workbook.create_sheet(title)
        for row in (["Export"], [], list(slides[0]), *(list(slide.values()) for slide in slides)):
            sheet.append(row)
    workbook.save(tmp_path / "a.xlsx")
    parquet.write_table(pa.Table.from_pylist(CLEAN), tmp_path / "a.parquet")
    with zipfile.ZipFile(tmp_path / "a.csv.zip", "w") as archive:
        archive.writestr("../a.csv", pd.DataFrame(CLEAN).to_csv())
        archive.writestr("__MACOSX/._a.csv", "")
    assert [load(tmp_path / name)[1] for name in ("a.xlsx", "a.parquet", "a.csv.zip")] == [CLEAN] * 3
    assert load(tmp_path / "a.xlsx", sheet="other")[1] == [{"slide_id": "7", "seen": "2020-01-02"}]
    with pytest.raises(RefusedError, match="Did you mean 'Trial'"):
        load(tmp_path / "a.xlsx", sheet="Trail")


@given(st.lists(st.floats(-1e12, 1e12), min_size=1, max_size=4), st.text("ab,;\"'=<> é", min_size=1, max_size=6))
def test_numbers_and_text_arrive_as_they_were_written(load, tmp_path, numbers, note):
    with (tmp_path / "a.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("slide_id", "x", "note"), *((n, x, f"<{note}>") for n, x in enumerate(numbers))])
    assert [(row["x"], row["note"]) for row in load(tmp_path / "a.csv")[1]] == [(x, f"<{note}>") for x in numbers]


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        ("1.0 0 None", {}, [1, 0, None]),
        ("05 44 NA", {}, ["05", "44", None]),
        ("10\u00b2 5 NA", {}, ["10\u00b2", "5", None]),
        ("+ - ?", {}, ["+", "-", None]),
        ("None Mild unknown", {}, ["None", "Mild", None]),
        ("NA EU null", {"not_missing": "na"}, ["NA", "EU", None]),
        ("12345678901234567891 12345678901234567892 1", {}, ["12345678901234567891", "12345678901234567892", "1"]),
    ],
)
def test_words_are_missing_unless_they_are_values(load, cells, options, expected):
    text = "slide_id,x\n" + "".join(f"{number},{cell}\n" for number, cell in enumerate(cells.split()))
    assert [(row["x"], type(row["x"])) for row in load(text, **options)[1]] == [(x, type(x)) for x in expected]


def test_the_summary_names_merged_spellings_and_a_stray_word(load):
    lines = [f"{n},{'luad' if n else 'LU AD'},{n + 40 if n else '>89'}" for n in range(12)]
    summary, _ = load("\n".join(["slide_id,label,age", *lines]))
    assert (summary.respelt, summary.kept_as_text) == ({"label": {"LU AD": "luad"}}, {"age": ">89"})
    assert "No patient is known for 12 slides" in str(summary)


@pytest.mark.parametrize(
    ("options", "patients"),
    [
        ({}, [None, "TCGA-05-4244"]),
        ({"case_pattern": r"^(P\d+)_"}, ["P17", "TCGA-05-4244"]),
        ({"case_col": "slide_id"}, ["P17_A2", "TCGA-05-4244"]),
        ({"case_col": "Donor"}, ["01", "TCGA-AA-0001"]),
    ],
)
def test_patients_come_from_a_column_a_pattern_or_a_barcode(load, options, patients):
    text = "slide_id,donor\nP17_A2,01\nTCGA-05-4244-01Z-00-DX1.svs,tcga.aa.0001.01a\n"
    assert [row["case_id"] for row in load(text, **options)[1]] == patients


def test_files_are_stacked_then_joined_and_what_did_not_match_is_reported(load, lake):
    add(lake, {"a": 2, "b.svs": 2, "z": 2})
    summary, table = load(
        "slide_id,case_id,label\na,P1,x\nb,P1,x\n",
        "patient,label,os\np1,old,5\nP3,old,6\nP9,old,7\n",
        "slide_id,case_id,Label\nc,P2,y\nd,P3,y\n",
    )
    assert [tuple(row.values()) for row in table] == [
        ("a", "P1", "x", "old", 5),
        ("b", "P1", "x", "old", 5),
        ("c", "P2", "y", None, None),
        ("d", "P3", "y", "old", 6),
    ]
    [join], [features] = summary.joins, summary.sets
    assert (join.matched, join.unmatched, join.unused, join.renamed) == (3, ["c"], 1, {"label": "file1_label"})
    assert (features.matched, features.without_features, features.not_in_cohort) == (2, ["c", "d"], 1)


def test_patients_gain_a_row_for_each_slide(load):
    _, table = load("case_id,os\nP1,5\nP2,6\n", "slide_id,case_id\na,P1\nb,P1\n")
    assert [tuple(row.values()) for row in table] == [("a", "P1", 5), ("b", "P1", 5), (None, "P2", 6)]


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        (["slide_id,label\na,x\nb,y\na.svs,y\n"], {}, "lines 2 and 4: the slide a has label 'x' and 'y'"),
        (["case_id,image\nP1,a\nP1,b\n"], {}, "patient P1 .* --slide-col"),
        (["slide_id,case_id\na,P1\n", "slide_id,case_id\na,P2\n"], {}, "slide a is patient P1's"),
        (["slide_id,label\na,x\n", "slide_id,os\nA-1,5\n"], {}, "no slide_id in common.*'A-1' and 'a'"),
        (["slide_id,label\na,x\n", "case_id,os\nP1,5\n"], {}, "file0.csv names no patients"),
        (['slide_id,days\na,"1,234"\n'], {}, "column days: '1,234' may be 1234 or 1.234"),
        (["slide_id,label\na,x,y\n"], {}, "line 2 has more cells"),
        (['slide_id,label,note\ns1,A,"big\ns2,B,ok\ns3,A,ok\n'], {}, "quotation mark in line 2"),
        (['slide_id,label,note\ns1,A,"\ns2,B,"\ns3,A,ok\n'], {}, "quotation mark in line 2"),
        (["slide_id,case_id,patient_id\na,S1,P1\nb,S2,P1\n"], {}, "case_id and patient_id group the rows differently"),
        (["patient,age,label\n001,5,x\n", "patient,age,os\n1,5,9\n"], {}, "no case_id in common.*'1' and '001'"),
        (["filename,label\nP1/HE.svs,x\nP2/HE.svs,x\n"], {}, "both the slide 'HE'"),
        (["name,label\na,x\n"], {}, "no column of ids"),
        (["slide_id,label\n"], {}, "no rows"),
        (["slide_id,case_id,donor\na,P1,1\n"], {"case_col": "donar"}, "Did you mean 'donor'"),
        (["slide_id\na\n"], {"case_pattern": "("}, "not a regular expression"),
    ],
)
def test_what_is_wrong_or_in_doubt_is_refused_and_the_last_cohort_stays(load, lake, texts, options, message):
    _, before = load("slide_id,kept\nk,1\n")
    with pytest.raises(RefusedError, match=message):
        load(*texts, **options)
    assert rows(lake, "cohorts/c") == before


def test_damage_and_a_zip_that_unpacks_past_the_limit_are_refused(load, tmp_path, monkeypatch):
    for name in ("a.xlsx", "a.parquet", "a.zip"):
        (tmp_path / name).write_text("slide_id\na\n")
        with pytest.raises(RefusedError, match="damaged"):
            load(tmp_path / name)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", "slide_id\n" + "a" * 100_000)
    monkeypatch.setattr(values, "MAX_BYTES", 10_000)
    with pytest.raises(RefusedError, match="over the limit"):
        load(tmp_path / "a.zip")


def test_a_cohort_is_replaced_listed_queried_and_removed(load, lake):
    load("slide_id,old\na,1\n")
    load("case_id,Age (years),age_years\nP1,50,51\nP2,60,61\n")
    assert slidelake.sql("SELECT * FROM cohorts.c", lake=lake).column_names == ["case_id", "Age_years", "age_years_2"]
    assert [(c.name, c.slides, c.patients) for c in slidelake.status(lake=lake).cohorts] == [("c", 0, 2)]
    slidelake.remove("cohorts.c", all=True, lake=lake)
    assert not list((lake / "cohorts").iterdir())


def test_a_workbook_is_read_as_it_is_shown(load, tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["slide_id", "outdated"])
    workbook.active.sheet_state = "hidden"
    sheet = workbook.create_sheet("Site A")
    for row in (["patient", "slide_id", "note"], [7, "a", "two\nlines"], [None, "b"]):
        sheet.append(row)
    sheet["A2"].number_format = "000"
    sheet.merge_cells("A2:A3")
    workbook.create_sheet("Site B").append(["patient"])
    workbook.active = sheet
    workbook.save(tmp_path / "a.xlsx")
    summary, table = load(tmp_path / "a.xlsx")
    assert [tuple(row.values()) for row in table] == [("a", "007", "two\nlines"), ("b", "007", None)]
    assert summary.files[0].other_sheets == ["Site B"]
    sheet["C3"] = "=1+1"
    workbook.save(tmp_path / "a.xlsx")
    with pytest.raises(RefusedError, match="formula in C3 has no value"):
        load(tmp_path / "a.xlsx")


def test_a_stack_settles_its_scales_together_and_keeps_unlike_columns_apart(load):
    summary, table = load('slide_id,er,Ki67 %,note\na,pos,50,"x,\ny"\n', "slide_id,ER,Ki67 #,note\nb,-,2000,-\n")
    assert [tuple(row.values()) for row in table] == [("a", "pos", 50, "x,\ny", None), ("b", "-", None, None, 2000)]
    assert (summary.missing, len(summary.stacks)) == ({"note": ["-"]}, 1)


def test_the_later_files_may_come_in_any_order(load):
    later = [
        "case_id,os\nP1,5\nP2,6\n",
        "slide_id,case_id,g1,g2,age\nb,P2,1,2,50\n",
        "slide_id,case_id,label,age,site\nb,P2,y,50,A\n",
    ]
    for order in permutations(later):
        _, table = load("slide_id,case_id,label,age,site\na,P1,x,40,A\n", *order)
        assert [(row["slide_id"], row["label"], row["os"], row["g1"]) for row in table] == [
            ("a", "x", 5, None),
            ("b", "y", 6, 1),
        ]
    _, table = load("slide_id,label\na,x\n", "case_id,os\nP1,5\n", "slide_id,case_id\na,P1\n")
    assert table == [{"slide_id": "a", "case_id": "P1", "label": "x", "os": 5}]


def test_calling_each_slide_a_patient_splits_none_who_is_known(load):
    _, table = load("filename,label\na.svs,x\n", "slide_id,case_id,label\nb,P1,x\nc,P1,x\n", case_col="slide_id")
    assert [row["case_id"] for row in table] == ["a", "P1", "P1"]


def workbook_of(folder, **sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for title, cells in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in cells:
            sheet.append(row)
    workbook.save(folder / "a.xlsx")
    return folder / "a.xlsx"


TABLE = [list(CLEAN[0]), *(list(slide.values()) for slide in CLEAN)]
DESCRIBED = [["Variable", "Description"], ["case_id", "The patient"], ["stage", "At diagnosis"], ["sex", "As stated"]]


@pytest.mark.parametrize(
    "dictionary",
    [
        DESCRIBED,
        [["Trial 4"], [], ["No.", "Field name", "Type", "Definition"], [1, "case_id", "text", "The patient"]],
        [["slide_id", "The scan"], ["case_id", "The patient"], ["Label", "The organ"], ["age", "In years"]],
        [["Spalte", "Bedeutung"], ["age", "Alter"], ["label", "Organ"], ["case_id", "Fall"]],
    ],
)
def test_a_data_dictionary_is_not_taken_for_the_table(load, tmp_path, dictionary):
    summary, table = load(workbook_of(tmp_path, Columns=dictionary, Trial=TABLE))
    assert (table, summary.files[0].other_sheets) == (CLEAN, [])


def test_a_dictionary_with_no_table_is_refused_and_a_matrix_makes_no_table_a_dictionary(load, tmp_path):
    with pytest.raises(RefusedError, match="sheet Columns is a list of columns"):
        load(workbook_of(tmp_path, Columns=DESCRIBED, Trial=[["donor", "age"], ["P1", 5]]))
    clinical, genes = [["case_id", "age"], ["P1", 5], ["P2", 6]], [["case_id", "P1", "P2"], ["TP53", 1, 2]]
    assert [row["case_id"] for row in load(workbook_of(tmp_path, Trial=clinical, Genes=genes))[1]] == ["P1", "P2"]


def test_a_workbooks_figure_that_is_text_is_in_doubt_and_its_index_may_be_indented(load, tmp_path):
    with pytest.raises(RefusedError, match=r"column days: '1\.250' may be 1\.25 or 1250.*stored as numbers"):
        load(workbook_of(tmp_path, Trial=[["case_id", "days"], ["P1", "1.250"], ["P2", 340]]))
    _, table = load(workbook_of(tmp_path, Trial=[[None, None, "case_id", "days"], [None, 1, "P1", 1.251]]))
    assert table == [{"case_id": "P1", "days": 1.251}]


@pytest.mark.parametrize(
    "footer",
    ["N", "Mean|SD|Min|Max|n", "count|mean|std|min|25%|max", "Mean ± SD|Std. Dev.|S.E.M.|Minimum:|Range|IQR|N = 3"],
)
def test_statistics_below_the_table_are_left_out(load, footer):
    text = "slide_id,case_id,label,age\n007,P1,Lung,61.5\na.1,P1,Lung,\nb,P2,Kidney,1200.25\n"
    for row in ("{},,,7\n", "3,{},,7\n"):
        summary, table = load(text + "".join(map(row.format, footer.split("|"))))
        assert (table, summary.files[0].rows_without_id) == (CLEAN, len(footer.split("|")))


def test_an_id_that_reads_like_a_statistic_is_kept_or_asked_about(load):
    assert [row["case_id"] for row in load("patient,age\nAB,1\nSD,2\nTK,3\n")[1]] == ["AB", "SD", "TK"]
    assert [row["case_id"] for row in load("slide_id,patient\ns1,P1\ns2,SD\n")[1]] == ["P1", "SD"]
    with pytest.raises(RefusedError, match="line 4: 'SD' may be an id or a statistic"):
        load("patient,age\nAB,1\nTK,2\nSD,3\n")


def test_a_full_stop_makes_no_class_and_adorned_numbers_are_named(load):
    summary, _ = load(
        "slide_id,label,size,days,gain,her2\na,Lung,12.5 mm,(30),2-,1+\nb,Lung.,8 mm,(41),3,2+\nc,Lung,9mm,5,4,0\n"
    )
    assert summary.respelt == {"label": {"Lung.": "Lung"}}
    assert summary.kept_as_text == {"size": "12.5 mm", "days": "(30)", "gain": "2-"}
