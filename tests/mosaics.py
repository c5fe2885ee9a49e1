"""Slides assembled from real tiles of lung, with tumour in known places.

Each source image is in the training slides or in the tested ones, never both. LC25000's images are themselves turned
copies of fewer photographs, and do not say of which, so two sides can still share a field of view.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from slidelake.slides.synthetic import write_svs
from tests.data import real

TILE = 256
_TESTED_SHARE = 0.3


@dataclass(frozen=True)
class Mosaic:
    path: Path
    tumour: np.ndarray
    """[down, across]: which tiles are."""

    @property
    def label(self):
        return "tumour" if self.tumour.any() else "normal"


def assemble(folder, count, *, tested, across=10, down=5, share=0.02, seed=0):
    """Slides at 0.5 µm/px, of which every second has adenocarcinoma in `share` of its tiles."""
    folder.mkdir(parents=True)
    random = np.random.default_rng([seed, tested])
    images = {False: _images("lung_n", tested), True: _images("lung_aca", tested)}
    mosaics, used = [], {False: 0, True: 0}
    for number in range(count):
        tumour = random.permutation(across * down).reshape(down, across) < number % 2 * round(share * across * down)
        pixels = np.empty((down * TILE, across * TILE, 3), np.uint8)
        for (row, column), kind in np.ndenumerate(tumour):
            # Tumour's images take turns, so that all of the few are used.
            image = images[kind][used[kind] % len(images[kind]) if kind else random.integers(len(images[kind]))]
            used[kind] += 1
            pixels[row * TILE :, column * TILE :][:TILE, :TILE] = _cut(image, random)
        mosaics.append(Mosaic(write_svs(folder / f"{folder.name}-{number}.svs", pixels, mpp=0.5), tumour))
    return mosaics


def write_cohort(path, mosaics):
    """Each slide is a patient."""
    path.write_text("slide_id,case_id,label\n" + "".join(f"{m.path.stem},{m.path.stem},{m.label}\n" for m in mosaics))
    return path


@cache
def _images(kind, tested):
    paths = sorted(real("tiles/lc25000").glob(f"{kind}_*"))
    kept = round(_TESTED_SHARE * len(paths))
    return [np.asarray(Image.open(path).convert("RGB")) for path in (paths[:kept] if tested else paths[kept:])]


def _cut(image, random):
    """At any place, turned and mirrored, so that no two tiles are the same."""
    top, left = random.integers(0, np.array(image.shape[:2]) - TILE + 1)
    return np.rot90(image[top : top + TILE, left : left + TILE], random.integers(4))[:: random.choice([1, -1])]
