import base64
import html
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

import slidelake
from slidelake import RefusedError
from slidelake.cli import main
from slidelake.lake.feature_set import FeatureSet
from slidelake.lake.lake import Lake
from slidelake.maps import frame
from slidelake.models.pooling.mean import Mean
from slidelake.models.pooling.panther import Panther
from slidelake.slides.synthetic import write_svs
from tests import foreign, mapped
from tests.bags import RECIPE
from tests.mapped import COLOURS, TILE, add_slide, gallery, grid, kind_of, model_of, objects, painted, rasterised
from tests.registered import register

KINDS = np.zeros((5, 10), int)
KINDS[1, 7], KINDS[3:, :2] = 1, 2
OFFSET = (3 * TILE, 5 * TILE)
HOSTILE = ["../up", "a/b", "a_b", "A.B", "a.b", "<img src=x onerror=alert(1)>$x$"]
IMPORTED = {"encoder": "synthetic", "mpp": 0.5, "tile": 256}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("map")
    lake, plain = home / "lake", np.zeros_like(KINDS)
    add_slide(lake, "tumour", KINDS, grid(10, 5), write_svs(home / "tumour.svs", painted(KINDS), mpp=1, quality=95))
    add_slide(lake, "normal", plain, grid(10, 5), write_svs(home / "normal.svs", painted(plain), mpp=1, quality=95))
    add_slide(lake, "leica", KINDS, grid(10, 5) + OFFSET, mapped.write_scn(home / "l.scn", painted(KINDS), OFFSET))
    for slide_id in HOSTILE:
        add_slide(lake, slide_id, [1], grid(1, 1), name="odd")
    register(lake, "attends", model_of(mapped.tumour_network()))
    register(lake, "mixture", model_of(Panther(COLOURS, epsilon=0.001)))
    register(lake, "average", model_of(Mean()))
    return home


@pytest.fixture
def draw(home, tmp_path, monkeypatch):
    monkeypatch.setattr(frame, "_SIDE_PX", 400)

    def draw(*slide_ids, model="attends", features="s", lake=home / "lake", **options):
        return slidelake.map(slide_ids, features=features, model=model, out=tmp_path / "out", lake=lake, **options)

    return draw


def patches(mask):
    """The boxes of a mask's patches, largest first, as left, top, right and bottom."""
    boxes = [(x.start, y.start, x.stop, y.stop) for y, x in ndimage.find_objects(ndimage.label(mask)[0])]
    return np.array(sorted(boxes, key=lambda box: (box[0] - box[2]) * (box[3] - box[1])))


def hot_and_cool(png):
    """Left of the legend, and below the slide's own picture."""
    red, green, blue = mapped.pixels_of(png)[:, :450].transpose(2, 0, 1)
    return (red > blue + 60) & (green < 110), (blue > red + 15) & (green > red)


@pytest.mark.parametrize("slide_id", ["tumour", "leica"])
def test_a_tumour_in_one_tile_of_fifty_is_where_it_was_put_in_all_three_files(draw, slide_id):
    [drawn] = draw(slide_id).maps
    # QuPath shows the scanned area alone, so the Leica file's tiles are where the SVS has them.
    attention = rasterised(drawn.geojson, "Attention", painted(KINDS).shape[:2])
    assert ((attention > 16) == (painted(KINDS) == mapped.TUMOUR).all(axis=2)).all()
    assert attention.mean() == pytest.approx(1, abs=1e-3)
    assert objects(drawn.geojson)[1][17] | {"measurements": None} == {
        "objectType": "tile",
        "classification": {"name": "Attention from 16x", "color": [150, 0, 25]},
        "measurements": None,
    }

    hot, cool = hot_and_cool(drawn.png)
    spot, tiled = patches(hot)[0], patches(cool)[0]
    side = (tiled[2] - tiled[0]) / 10
    assert (spot - np.tile(tiled[:2], 2)) / side == pytest.approx([7, 1, 8, 2], abs=0.06)
    seen = patches(np.abs(mapped.pixels_of(drawn.png) - mapped.TUMOUR).max(axis=2) < 40)[0]
    assert seen[::2] == pytest.approx(spot[::2], abs=2)

    tiles = gallery(drawn.page)
    assert (len(tiles), tiles[0].shape) == (12, (RECIPE["tile"], RECIPE["tile"], 3))
    assert [kind_of(tile) == 1 for tile in tiles] == [True] + [False] * 11
    assert f"x {7 * TILE}, y {TILE}" in Path(drawn.page).read_text()


def test_flat_attention_looks_flat_and_the_scale_bar_is_true(draw):
    [drawn] = draw("normal").maps
    hot, cool = hot_and_cool(drawn.png)
    assert not hot.any()
    assert "Attention is flat" in Path(drawn.page).read_text()
    tiled = patches(cool)[0]
    bar = patches(mapped.pixels_of(drawn.png)[tiled[3] :, :450].max(axis=2) < 60)[0]
    assert (bar[2] - bar[0]) / (tiled[2] - tiled[0]) * 10 * TILE == pytest.approx(200, abs=5)


def test_any_id_gets_files_of_its_own_in_the_folder_and_stays_text(draw, tmp_path):
    maps = draw(*HOSTILE, features="odd").maps
    assert len({path.name.lower() for path in (tmp_path / "out").iterdir()}) == 3 * len(HOSTILE)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    page = Path(maps[-1].page).read_text()
    assert "<img src=x" not in page
    assert HOSTILE[-1] in html.unescape(page)
    assert "<" not in maps[-1].page
    assert objects(maps[0].geojson)[0].tolist() == [[0, 0, TILE, TILE]]


def test_a_slide_is_found_by_its_content_and_no_other_stands_in_for_it(draw, home, tmp_path):
    lake = shutil.copytree(home / "lake", tmp_path / "lake")
    path = Path(shutil.copy(home / "tumour.svs", tmp_path / "moved.svs"))
    add_slide(lake, "moved", KINDS, grid(10, 5), path)
    (tmp_path / "archive").mkdir()
    renamed = path.rename(tmp_path / "archive/renamed.svs")
    path.write_bytes(renamed.read_bytes()[:-40] + bytes(40))

    [blank] = draw("moved", lake=lake).maps
    assert (blank.source, gallery(blank.page)) == (None, [])
    assert "blank ground" in blank.notes[0]
    with pytest.raises(RefusedError, match=r"moved\.svs is not the file that 'moved' was encoded from"):
        draw("moved", lake=lake, slides=path)
    assert draw("moved", lake=lake, slides=renamed.parent).maps[0].source == str(renamed)


def test_ingested_features_need_coordinates_a_tile_size_and_a_slide_that_they_fit(draw, home, tmp_path):
    lake, features = shutil.copytree(home / "lake", tmp_path / "lake"), COLOURS[KINDS.ravel()]
    foreign.h5(tmp_path / "in/tumour.h5", features=features, coords=grid(10, 5))
    foreign.h5(tmp_path / "in/normal.h5", features=features, coords=grid(10, 5, 4 * TILE))
    foreign.h5(tmp_path / "in/scattered.h5", features=features[:3], coords=[[0, 0], [700, 90], [300, 500]])
    foreign.npy(tmp_path / "in/nowhere.npy", features)
    foreign.ingest(tmp_path / "in", lake, "i", **IMPORTED)
    options = {"features": "i", "lake": lake}

    for slide_id, given, message in [
        ("nowhere", (), "have no coordinates"),
        ("scattered", (), "form no grid.*--tile-px"),
        ("normal", home, "is not the slide that was encoded"),
        ("tumour", home / "normal.svs", "No file in --slides has the id 'tumour'"),
    ]:
        with pytest.raises(RefusedError, match=message):
            draw(slide_id, slides=given, **options)
    assert not (tmp_path / "out").exists()

    blank, scattered = draw("tumour", **options).maps[0], draw("scattered", tile_px=50, **options).maps[0]
    assert "ingested" in blank.notes[0]
    assert "spacing, 128 px" in blank.notes[1]
    assert objects(scattered.geojson)[0][0].tolist() == [0, 0, 50, 50]
    assert kind_of(gallery(draw("tumour", slides=home, **options).maps[0].page)[0]) == 1


@pytest.mark.parametrize(
    ("slide_ids", "options", "message"),
    [
        (["normal", "tumor"], {}, "no slide 'tumor'. Did you mean 'tumour'"),
        (["tumour"], {"model": "average"}, "nothing to map"),
        ([], {}, "Name a slide"),
        (["tumour"], {"names": "a.csv"}, "--names is for prototypes"),
        (["tumour"], {"model": "mixture", "where": "true"}, "Name it with --cohort"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(draw, tmp_path, slide_ids, options, message):
    with pytest.raises(RefusedError, match=message):
        draw(*slide_ids, **options)
    assert not (tmp_path / "out").exists()


def test_other_features_and_slide_level_vectors_are_refused(draw, home, tmp_path):
    lake = shutil.copytree(home / "lake", tmp_path / "lake")
    foreign.ingest(foreign.npy(tmp_path / "a.npy", COLOURS[0]), lake, "vectors")
    foreign.ingest(foreign.h5(tmp_path / "a.h5", features=COLOURS, coords=grid(3, 1)), lake, "other", encoder="own")
    with pytest.raises(RefusedError, match="one vector for each slide"):
        draw("a", features="vectors", lake=lake)
    with pytest.raises(RefusedError, match="fitted on other features"):
        draw("a", features="other", lake=lake)


def test_a_slide_whose_features_are_lost_fails_alone(home, tmp_path, capsys):
    lake = shutil.copytree(home / "lake", tmp_path / "lake")
    (lake / "tiles/odd" / FeatureSet.open(Lake(lake), "odd").files_of()["a/b"].path).unlink()
    words = ["map", "a/b", "a_b", "--features", "odd", "--model", "attends", "--out", tmp_path, "--lake", lake]
    assert main(list(map(str, words))) == 1
    assert "a/b: The features of 'a/b' are lost" in capsys.readouterr().out
    assert (tmp_path / "a_b.map.png").exists()


def test_prototypes_are_drawn_where_they_are_with_their_nearest_tiles_from_several_slides(draw, home, tmp_path):
    result = draw("tumour", model="mixture")
    assert (rasterised(result.maps[0].geojson, "Prototype", KINDS.shape, TILE) == KINDS).all()
    assert [kind_of(tile) for tile in gallery(result.maps[0].page)] == [0] * 6 + [2] * 4 + [1]
    assert "Prototype 2: 8.0% of the slide" in Path(result.maps[0].page).read_text()
    assert [kind_of(tile) for tile in gallery(result.prototypes.page)] == [0] * 12 + [1] * 2 + [2] * 8
    first = Path(result.prototypes.page).read_text().split("Prototype 1")[0]
    assert [first.count(f"<b>{slide_id}</b>") for slide_id in ("tumour", "normal", "leica")] == [4, 4, 4]
    assert (result.prototypes.reused, draw(model="mixture").prototypes.reused) == (False, True)

    lake = shutil.copytree(home / "lake", tmp_path / "lake")
    (tmp_path / "c.csv").write_text("slide_id,site\ntumour,a\nnormal,b\n")
    slidelake.cohort(tmp_path / "c.csv", name="c", lake=lake)
    chosen = draw(model="mixture", lake=lake, cohort="c", where="site = 'b'").prototypes
    assert (chosen.slides, {kind_of(tile) for tile in gallery(chosen.page)}) == (1, {0})


def test_names_move_with_the_lake_to_later_maps_and_training_reports(draw, home, tmp_path):
    lake = shutil.copytree(home / "lake", tmp_path / "lake")
    file = Path(draw(model="mixture", lake=lake).prototypes.names_file)
    file.write_text(edited := file.read_text().replace('1,""', '1,"<i>tumour: $G3$"'))
    assert "--names" in draw(model="mixture", lake=lake).prototypes.notes[0]
    assert file.read_text() == edited
    draw(model="mixture", lake=lake, names=file)

    lake = lake.rename(tmp_path / "elsewhere")
    for number in range(8):
        add_slide(lake, f"s{number}", [0, 2, number % 2], grid(3, 1), name="t")
    (tmp_path / "c.csv").write_text("slide_id,case_id,y\n" + "".join(f"s{n},p{n},{'ab'[n % 2]}\n" for n in range(8)))
    slidelake.cohort(tmp_path / "c.csv", name="c", lake=lake)
    options = {"features": "t", "cohort": "c", "label": "y", "folds": 2, "lake": lake}
    report = Path(slidelake.train(model="linear", pool="mixture", name="m", **options).report).read_text()
    figure = base64.b64decode(re.search('base64,([^"]+)" alt="Prototype shares', report)[1]).decode()
    assert "1 &lt;i&gt;tumour: $G3$" in figure

    [drawn] = draw("s1", model="m", features="t", lake=lake).maps
    assert objects(drawn.geojson)[1][2]["classification"]["name"] == "Prototype 1 (<i>tumour, $G3$)"
    assert "<i>" not in (page := Path(drawn.page).read_text())
    assert drawn.answers["y"]["prediction"] == "b"
    assert "y: b, with probability" in page
    assert "fitted on this slide" in page
