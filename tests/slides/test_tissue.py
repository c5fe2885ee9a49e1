"""Tissue and ink, on synthetic scenes whose truth is known, and on real overviews."""

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageDraw, ImageFilter

from slidelake.errors import SlideError
from slidelake.slides.synthetic import GLASS, paint_tissue
from slidelake.slides.thumbnail import Thumbnail
from slidelake.slides.tissue import check_brightfield, find_tissue
from tests.data import real

SIDE = 600  # at 8 µm/px
PENS = {"green": (40, 140, 110), "blue": (30, 70, 190), "black": (35, 35, 40), "red": (215, 25, 25)}


def thumbnail(pixels, mpp=8):
    pixels = np.asarray(pixels)
    return Thumbnail(pixels, np.zeros(pixels.shape[:2], bool), 1, mpp)


def shape(kind, *places, **style):
    image = Image.new("L", (SIDE, SIDE))
    for place in places:
        getattr(ImageDraw.Draw(image), kind)(place, fill=255, **style)
    return np.asarray(image) > 0


def on_glass(texture, where, glass=GLASS):
    """`texture`, repeated, showing only in `where`."""
    repeats = (SIDE // texture.shape[0] + 1, SIDE // texture.shape[1] + 1, 1)
    lit = np.tile(texture, repeats)[:SIDE, :SIDE] * (np.array(glass) / GLASS)
    noise = np.random.default_rng(0).normal(0, 0.5, (SIDE, SIDE, 1))
    return np.clip(np.where(where[..., None], lit, glass) + noise, 0, 255).astype(np.uint8)


def written_on(pixels, where, colour):
    cover = np.asarray(Image.fromarray(where * np.uint8(255)).filter(ImageFilter.GaussianBlur(2)))[..., None] / 255
    return (pixels * (np.array(colour) / 255) ** cover).astype(np.uint8)


@pytest.fixture(scope="module")
def stroma():
    return np.asarray(Image.fromarray(paint_tissue(800, 800, mpp=2, seed=0)[250:550, 250:550]).reduce(4))


def real_texture(kind):
    """Real tissue at 8 µm/px."""
    if kind == "pale IHC":
        pixels = np.asarray(Image.fromarray(tifffile.imread(real("slides/OS-2-ndpi.ome.tif"))).reduce(35))
        return (243 * (pixels / 243) ** 0.4).astype(np.uint8)
    paths = sorted(real("tiles/crc").glob(f"{kind}_*"))
    return np.hstack([Image.open(path).convert("RGB").resize((14, 14), Image.Resampling.BOX) for path in paths])


SHAPES = {
    "a resection": shape("ellipse", (60, 100, 520, 480)),
    "a needle biopsy": shape("line", (40, 80, 560, 500), width=40),
    "microarray cores": shape("ellipse", *((x, y, x + 75, y + 75) for x in (40, 240, 440) for y in (40, 240, 440))),
    "a fragment of 0.02 mm²": shape("rectangle", (300, 300, 317, 317)),
    "nothing but tissue": np.ones((SIDE, SIDE), bool),
}


@pytest.mark.parametrize("glass", [GLASS, (225, 222, 215), (242, 232, 216), (182, 172, 178), (255, 255, 255)], ids=str)
@pytest.mark.parametrize("truth", SHAPES.values(), ids=SHAPES)
def test_tissue_of_any_shape_is_found_on_any_glass(stroma, truth, glass):
    found = find_tissue(thumbnail(on_glass(stroma, truth, glass)))
    assert (found.tissue & truth).sum() / (found.tissue | truth).sum() > 0.9
    assert not found.ink.any()


@pytest.mark.parametrize("kind", ["pale IHC", "ADI", "MUC", "LYM", "TUM"])
def test_pale_stain_fat_and_dense_blue_tissue_are_kept_beside_ordinary_tissue(kind):
    ordinary, special = shape("rectangle", (50, 100, 299, 500)), shape("rectangle", (300, 100, 550, 500))
    pixels = np.where(
        special[..., None], on_glass(real_texture(kind), special), on_glass(real_texture("STR"), ordinary)
    )
    found = find_tissue(thumbnail(pixels))
    assert found.tissue[special].mean() > 0.9
    assert found.tissue[~special & ~ordinary].mean() < 0.02


@pytest.mark.parametrize("colour", [(205, 75, 100), (74, 46, 42), (69, 56, 49)], ids=["blood", "DAB", "melanin"])
def test_blood_and_dark_brown_are_not_pen(stroma, colour):
    blood = np.clip(np.random.default_rng(0).normal(1, 0.15, (75, 75, 1)) * colour, 0, 255)
    clot = shape("ellipse", (200, 200, 400, 400))
    pixels = np.where(clot[..., None], on_glass(blood, clot), on_glass(stroma, SHAPES["a resection"]))
    assert find_tissue(thumbnail(pixels)).tissue[clot].all()


@pytest.mark.parametrize("colour", PENS.values(), ids=PENS)
def test_pen_is_left_out_on_glass_and_on_tissue(stroma, colour):
    truth, stroke = SHAPES["a resection"], shape("line", (10, 20, 400, 590), width=50)
    picture = thumbnail(written_on(on_glass(stroma, truth), stroke, colour))
    found = find_tissue(picture)
    assert found.tissue[stroke].mean() < 0.02
    assert found.tissue[truth & ~stroke].mean() > 0.93
    assert picture.area_mm2(found.ink) == pytest.approx(picture.area_mm2(stroke), rel=0.3)
    assert find_tissue(picture, keep_ink=True).tissue[stroke & truth].mean() > 0.9


@pytest.mark.parametrize("colour", [(0, 0, 0), (120, 120, 120), (255, 255, 255)], ids=["black", "shadow", "unscanned"])
def test_a_scanners_border_is_not_tissue(stroma, colour):
    truth = SHAPES["a resection"]
    pixels = on_glass(stroma, truth)
    pixels[:, :30] = pixels[-30:] = colour
    check_brightfield(thumbnail(pixels))
    found = find_tissue(thumbnail(pixels)).tissue
    assert (found & truth).sum() / (found | truth).sum() > 0.97


def test_bare_glass_has_no_tissue(stroma):
    assert not find_tissue(thumbnail(on_glass(stroma, np.zeros((SIDE, SIDE), bool)))).tissue.any()


def test_a_glow_on_black_is_not_brightfield(stroma):
    glow = (255 - on_glass(stroma, SHAPES["a resection"])) * np.uint8([0, 0, 1])
    with pytest.raises(SlideError, match="not brightfield"):
        check_brightfield(thumbnail(glow))


# Model-labelled places, as shares of the width and the height: first on pen, then on clean tissue.
@pytest.mark.parametrize(
    ("name", "mpp", "pen", "clean"),
    [
        ("diagnostic-slide-thumb-rgb.png", 40, [(0.6, 0.06), (0.98, 0.55), (0.245, 0.26)], [(0.8, 0.75), (0.33, 0.33)]),
        ("slide_with_ink.jpeg", 4, [(0.69, 0.9)], [(0.3, 0.45), (0.8, 0.65)]),
        ("tcga-green-pen.png", 4, [(0.5, 0.15), (0.35, 0.7)], [(0.8, 0.5), (0.15, 0.15)]),
        ("tcga-red-pen.png", 8, [(0.2, 0.5), (0.3, 0.85)], [(0.8, 0.45), (0.6, 0.3)]),
        ("wsi-blue-pen.png", 60, [(0.93, 0.5)], [(0.55, 0.55), (0.58, 0.12)]),
    ],
)
def test_real_pen_marks_are_left_out(name, mpp, pen, clean):
    image = Image.open(real(f"overviews/{name}")).convert("RGB")
    found = find_tissue(thumbnail(image, mpp))
    assert all(found.ink[int(y * image.height), int(x * image.width)] for x, y in pen)
    assert all(found.tissue[int(y * image.height), int(x * image.width)] for x, y in clean)
