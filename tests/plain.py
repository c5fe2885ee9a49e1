"""The plain pipeline, written without slidelake: the reference for "fast is faithful"."""

from functools import cache

import numpy as np
import openslide
import torch
from PIL import Image
from torchvision import transforms

IMAGENET = transforms.Compose(
    [transforms.Resize(224), transforms.ToTensor(), transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
)


def read_tiles(path, coords, tile_px, tile=256):
    with openslide.OpenSlide(path) as slide:
        regions = [slide.read_region((int(x), int(y)), 0, (tile_px, tile_px)) for x, y in coords]
    white = Image.new("RGBA", (tile_px, tile_px), "white")
    flat = (Image.alpha_composite(white, region).convert("RGB") for region in regions)
    return [image.resize((tile, tile), Image.Resampling.BICUBIC) for image in flat]


def encode(name, images):
    model, transform = _encoder(name)
    with torch.inference_mode():
        return torch.cat([model(batch) for batch in torch.stack([transform(i) for i in images]).split(8)]).numpy()


def cosines(first, second):
    return (first * second).sum(1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)


def compare(name, path, bag, most=48):
    """Cosines between some of a bag's rows, evenly spread, and the plain pipeline's."""
    rows = np.unique(np.linspace(0, len(bag.coords) - 1, most).astype(int))
    return cosines(bag.embeddings[rows], encode(name, read_tiles(path, bag.coords[rows], bag.tile_px)))


@cache
def _encoder(name):
    if name == "dinov2-small":
        from transformers import AutoModel

        dinov2 = AutoModel.from_pretrained("facebook/dinov2-small").eval()
        return lambda batch: dinov2(batch).last_hidden_state[:, 0], IMAGENET
    if name == "resnet50":
        import torchvision
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        resnet = torchvision.models.resnet50()
        resnet.load_state_dict(load_file(hf_hub_download("timm/resnet50.tv_in1k", "model.safetensors")))
        to_layer3 = torch.nn.Sequential(*list(resnet.children())[:7]).eval()
        return lambda batch: to_layer3(batch).mean((2, 3)), IMAGENET
    import timm

    model = timm.create_model(name.removeprefix("timm:"), pretrained=True, num_classes=0).eval()
    return model, timm.data.create_transform(**timm.data.resolve_model_data_config(model))
