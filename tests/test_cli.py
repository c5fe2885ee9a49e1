"""The command line: its exits, its output, and what it leaves unimported."""

import inspect
import json
import signal
import sys
from pathlib import Path

import pytest

import slidelake
from slidelake.cli import main
from tests.bags import add, tile_counts
from tests.commands import extracting, imported_by, run
from tests.files import small_slide


@pytest.fixture
def command(capsys, lake, monkeypatch):
    monkeypatch.setenv("SLIDELAKE_LAKE", str(lake))
    handler = signal.getsignal(signal.SIGTERM)
    yield lambda *words: (main(list(map(str, words))), *capsys.readouterr())
    signal.signal(signal.SIGTERM, handler)


def test_a_run_on_one_core_then_a_rerun_that_starts_no_ray(tmp_path, lake):
    good = small_slide(tmp_path / "slides/good.svs")
    (tmp_path / "slides/bad.svs").write_text("not a slide")
    one_core = (
        "import os, sys; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); os.execv(sys.argv[1], sys.argv[1:])"
    )
    before = (sys.executable, "-c", one_core) if sys.platform == "linux" else ()
    done = run(*extracting(tmp_path / "slides", lake, "--device", "cpu"), before=before, code=1)
    assert (done.value["done"], list(done.value["failures"]), tile_counts(lake)) == (1, ["bad"], {"good": 4})
    assert not before or done.value["runtime"].endswith("on 1 core")
    assert {line.split()[0] for line in done.stderr.splitlines()} <= {
        "starting",
        "planning:",
        "preparing",
        "extracting:",
    }
    assert done.survivors() == []
    assert not {"ray", "torch", "openvino"} & imported_by(*extracting(good, lake))


def test_light_commands_import_only_what_they_use(lake):
    add(lake, {"a": 1})
    assert not {"numpy", "pyarrow", "pydantic", "rich"} & imported_by("--help")
    for words in (["status"], ["sql", "SELECT count(*) FROM tiles.s"]):
        assert not {"ray", "torch", "scipy", "openslide"} & imported_by(*words, "--lake", lake)


@pytest.mark.parametrize("name", slidelake.VERBS)
def test_a_verbs_command_has_its_functions_options(name, capsys):
    with pytest.raises(SystemExit):
        main([name.removeprefix("list_"), "--help"])
    text = capsys.readouterr().out
    parameters = inspect.signature(getattr(slidelake, name)).parameters.values()
    flags = [f"--{p.name.replace('_', '-')}" for p in parameters if p.kind is p.KEYWORD_ONLY]
    assert [flag for flag in [*flags, "--lake", "--json"] if flag not in text] == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "required: --encoder"),
        (["--encoder", "dino"], "no encoder 'dino'"),
        (["--encoder", "resnet50", "--encoder", "dino"], "no encoder 'dino'"),
        (["--encoder", "resnet50", "--encoder", "dinov2-small", "--name", "n" * 90], "cannot name a table"),
        (["--encoder", "resnet50", "--mpp", "0"], "--mpp cannot be '0'"),
        (["--encoder", "resnet50", "--mpp", "nan"], "--mpp cannot be 'nan'"),
        (["--encoder", "resnet50", "--tile", "big"], "--tile cannot be 'big'"),
        (["--encoder", "resnet50", "--reader", "vips"], "'tiff', 'cucim' or 'openslide'"),
        (["--encoder", "resnet50", "--name", "../up"], "cannot name a table"),
        (["--encoder", "resnet50", "--lake", "ftp://x/y"], "ftp:// is not supported"),
        (["--encoder", "resnet50", "--lake", "s3://key:hunter2@bucket/lake"], "holds credentials"),
    ],
)
def test_a_mistake_exits_with_2_and_creates_nothing(command, tmp_path, lake, options, message):
    code, out, err = command("extract", small_slide(tmp_path / "a.svs"), *options, "--json")
    assert (code, lake.exists()) == (2, False)
    assert message in err
    assert message in json.loads(out)["error"]
    assert "hunter2" not in out + err


def test_a_missing_lake_is_refused(command):
    code, out, err = command("status")
    assert (code, out) == (2, "")
    assert "There is no lake" in err


def test_sql_prints_strict_json(command, lake):
    add(lake, {"a": 2})
    query = "SELECT slide_id, sum(x) AS x, 'nan'::FLOAT AS f, DATE '2020-01-02' AS d FROM tiles.s GROUP BY 1"
    assert json.loads(command("sql", query, "--json")[1]) == [{"slide_id": "a", "x": 256, "f": None, "d": "2020-01-02"}]


def test_sql_as_text_fetches_only_the_rows_that_it_shows(command, lake):
    add(lake, {"a": 1})
    lines = command("sql", "FROM range(10_000_000_000_000)")[1].splitlines()
    assert (len(lines), lines[-2].strip()) == (1003, "999")
    assert "--limit" in lines[-1]


def test_users_text_is_printed_as_text(command, lake):
    add(lake, {"[red]a[/red]\x1b[2J": 0})
    for words in (["status", "s"], ["sql", "SELECT slide_id FROM slides.s"]):
        assert "[red]a[/red]\N{REPLACEMENT CHARACTER}[2J" in command(*words)[1]


def test_status_counts_the_set(command, lake):
    add(lake, {"a": 2, "b": 3, "c": 0})
    [summary] = json.loads(command("status", "--json")[1])["sets"]
    assert [summary[key] for key in ("name", "done", "failed", "tiles", "failures")] == ["s", 2, 1, 5, {"c": "x"}]


def test_the_source_root_does_not_hide_pythons_platform_module():
    assert not (Path(__file__).parents[1] / "platform" / "__init__.py").exists()
