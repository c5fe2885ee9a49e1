"""`embed`: one vector for each slide of a feature set, or for each image of a folder."""

import time
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from slidelake.errors import RefusedError
from slidelake.reports.pooling import Embedded
from slidelake.steps.encoder_choice import Channels, TrustRemoteCode, choose_encoders, encoder_recipe
from slidelake.steps.verb import Help, LakeOptions, verb

if TYPE_CHECKING:
    from slidelake.cluster.embedding import Changes
    from slidelake.lake.embedding_table import Origin
    from slidelake.lake.feature_set import FeatureSet
    from slidelake.lake.lake import Lake
    from slidelake.models.pooling.pooler import Pooler


@dataclass(frozen=True)
class EmbedOptions(LakeOptions):
    _: KW_ONLY
    name: Annotated[str, Help("the table to write, embeddings/EMB", "EMB")]
    features: Annotated[str | None, Help("the feature set whose slides are pooled", "SET")] = None
    pool: Annotated[str | None, Help("mean, or a registered model, such as `pretrain` makes", "mean|MODEL")] = None
    images: Annotated[
        str | Path | None, Help("in place of --features: a folder of PNG, JPEG or TIFF tiles to encode", "FOLDER")
    ] = None
    encoder: Annotated[str | None, Help("the encoder for --images, as in `extract`", "E")] = None
    weights: Annotated[str | Path | None, Help("a local checkpoint or folder for the encoder", "PATH")] = None
    mean: Annotated[Channels | None, Help("normalise images with this mean, on a scale of 0 to 1", "R,G,B")] = None
    std: Annotated[Channels | None, Help("and this standard deviation (default: the encoder's)", "R,G,B")] = None
    trust_remote_code: TrustRemoteCode = False
    exact: Annotated[bool, Help("encode images in float32, to match the plain pipeline at cosine 0.9999")] = False


@verb(EmbedOptions)
def embed(options: EmbedOptions) -> Embedded:
    """Pool each slide's tiles into one vector, or encode a folder of tile images.

    Rows are committed to embeddings/EMB as they finish. Running the same command again does only what
    is new or changed, and drops the rows whose slides or images are gone.
    """
    started = time.perf_counter()
    from slidelake.lake.lake import Lake

    lake = Lake(options.lake)
    lake.table("embeddings", options.name)  # a bad name is refused before any weights are fetched
    passed_over: dict[str, int] = {}
    if options.features and not options.images:
        _refuse_given(options, ("encoder", "weights", "mean", "std", "trust_remote_code", "exact"), "--images")
        origin, changes = _pool_set(lake, options.features, options)
    elif options.images and not options.features:
        _refuse_given(options, ("pool",), "--features")
        origin, changes, passed_over = _encode_folder(lake, options.images, options)
    else:
        raise RefusedError("Give either --features SET with --pool, or --images FOLDER with --encoder.")
    return Embedded(
        **vars(changes),
        name=options.name,
        lake=lake.location,
        table=f"embeddings.{options.name}",
        origin=str(origin),
        unit="image" if origin.images else "slide",
        pool=origin.pool,
        failed=len(changes.failures),
        passed_over=passed_over,
        seconds={"total": time.perf_counter() - started},
    )


def _refuse_given(options: EmbedOptions, names: Sequence[str], owner: str) -> None:
    for name in names:
        if getattr(options, name) is not getattr(EmbedOptions, name):
            raise RefusedError(f"--{name.replace('_', '-')} goes with {owner}. Leave it out.")


def _pool_set(lake: "Lake", name: str, options: EmbedOptions) -> tuple["Origin", "Changes"]:
    from slidelake.cluster.embedding import embed_set
    from slidelake.lake.embedding_table import EmbeddingTable, Origin
    from slidelake.lake.feature_set import FeatureSet

    features = FeatureSet.open(lake, name).require_tiles()
    pool, run, pooler = _pooler(lake, options.pool, features)
    origin = Origin(dict(features.recipe), features.name, pool, features.dimension(), pool_run=run)
    return origin, embed_set(EmbeddingTable.open_or_create(lake, options.name, origin), features, pooler)


def _pooler(lake: "Lake", pool: str | None, features: "FeatureSet") -> tuple[str, str | None, "Pooler"]:
    """With the name and the run that the table records. An alias can move, so a model's is its version's URI."""
    from slidelake.models.pooling.fitting import KINDS
    from slidelake.models.pooling.mean import Mean

    if not pool:
        raise RefusedError("Say how to pool: --pool mean, or --pool MODEL for one that `slidelake pretrain` made.")
    if (kind := pool.lower()) == "mean":
        return "mean", None, Mean()
    if kind in KINDS:
        raise RefusedError(
            f"--pool {kind} needs prototypes. Fit them first, with `slidelake pretrain {kind} --features "
            f"{features.name} --name MODEL`, and then give --pool MODEL."
        )
    from slidelake.registry.registry import Registry
    from slidelake.study.source import Tiles, check_fits

    found = Registry(lake.location).load(pool)
    check_fits(found.name, found.model, Tiles(features))
    if not found.model.pooler:
        raise RefusedError(f"{found.uri} does not pool tiles. Give mean, or a model from `slidelake pretrain`.")
    return found.uri, found.run_id, found.model.pooler


def _encode_folder(
    lake: "Lake", given: str | Path, options: EmbedOptions
) -> tuple["Origin", "Changes", dict[str, int]]:
    from slidelake import storage
    from slidelake.cluster.images import embed_images
    from slidelake.lake.embedding_table import EmbeddingTable, Origin
    from slidelake.lake.recipes import IMAGES
    from slidelake.slides.tile_images import find_images

    if not options.encoder:
        raise RefusedError("--images needs --encoder. `slidelake encoders` lists them.")
    images, passed_over = find_images(folder := storage.locate(given))
    [encoder] = choose_encoders(
        options.encoder, options.weights or (), options.mean, options.std, options.trust_remote_code
    ).values()
    origin = Origin({**encoder_recipe(encoder), **IMAGES, "exact": options.exact}, images=folder)
    if not (table := EmbeddingTable.check_name(lake, options.name, origin)):
        encoder.check_loads()
        table = EmbeddingTable.open_or_create(lake, options.name, origin)
    # The folder may have moved, but another one must not displace its rows.
    if table.origin.images != folder and (gone := table.fingerprints().keys() - images.keys()):
        raise RefusedError(
            f"embeddings.{options.name} holds {table.origin}, and {folder} has no {min(gone)!r}. A table follows "
            "one folder: change --name, or put both in one folder."
        )
    return origin, embed_images(table, images, encoder, options.exact), passed_over
