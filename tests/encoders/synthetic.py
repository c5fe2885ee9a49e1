"""Catalogue encoders with random weights, and synthetic tiles to give them."""

import warnings
from dataclasses import replace
from functools import cache

import numpy as np
import torch
from PIL import Image

from slidelake.encoders.lookup import find_encoder
from slidelake.encoders.weights import Encoder
from slidelake.slides.synthetic import paint_tissue
from tests.encoders.published import PUBLISHED


@cache
def tiles(side=256, count=3):
    """Far enough apart in colour that their embeddings are too."""
    section = paint_tissue(2 * side, 2 * side, mpp=0.5, seed=0)
    starts = np.linspace(0, side, count).astype(int)
    return np.stack([np.roll(section[side // 2 :, x:][:side, :side], n, axis=2) for n, x in enumerate(starts)])


def random_encoder(name, folder, depth=2):
    """The encoder, loaded from `folder` as --weights would, and its authors' function from tiles to embeddings."""
    published = PUBLISHED[name]
    model = published.write(folder, depth)
    spec = find_encoder(name, folder)
    if depth and spec.architecture.startswith("vit_"):  # the others read their depth from the folder
        spec = replace(spec, arguments={**spec.arguments, "depth": depth})

    def authors(pixels):
        with torch.no_grad():
            return model(torch.stack([published.prepare(Image.fromarray(tile)) for tile in pixels])).numpy()

    return Encoder.resolve(spec), authors


def export_onnx(model, path, side):
    with warnings.catch_warnings(action="ignore"):
        example = (torch.zeros(1, 3, side, side),)
        torch.onnx.export(model, example, path, input_names=["x"], dynamic_axes={"x": {0: "batch"}}, dynamo=False)
    return path


PLUG_IN = """
from pathlib import Path
from slidelake.encoders.spec import EncoderSpec, Transform

def build(spec, weights):
    import torch

    model = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(3, 3, bias=False))
    model.load_state_dict(torch.load(weights))
    return model

COLOURS = EncoderSpec(
    "colours", licence="MIT", dimension=3, path=str(Path(__file__).with_name("colours.pt")),
    builder="lab_encoders:build", transform=Transform(32, 32, mean=(0, 0, 0), std=(1, 1, 1)), tile=128, mpp=1.0,
)
"""


def install_plug_in(folder, entry_points):
    """A package, as pip leaves it, whose encoder gives twice a tile's mean colour."""
    information = folder / "lab_encoders-1.dist-info"
    information.mkdir(parents=True)
    (information / "METADATA").write_text("Metadata-Version: 2.1\nName: lab-encoders\nVersion: 1\n")
    (information / "entry_points.txt").write_text(f"[slidelake.encoders]\n{entry_points}\n")
    (folder / "lab_encoders.py").write_text(PLUG_IN)
    torch.save({"2.weight": 2 * torch.eye(3)}, folder / "colours.pt")
    return folder
