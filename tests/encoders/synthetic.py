"""Catalogue encoders with random weights, and synthetic tiles to give them."""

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
