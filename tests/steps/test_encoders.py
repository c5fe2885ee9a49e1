"""`encoders`, and choosing an encoder's weights in `extract`."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import torch

import slidelake
from slidelake import RefusedError
from slidelake.encoders.catalogue import CATALOGUE
from tests import plain
from tests.commands import run
from tests.encoders.published import PUBLISHED
from tests.encoders.synthetic import export_onnx, install_plug_in
from tests.files import small_slide


class Hub(BaseHTTPRequestHandler):
    """Hugging Face's answers: UNI is gated, and Virchow has only its second file name."""

    def do_HEAD(self):
        found = self.path.endswith("/Virchow/resolve/main/pytorch_model.bin")
        status, code = (200, "") if found else (401, "GatedRepo") if "/UNI/" in self.path else (404, "EntryNotFound")
        self.send_response(status)
        headers = {"X-Error-Code": code, "X-Repo-Commit": "a" * 40, "ETag": '"1"', "Content-Length": 7 * found}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        return found

    def do_GET(self):
        self.wfile.write(b"weights" * self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_CACHE": tmp_path / "hub"}
        server.shutdown()


@pytest.fixture
def slide(tmp_path):
    return small_slide(tmp_path / "slides" / "a.svs", tiles=(3, 2))


def test_the_list_has_every_record_with_its_licence(hub):
    listed = run("encoders", **hub).value["encoders"]
    assert [(e["name"], e["licence"], e["at_hand"]) for e in listed] == [
        (n, s.licence, False) for n, s in CATALOGUE.items()
    ]


def test_fetching_goes_on_past_a_gated_model_and_then_needs_no_hub(hub):
    uni, virchow = run("encoders", "uni", "virchow", "--fetch", code=1, **hub).value["encoders"]
    assert "gated. Request access at https://huggingface.co/MahmoodLab/UNI," in uni["error"]
    assert (uni["at_hand"], virchow["at_hand"], virchow["error"]) == (False, True, None)
    assert run("encoders", "virchow", "--fetch", HF_HUB_OFFLINE=1, **hub).value["encoders"][0]["at_hand"]


def test_a_gated_model_is_refused_before_any_work(hub, slide, lake):
    refusal = run("extract", slide, "--encoder", "uni", "--lake", lake, code=2, **hub).value["error"]
    assert "https://huggingface.co/MahmoodLab/UNI" in refusal
    assert not lake.exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoder": "hipt-256", "weights": "empty.pth"}, "does not hold the weights of hipt-256"),
        ({"encoder": "hipt-256", "weights": "nowhere.pth"}, "no weights at .*nowhere.pth"),
        ({"encoder": ["uni", "hipt-256"], "weights": "empty.pth"}, "Say which encoder"),
        ({"encoder": "uni", "weights": ["a.pth", "uni=b.pth"]}, "twice for uni"),
        ({"encoder": "resnet50", "mean": "0.5"}, "go together"),
        ({"encoder": "resnet50", "mean": "123,116,103", "std": 1}, "--mean cannot be"),
        ({"encoder": "resnet50", "mean": 0, "std": "0,nan"}, "--std cannot be"),
    ],
)
def test_a_wrong_choice_is_refused_and_makes_no_set(tmp_path, monkeypatch, slide, lake, options, message):
    monkeypatch.chdir(tmp_path)
    torch.save({}, "empty.pth")
    with pytest.raises(RefusedError, match=message):
        slidelake.extract(slide, lake=lake, **options)
    assert not lake.exists()


def test_a_checkpoint_and_a_plug_in_extract_at_their_own_scales(tmp_path, slide, lake):
    authors = PUBLISHED["lunit-s8"].write(tmp_path, None)
    file = tmp_path / "model.safetensors"
    choice = ("--encoder", "Lunit_S8", "--encoder", "colours", "--weights", f"Lunit_S8={file}")
    environment = {"PYTHONPATH": install_plug_in(tmp_path / "site", "colours = lab_encoders:COLOURS")}
    run("extract", slide, *choice, "--lake", lake, XDG_CACHE_HOME=tmp_path / "cache", **environment)

    recipe, bag = slidelake.status("lunit_s8", lake=lake).recipe, slidelake.read_bag("lunit_s8", "a", lake=lake)
    assert (recipe["tile"], recipe["weights_sha256"]) == (224, hashlib.sha256(file.read_bytes()).hexdigest())
    images = plain.read_tiles(slide, bag.coords[:3], bag.tile_px, 224)
    expected = authors(torch.stack([PUBLISHED["lunit-s8"].prepare(image) for image in images])).numpy()
    assert plain.cosines(bag.embeddings[:3], expected).min() > 0.997

    bag = slidelake.read_bag("colours", "a", lake=lake)
    assert slidelake.status("colours", lake=lake).recipe["mpp"] == 1
    expected = 2 * np.mean(plain.read_tiles(slide, bag.coords, bag.tile_px), (1, 2)) / 255
    np.testing.assert_allclose(bag.embeddings, expected, atol=0.03)


def test_an_onnx_file_extracts_with_the_normalisation_given(tmp_path, slide, lake):
    path = export_onnx(torch.nn.AdaptiveAvgPool2d(1), tmp_path / "My model.onnx", 32)
    with pytest.raises(RefusedError, match="run on the CPU"):
        slidelake.extract(slide, encoder=path, device="cuda", lake=lake)
    slidelake.extract(slide, encoder=path, mean=(0.1, 0.2, 0.3), std=0.5, lake=lake)
    bag = slidelake.read_bag("my_model", "a", lake=lake)
    colours = np.mean(plain.read_tiles(slide, bag.coords, bag.tile_px), (1, 2)) / 255
    np.testing.assert_allclose(bag.embeddings, (colours - (0.1, 0.2, 0.3)) / 0.5, atol=0.03)
    with pytest.raises(RefusedError, match="another recipe"):
        slidelake.extract(slide, encoder=path, lake=lake)
