"""The encoders that slidelake knows, one record of data each."""

import re
from dataclasses import replace

from slidelake.encoders.spec import EncoderSpec, Transform, built_by

_BICUBIC = Transform(interpolation="bicubic")
_HALF = Transform(mean=(0.5, 0.5, 0.5), std=(0.5, 0.5, 0.5))
_CLIP = replace(_BICUBIC, mean=(0.48145466, 0.4578275, 0.40821073), std=(0.26862954, 0.26130258, 0.27577711))
_BIOPTIMUS = Transform(mean=(0.707223, 0.578729, 0.703617), std=(0.211883, 0.230117, 0.177517))
_LUNIT = replace(_BICUBIC, mean=(0.70322989, 0.53606487, 0.66096631), std=(0.21716536, 0.26081574, 0.20723464))

_LAYER_SCALE = {"init_values": 1e-5}
_SWIGLU = {**_LAYER_SCALE, "swiglu": True}
_NO_DERIVATIVES = "CC-BY-NC-ND-4.0"

# What a family of records shares.
_VIT = EncoderSpec("", licence="", builder=built_by("vit"), pooling="class-token")
_GATED = replace(_VIT, licence=_NO_DERIVATIVES, gated=True, precision="float16")
_TRANSFORMERS = replace(_VIT, builder=built_by("transformers_vit"), config="config.json", tile=224)
_CONCH = replace(_GATED, builder=built_by("conch"), pooling="attention", tile=512)
_VIRCHOW = replace(
    _GATED,
    architecture="vit_huge_patch14_224",
    pooling="class-token-and-mean",
    dimension=2560,
    transform=_BICUBIC,
    tile=224,
)
_H_OPTIMUS = replace(
    _GATED, architecture="vit_giant_patch14_reg4_dinov2", dimension=1536, transform=_BIOPTIMUS, tile=224
)
_OWKIN = replace(_TRANSFORMERS, licence="Owkin non-commercial")

_RECORDS = (
    replace(
        _GATED,
        name="uni",
        repository="MahmoodLab/UNI",
        files=("pytorch_model.bin",),
        architecture="vit_large_patch16_224",
        arguments=_LAYER_SCALE,
        dimension=1024,
    ),
    replace(
        _GATED,
        name="uni2-h",
        repository="MahmoodLab/UNI2-h",
        files=("pytorch_model.bin",),
        architecture="vit_giant_patch14_224",
        arguments={
            **_SWIGLU,
            "embed_dim": 1536,
            "depth": 24,
            "num_heads": 24,
            "mlp_ratio": 5.33334,
            "reg_tokens": 8,
            "no_embed_class": True,
        },
        dimension=1536,
        precision="bfloat16",
    ),
    replace(
        _CONCH,
        name="conch",
        repository="MahmoodLab/CONCH",
        files=("pytorch_model.bin",),
        architecture="vit_base_patch16_224",
        dimension=512,
        transform=replace(_CLIP, resize=448, crop=448),
        precision="float32",
    ),
    replace(
        _CONCH,
        name="conch-v1.5",
        repository="MahmoodLab/conchv1_5",
        files=("pytorch_model_vision.bin",),
        builder=f"{built_by('conch')}_v1_5",
        architecture="vit_large_patch16_224",
        arguments=_LAYER_SCALE,
        dimension=768,
        transform=Transform(resize=448, crop=448),
    ),
    EncoderSpec(
        "ctranspath",
        licence="GPL-3.0",
        page="https://github.com/Xiyue-Wang/TransPath",
        files=("ctranspath.pth", "CHIEF_CTransPath.pth"),
        builder=built_by("ctranspath"),
        architecture="swin_tiny_patch4_window7_224",
        pooling="mean",
        dimension=768,
        mpp=1.0,
    ),
    replace(
        _TRANSFORMERS,
        name="plip",
        licence="non-commercial",
        repository="vinid/plip",
        architecture="clip",
        pooling="projection",
        dimension=512,
        transform=_CLIP,
    ),
    *(
        EncoderSpec(
            f"quiltnet-b-{patch}",
            licence="MIT",
            repository=f"wisdomik/QuiltNet-B-{patch}",
            files=("open_clip_model.safetensors", "open_clip_pytorch_model.bin"),
            config="open_clip_config.json",
            builder=built_by("open_clip"),
            architecture="clip",
            pooling="projection",
            dimension=512,
            transform=_CLIP,
            tile=224,
        )
        for patch in (32, 16)
    ),
    replace(
        _VIT,
        name="hipt-256",
        licence="non-commercial",
        page="https://github.com/mahmoodlab/HIPT/tree/master/HIPT_4K/Checkpoints",
        files=("vit256_small_dino.pth",),
        architecture="vit_small_patch16_224",
        arguments={"positions": "dino"},
        dimension=384,
        transform=replace(_HALF, resize=256, crop=256),
    ),
    EncoderSpec(
        "remedis",
        licence="PhysioNet usage agreement",
        page="https://physionet.org/content/medical-ai-research-foundation/",
        gated=True,
        files=("saved_model.pb",),
        pooling="mean",
        transform=Transform(mean=(0, 0, 0), std=(1, 1, 1)),
        tile=224,
    ),
    EncoderSpec(
        "resnet50",
        licence="BSD-3-Clause",
        repository="timm/resnet50.tv_in1k",
        architecture="resnet50.tv_in1k",
        pooling="layer3-mean",
        dimension=1024,
    ),
    replace(
        _VIRCHOW,
        name="virchow",
        licence="Apache-2.0",
        repository="paige-ai/Virchow",
        arguments={**_SWIGLU, "mlp_ratio": 5.3375},
    ),
    replace(
        _VIRCHOW,
        name="virchow2",
        repository="paige-ai/Virchow2",
        arguments={**_SWIGLU, "mlp_ratio": 5.3375, "reg_tokens": 4},
    ),
    replace(
        _GATED,
        name="prov-gigapath",
        licence="Apache-2.0, with conditions",
        repository="prov-gigapath/prov-gigapath",
        architecture="vit_giant_patch14_dinov2",
        arguments={"patch_size": 16},
        dimension=1536,
        transform=replace(_BICUBIC, resize=256),
    ),
    replace(_H_OPTIMUS, name="h-optimus-0", licence="Apache-2.0", repository="bioptimus/H-optimus-0"),
    replace(_H_OPTIMUS, name="h-optimus-1", repository="bioptimus/H-optimus-1"),
    replace(
        _H_OPTIMUS,
        name="h0-mini",
        repository="bioptimus/H0-mini",
        architecture="vit_base_patch14_reg4_dinov2",
        arguments={**_SWIGLU, "mlp_ratio": 5.33334},
        dimension=768,
        transform=replace(_BIOPTIMUS, interpolation="bicubic"),
    ),
    replace(_OWKIN, name="phikon", repository="owkin/phikon", architecture="vit", dimension=768),
    replace(_OWKIN, name="phikon-v2", repository="owkin/phikon-v2", architecture="dinov2", dimension=1024),
    *(
        replace(
            _VIT,
            name=f"kaiko-{size}",
            licence="Kaiko non-commercial",
            repository=f"1aurent/{architecture}.kaiko_ai_towards_large_pathology_fms",
            architecture=architecture,
            dimension=dimension,
            transform=_HALF,
        )
        for size, architecture, dimension in (
            ("s8", "vit_small_patch8_224", 384),
            ("s16", "vit_small_patch16_224", 384),
            ("b8", "vit_base_patch8_224", 768),
            ("b16", "vit_base_patch16_224", 768),
            ("l14", "vit_large_patch14_reg4_dinov2", 1024),
        )
    ),
    replace(
        _VIT,
        name="lunit-s8",
        licence="Lunit non-commercial",
        repository="1aurent/vit_small_patch8_224.lunit_dino",
        architecture="vit_small_patch8_224",
        dimension=384,
        transform=_LUNIT,
        tile=224,
    ),
    replace(
        _TRANSFORMERS,
        name="midnight",
        licence="MIT",
        repository="kaiko-ai/midnight",
        gated=True,
        architecture="dinov2",
        dimension=1536,
        transform=_HALF,
        precision="float16",
    ),
    replace(
        _GATED,
        name="gpfm",
        repository="majiabo/GPFM",
        gated=False,
        files=("GPFM.pth",),
        architecture="vit_large_patch14_dinov2",
        dimension=1024,
        transform=_BICUBIC,
        tile=224,
    ),
    replace(
        _TRANSFORMERS,
        name="dinov2-small",
        licence="Apache-2.0",
        repository="facebook/dinov2-small",
        architecture="dinov2",
        dimension=384,
        tile=256,
    ),
)

CATALOGUE = {spec.name: spec for spec in _RECORDS}


def letters(name: str) -> str:
    """What tells encoders' names apart: UNI2-h, uni2_h and uni2h are one."""
    return re.sub(r"[-_. ]", "", name.lower())
