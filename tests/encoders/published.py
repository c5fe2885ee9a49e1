"""Each catalogue encoder as its authors build it, with random weights, saved in the layout that they publish.

Nothing here comes from slidelake: the networks are timm's, transformers', open_clip's and torchvision's own, and
the preprocessing is torchvision's.
"""

import json
import re
from argparse import Namespace
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec

import numpy as np
import timm
import torch
import torchvision
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional
from torchvision import transforms

from tests.data import need

IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
CLIP = ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711))
HALF = (0.5, 0.5)
BIOPTIMUS = ((0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517))
LUNIT = ((0.70322989, 0.53606487, 0.66096631), (0.21716536, 0.26081574, 0.20723464))
SCALED = {"init_values": 1e-5}
SWIGLU = {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": nn.SiLU, **SCALED}


@dataclass
class Published:
    """`write(folder, depth)` saves the files, and returns the authors' function. A depth of None is their own."""

    write: object
    statistics: tuple = IMAGENET
    size: int = 224
    bicubic: bool = False
    crop: int | None = None

    def prepare(self, image):
        mode = transforms.InterpolationMode.BICUBIC if self.bicubic else transforms.InterpolationMode.BILINEAR
        steps = [transforms.Resize(self.size, mode), transforms.CenterCrop(self.crop or self.size)]
        return transforms.Compose([*steps, transforms.ToTensor(), transforms.Normalize(*self.statistics)])(image)


def randomised(model):
    """Every tensor matters, unlike after initialisation, which leaves zeros, ones and tiny layer scales."""
    torch.manual_seed(0)
    for name, tensor in model.state_dict().items():
        if tensor.is_meta or not tensor.is_floating_point() or not tensor.ndim:
            continue
        if re.search("gamma|lambda|running_var", name) or (tensor.ndim == 1 and name.endswith("weight")):
            tensor.uniform_(0.3, 1)
        elif name.endswith("weight") and "position" not in name:
            tensor.normal_(0, tensor[0].numel() ** -0.5)
        else:
            tensor.normal_(0, 0.1 if "bias" in name else 0.4)
    return model.eval().requires_grad_(False)


def vit(architecture, depth, **arguments):
    arguments |= {"depth": depth} if depth else {}
    return randomised(timm.create_model(architecture, num_classes=0, dynamic_img_size=True, **arguments))


def save(state, path):
    state = dict(state)
    if path.suffix == ".safetensors" and not any(tensor.is_meta for tensor in state.values()):
        return save_file({name: tensor.contiguous() for name, tensor in state.items()}, path)
    return torch.save(state, path.with_name("pytorch_model.bin") if path.suffix == ".safetensors" else path)


def prefixed(prefix, module):
    return {prefix + name: tensor for name, tensor in module.state_dict().items()}


def timm_file(architecture, file="model.safetensors", first_patch=None, **arguments):
    def write(folder, depth):
        model = vit(architecture, depth, **arguments, **({"global_pool": ""} if first_patch else {}))
        save(model.state_dict(), folder / file)
        if first_patch:
            return lambda images: torch.cat([(out := model(images))[:, 0], out[:, first_patch:].mean(1)], 1)
        return model

    return write


def dino_tokens(model, images):
    """DINO's own transformer stretches its 14 x 14 positions by a scale factor."""
    factor = (images.shape[2] // 16 + 0.1) / 14
    grid = model.pos_embed[:, 1:].reshape(1, 14, 14, -1).permute(0, 3, 1, 2)
    grid = functional.interpolate(grid, scale_factor=(factor, factor), mode="bicubic").permute(0, 2, 3, 1)
    first = (model.cls_token + model.pos_embed[:, :1]).expand(len(images), -1, -1)
    return model.norm(model.blocks(torch.cat([first, (model.patch_embed(images) + grid).flatten(1, 2)], 1)))


def hipt(folder, depth):
    teacher = vit("vit_small_patch16_224", depth)
    head = {"head.mlp.0.weight": torch.ones(8, 384)}
    student = {name: torch.zeros_like(tensor) for name, tensor in prefixed("module.backbone.", teacher).items()}
    trainer = {"student": student, "teacher": prefixed("backbone.", teacher) | head, "epoch": 100}
    save(trainer | {"args": Namespace(lr=0.1), "optimizer": {"lr": np.float64(0.1)}}, folder / "vit256_small_dino.pth")
    return lambda images: dino_tokens(teacher, images)[:, 0]


def pooler(context, width, **layers):
    pool = nn.ModuleDict({"ln_q": nn.LayerNorm(width), "ln_k": nn.LayerNorm(context), **layers})
    pool.query = nn.Parameter(torch.empty(1, width))
    return randomised(pool), randomised(nn.LayerNorm(width))


def conch(folder, depth):
    trunk = vit("vit_base_patch16_224", depth, img_size=448)
    pool, norm = pooler(768, 512, attn=nn.MultiheadAttention(512, 8, kdim=768, vdim=768, batch_first=True))
    state = prefixed("visual.trunk.", trunk) | prefixed("visual.attn_pool_contrast.", pool)
    state |= prefixed("visual.ln_contrast.", norm) | prefixed("visual.ln_caption.", nn.LayerNorm(768))
    save(
        state | {"visual.proj_contrast": torch.eye(512), "text.cls_emb": torch.ones(768)}, folder / "pytorch_model.bin"
    )

    def encode(images):
        tokens = pool.ln_k(trunk.forward_features(images))
        return norm(pool.attn(pool.ln_q(pool.query).expand(len(images), 1, -1), tokens, tokens)[0][:, 0])

    return encode


def conch_v1_5(folder, depth):
    trunk, linear = vit("vit_large_patch16_224", depth, **SCALED), partial(nn.Linear, bias=False)
    pool, norm = pooler(1024, 768, to_q=linear(768, 768), to_kv=linear(1024, 1536), to_out=linear(768, 768))
    state = prefixed("trunk.", trunk) | prefixed("attn_pool_contrast.", pool) | prefixed("ln_contrast.", norm)
    save(state, folder / "pytorch_model_vision.bin")

    def encode(images):
        keys, values = pool.to_kv(pool.ln_k(dino_tokens(trunk, images))).unflatten(2, (2, 8, 96)).unbind(2)
        scores = torch.einsum("hd,bnhd->bhn", pool.to_q(pool.ln_q(pool.query)).view(8, 96), keys) / 96**0.5
        return norm(pool.to_out(torch.einsum("bhn,bnhd->bhd", scores.softmax(2), values).flatten(1)))

    return encode


def ctranspath(folder, _):
    swin = torchvision.models.swin_t()
    stem = [nn.Conv2d(3, 12, 3, 2, 1, bias=False), nn.BatchNorm2d(12), nn.ReLU()]
    stem += [nn.Conv2d(12, 24, 3, 2, 1, bias=False), nn.BatchNorm2d(24), nn.ReLU(), nn.Conv2d(24, 96, 1)]
    swin.features[0][0], swin.head = nn.Sequential(*stem), nn.Identity()
    state = {"layers.0.blocks.1.attn_mask": torch.zeros(64, 49, 49)}
    for name, tensor in randomised(swin).state_dict().items():
        name = name.replace("features.0.0", "patch_embed.proj").replace("features.0.2", "patch_embed.norm")
        name = re.sub(r"features\.([1357])", lambda stage: f"layers.{int(stage[1]) // 2}.blocks", name)
        name = re.sub(r"features\.([246])", lambda stage: f"layers.{int(stage[1]) // 2 - 1}.downsample", name)
        state[name.replace("mlp.0", "mlp.fc1").replace("mlp.3", "mlp.fc2")] = tensor
    save({"model": state}, folder / "ctranspath.pth")
    return swin


def resnet50(folder, _):
    resnet = randomised(torchvision.models.resnet50())
    save(resnet.state_dict(), folder / "model.safetensors")
    return lambda images: nn.Sequential(*list(resnet.children())[:7])(images).mean((2, 3))


def transformers_model(kind, width, layers, **settings):
    def write(folder, depth):
        import transformers

        sizes = {"hidden_size": width, "num_attention_heads": width // 64, "num_hidden_layers": depth or layers}
        model_class = getattr(transformers, f"{kind}Model")
        model = randomised(model_class(model_class.config_class(**sizes, **settings)))
        model.save_pretrained(folder)
        return lambda images: model(images).last_hidden_state[:, 0]

    return write


def plip(folder, depth):
    from transformers import CLIPConfig, CLIPModel

    text = {"num_hidden_layers": 1, "vocab_size": 64, "bos_token_id": 0, "eos_token_id": 2}
    model = randomised(CLIPModel(CLIPConfig(vision_config={"num_hidden_layers": depth or 12}, text_config=text)))
    model.config.save_pretrained(folder)
    places = {"vision_model.embeddings.position_ids": torch.arange(50)[None]}  # older versions saved them
    save(model.state_dict() | places, folder / "pytorch_model.bin")
    return lambda images: model.visual_projection(model.vision_model(images).pooler_output)


def quiltnet(patch, quick_gelu):
    def write(folder, depth):
        need(find_spec("open_clip"), "open_clip")
        import open_clip

        config = open_clip.get_model_config(f"ViT-B-{patch}") | {"quick_gelu": quick_gelu}
        config["vision_cfg"]["layers"] = depth or 12
        config["text_cfg"] |= {"layers": 1, "vocab_size": 64}
        model = randomised(open_clip.CLIP(**config))
        (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
        save(model.state_dict(), folder / "open_clip_pytorch_model.bin")
        return model.encode_image

    return write


def uni2(folder, depth):
    sizes = {"embed_dim": 1536, "num_heads": 24, "mlp_ratio": 2.66667 * 2, "reg_tokens": 8, "no_embed_class": True}
    return timm_file("vit_giant_patch14_224", "pytorch_model.bin", **sizes, **SWIGLU)(folder, depth or 24)


virchow = partial(timm_file, "vit_huge_patch14_224", mlp_ratio=5.3375, **SWIGLU)
optimus = partial(timm_file, "vit_giant_patch14_reg4_dinov2", img_size=224, **SCALED)
gigapath = timm_file("vit_giant_patch14_dinov2", "pytorch_model.bin", img_size=224, patch_size=16, mlp_ratio=5.33334)
h0_mini = timm_file("vit_base_patch14_reg4_dinov2", img_size=224, mlp_ratio=5.33334, **SWIGLU)

PUBLISHED = {
    "uni": Published(timm_file("vit_large_patch16_224", "pytorch_model.bin", **SCALED)),
    "uni2-h": Published(uni2),
    "conch": Published(conch, CLIP, 448, bicubic=True),
    "conch-v1.5": Published(conch_v1_5, size=448),
    "ctranspath": Published(ctranspath),
    "plip": Published(plip, CLIP, bicubic=True),
    # One of each activation: which is theirs is read from the repository.
    "quiltnet-b-32": Published(quiltnet(32, True), CLIP, bicubic=True),
    "quiltnet-b-16": Published(quiltnet(16, False), CLIP, bicubic=True),
    "hipt-256": Published(hipt, HALF, 256),
    "resnet50": Published(resnet50),
    "virchow": Published(virchow(first_patch=1), bicubic=True),
    "virchow2": Published(virchow(first_patch=5, reg_tokens=4), bicubic=True),
    "prov-gigapath": Published(gigapath, size=256, bicubic=True, crop=224),
    "h-optimus-0": Published(optimus("pytorch_model.bin"), BIOPTIMUS),
    "h-optimus-1": Published(optimus(), BIOPTIMUS),
    "h0-mini": Published(h0_mini, BIOPTIMUS, bicubic=True),
    "phikon": Published(transformers_model("ViT", 768, 12)),
    "phikon-v2": Published(transformers_model("Dinov2", 1024, 24, patch_size=16)),
    "kaiko-s8": Published(timm_file("vit_small_patch8_224"), HALF),
    "kaiko-s16": Published(timm_file("vit_small_patch16_224"), HALF),
    "kaiko-b8": Published(timm_file("vit_base_patch8_224"), HALF),
    "kaiko-b16": Published(timm_file("vit_base_patch16_224"), HALF),
    "kaiko-l14": Published(timm_file("vit_large_patch14_reg4_dinov2", img_size=518), HALF),
    "lunit-s8": Published(timm_file("vit_small_patch8_224"), LUNIT, bicubic=True),
    "midnight": Published(transformers_model("Dinov2", 1536, 40, use_swiglu_ffn=True, image_size=518), HALF),
    "gpfm": Published(timm_file("vit_large_patch14_dinov2", "GPFM.pth", img_size=224, **SCALED), bicubic=True),
    "dinov2-small": Published(transformers_model("Dinov2", 384, 12, image_size=518)),
}
