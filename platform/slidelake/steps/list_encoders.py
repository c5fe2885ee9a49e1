"""`encoders`: what can encode tiles, and fetching its weights ahead of time."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Annotated

from slidelake.errors import RefusedError
from slidelake.reports.terminal import printable, table
from slidelake.steps.encoder_choice import TrustRemoteCode
from slidelake.steps.verb import Help, LakeOptions, as_list, verb

if TYPE_CHECKING:
    from slidelake.encoders.spec import EncoderSpec


@dataclass(frozen=True)
class EncodersOptions(LakeOptions):
    names: Annotated[Sequence[str] | str, Help("the encoders to show (default: all)", "E")] = ()
    _: KW_ONLY
    fetch: Annotated[bool, Help("download their weights into the Hugging Face cache, for use with no internet")] = False
    trust_remote_code: TrustRemoteCode = False


@dataclass(frozen=True)
class Listed:
    name: str
    dimension: int | None
    tile: int
    mpp: float
    pooling: str
    precision: str
    licence: str
    gated: bool
    source: str | None
    downloadable: bool
    at_hand: bool
    error: str | None = None

    @property
    def weights(self) -> str:
        way = "download" if self.downloadable else "--weights"
        return "at hand" if self.at_hand else f"{way}, gated" if self.gated else way


@dataclass(frozen=True)
class EncoderList:
    encoders: list[Listed]
    cache: str

    @property
    def exit_code(self) -> int:
        return int(any(encoder.error for encoder in self.encoders))

    def __str__(self) -> str:
        rows = [(e.name, e.dimension, e.tile, e.mpp, e.weights, e.licence, e.source) for e in self.encoders]
        lines = [table(("encoder", "values", "tile", "mpp", "weights", "licence", "source"), rows)]
        lines += [printable(encoder.error) for encoder in self.encoders if encoder.error]
        return "\n".join([*lines, f"Downloads are kept in {printable(self.cache)}. Confirm a licence at its source."])


@verb(EncodersOptions)
def list_encoders(options: EncodersOptions) -> EncoderList:
    """List the tile encoders, or fetch their weights.

    timm:NAME, hf:REPOSITORY and FILE.onnx are encoders too. For a cluster with no internet, fetch
    elsewhere and point HF_HOME at a copy of the cache.
    """
    from huggingface_hub import constants

    from slidelake.encoders.lookup import find_encoder, known_encoders

    names = as_list(options.names)
    if options.fetch and not names:
        raise RefusedError("Name the encoders to fetch, as in `slidelake encoders uni conch --fetch`.")
    specs = [find_encoder(name, remote_code=options.trust_remote_code) for name in names] or known_encoders()
    return EncoderList([_listed(spec, options.fetch) for spec in specs], constants.HF_HUB_CACHE)


def _listed(spec: "EncoderSpec", fetch: bool) -> Listed:
    from slidelake.encoders.weights import Encoder, is_at_hand

    error = None
    if fetch:
        try:
            Encoder.resolve(spec)
        except RefusedError as refusal:
            error = str(refusal)
    facts = (spec.name, spec.dimension, spec.tile, spec.mpp, spec.pooling, spec.precision, spec.licence, spec.gated)
    return Listed(*facts, spec.source, bool(spec.repository), is_at_hand(spec), error)
