import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision import transforms

from slidelake import storage
from slidelake.encoders.spec import Transform
from slidelake.errors import RefusedError, SlideError
from slidelake.slides.tile_images import find_images, read_image


def read(path, transform=None):
    return read_image(storage.find_file(str(path)), transform or Transform(8, 8))[0]


@given(
    st.integers(1, 150), st.integers(1, 150), st.sampled_from([32, 29, 28]), st.sampled_from(["bilinear", "bicubic"])
)
def test_any_size_is_resized_and_cropped_as_torchvision_does(tmp_path, width, height, crop, interpolation):
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8))
    image.save(tmp_path / "a.png")
    transform = Transform(32, crop, interpolation)
    resized = transforms.Resize(32, transforms.InterpolationMode(interpolation))(image)
    ours = read(tmp_path / "a.png", transform)[transform.window, transform.window]
    assert np.array_equal(ours, transforms.CenterCrop(crop)(resized))
    assert read(tmp_path / "a.png", transform).shape == (32, 32, 3)


@pytest.mark.parametrize(
    ("name", "mode", "colour", "expected"),
    [
        ("a.png", "RGBA", (0, 0, 0, 0), [255, 255, 255]),
        ("a.png", "L", 9, [9, 9, 9]),
        ("a.png", "P", (1, 2, 3), [1, 2, 3]),
        ("a.TIF", "RGB", (1, 2, 3), [1, 2, 3]),
        ("a.jpeg", "CMYK", (0, 255, 255, 0), [255, 0, 0]),
    ],
)
def test_every_kind_of_colour_becomes_rgb_on_white(tmp_path, name, mode, colour, expected):
    Image.new(mode, (20, 20), colour).save(tmp_path / name)
    assert read(tmp_path / name)[0, 0].tolist() == expected


def test_a_long_strip_is_cut_before_it_is_resized(tmp_path):
    Image.new("RGB", (1, 900_000), "red").save(tmp_path / "a.png")
    assert read(tmp_path / "a.png", Transform()).shape == (224, 224, 3)


def test_what_would_give_wrong_pixels_fails(tmp_path):
    Image.new("I;16", (20, 20), 4000).save(tmp_path / "deep.png")
    Image.new("1", (15_000, 15_000)).save(tmp_path / "giant.png")
    Image.effect_noise((200, 200), 50).save(cut := tmp_path / "cut.jpg")
    cut.write_bytes(cut.read_bytes()[:3000])
    (tmp_path / "link.png").symlink_to("nowhere")
    images, _ = find_images(str(tmp_path))
    for name, message in {"deep": "8 bits", "giant": "extract", "cut": "truncated", "link": "cannot be read"}.items():
        with pytest.raises(SlideError, match=message):
            read_image(images[name], Transform())


def test_an_id_is_the_path_and_two_files_may_not_share_one(tmp_path):
    for name in ("A/1.png", "B/1.png", "B/deep/v1.2.JPG", "B/.hidden.png", "notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    images, others = find_images(str(tmp_path))
    assert (list(images), others) == (["A/1", "B/1", "B/deep/v1.2"], {".txt": 1})
    (tmp_path / "A/1.tif").touch()
    with pytest.raises(RefusedError, match=r"1\.png and .*1\.tif"):
        find_images(str(tmp_path))
