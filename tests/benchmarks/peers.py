"""The peers, as a script that LazySlide's own environment can run. It prints one line of JSON.

Both use DINOv2-small from transformers, on tiles of 256 px at 0.5 µm/px.
"""

import argparse
import json
import tempfile
import time

import numpy as np
import torch
from PIL import Image
from torchvision.transforms import v2

TRANSFORM = v2.Compose(
    [
        v2.ToImage(),
        v2.Resize(224, antialias=True),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
)


class TimedModel:
    """Notes when each batch ends, so that the steady rate leaves out all start-up."""

    def __init__(self):
        from transformers import AutoModel

        self.model = AutoModel.from_pretrained("facebook/dinov2-small").eval()
        self.batches = []

    def __call__(self, images):
        embeddings = self.model(images).pooler_output.float()
        self.batches.append((time.perf_counter(), len(images)))
        return embeddings

    def result(self):
        ends, sizes = zip(*self.batches, strict=True)
        return {"tiles": sum(sizes), "tiles_per_second": sum(sizes[1:]) / (ends[-1] - ends[0])}


def lazyslide(options, model):
    import lazyslide as zs

    tuned = {"amp": True, "autocast_dtype": torch.bfloat16} if options.bfloat16 else {}
    if options.batch:
        tuned |= {"batch_size": options.batch, "num_workers": options.workers}
    with tempfile.TemporaryDirectory() as store:
        wsi = zs.open_wsi(options.slide, store=store)
        zs.pp.find_tissues(wsi)
        zs.pp.tile_tissues(wsi, 256, mpp=0.5)
        if options.limit:
            wsi.shapes["tiles"] = wsi.shapes["tiles"].iloc[: options.limit]
        zs.tl.feature_extraction(wsi, model, model_name="dinov2", transform=TRANSFORM, pbar=False, **tuned)
        wsi.write()


class Tiles(torch.utils.data.Dataset):
    def __init__(self, path, boxes, tile=256, transform=TRANSFORM):
        self.path, self.boxes, self.tile, self.transform, self.slide = path, boxes, tile, transform, None

    def __len__(self):
        return len(self.boxes)

    def __getitem__(self, index):
        import openslide

        self.slide = self.slide or openslide.OpenSlide(self.path)
        x, y, side = self.boxes[index]
        tile = self.slide.read_region((x, y), 0, (side, side)).convert("RGB")
        return self.transform(tile.resize((self.tile, self.tile), Image.Resampling.BICUBIC))


def plain_loop(options, model):
    """OpenSlide and a DataLoader, given the tiles' places for free."""
    tiles = Tiles(options.slide, np.load(options.boxes)[: options.limit].tolist())
    loader = torch.utils.data.DataLoader(tiles, batch_size=options.batch, num_workers=options.workers)
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, enabled=options.bfloat16):
        torch.cat([model(images) for images in loader])


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("peer", choices=["lazyslide", "plain_loop"])
    parser.add_argument("slide")
    parser.add_argument("--boxes")
    parser.add_argument("--bfloat16", action="store_true")
    parser.add_argument("--batch", type=int)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--limit", type=int)
    arguments = parser.parse_args()
    timed = TimedModel()
    globals()[arguments.peer](arguments, timed)
    print(json.dumps(timed.result()))
