import pytest

from slidelake.errors import RefusedError
from slidelake.slides.discovery import find_slides


@pytest.fixture
def read(tmp_path):
    for name in ("a.svs", "b c.svs", "a.geojson"):
        (tmp_path / name).write_text(name)

    def read(text, encoding="utf-8"):
        (tmp_path / "slides.csv").write_bytes(text.encode(encoding))
        sources = find_slides([tmp_path / "slides.csv"]).slides
        return [(s.slide_id, s.location.removeprefix(f"{tmp_path}/"), s.mpp, bool(s.mask)) for s in sources]

    return read


SAVED = {
    "clean": "path,slide_id,mpp,mask\na.svs,007,0.25,a.geojson\nb c.svs,,,\n",
    "from Excel": "\ufeffpath,slide_id,mpp,mask,,\r\na.svs,007,0.25,a.geojson,,\r\nb c.svs,,,,,\r\n,,,,,\r\n",
    "semicolons and decimal commas": "path;slide_id;mpp;mask\na.svs;007;0,25;a.geojson\nb c.svs;;;\n",
    "tabs": "path\tslide_id\tmpp\tmask\na.svs\t007\t0.25\ta.geojson\nb c.svs\n",
    "a title and gaps": "Trial, batch 2\n\npath,slide_id,mpp,mask\n\na.svs,007,0.25,a.geojson\n\nb c.svs,,,\n",
    "typed by hand": "Mask, MPP, Slide ID, Path, notes\na.geojson, .25, 007, ./a.svs, faint\nNA, n/a, , b c.svs ,\n",
    "full-width digits": "path,slide_id,mpp,mask\na.svs,007,\uff10\uff0e\uff12\uff15,a.geojson\nb c.svs,,,\n",
    "from R": '"","path","slide_id","mpp","mask"\n"1","a.svs","007",0.25,"a.geojson"\n"2","b c.svs","",NA,NA\n',
    "two files joined": "path,slide_id,mpp,mask\na.svs,007,0.25,a.geojson\npath,slide_id,mpp,mask\nb c.svs,,,\n",
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_manifest_reads_the_same_however_it_was_saved(read, text):
    assert read(text) == [("007", "a.svs", 0.25, True), ("b c", "b c.svs", None, False)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,mpp\na.svs,0.5\n", "no `path` column"),
        ("path,mpp\na.svs,40x\n", "line 2: mpp is '40x'"),
        ("path,mpp\na.svs,nan\nb c.svs,-1\n", "line 3: mpp is '-1'"),
        ("path,mpp\na.svs,0,25\n", "line 2 has more cells"),
        ("path,mpp,MPP\na.svs,1,2\n", "two columns are named mpp"),
        ("path,slide_id\n,x\n", "line 2 has no path"),
        ("path\na.svs\ngone.svs\n", "line 3: .*gone.svs is not a slide, or is missing"),
        ("path,mpp\na.svs,0.25\nTotal,0.25\n", "line 3: .*Total is not a slide"),
        ("path,mask\na.svs,gone.png\n", "line 2: there is no mask"),
        ("path,slide_id\na.svs,x\nb c.svs,x\n", "Two slides have the id 'x'"),
        ("path,mpp\na.svs,0.25\na.svs,0.5\n", "listed twice"),
        ("path\n", "No slides"),
    ],
)
def test_a_mistake_is_refused_with_its_line(read, text, message):
    with pytest.raises(RefusedError, match=message):
        read(text)


def test_another_encoding_is_refused_with_the_fix(read):
    with pytest.raises(RefusedError, match="CSV UTF-8"):
        read("path\na.svs\n", "utf-16")
