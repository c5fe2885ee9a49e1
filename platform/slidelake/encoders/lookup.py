"""From what a user calls an encoder to its record."""

from collections.abc import Iterator
from dataclasses import replace
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from slidelake import storage
from slidelake.encoders.catalogue import CATALOGUE, letters
from slidelake.encoders.spec import EncoderSpec
from slidelake.errors import RefusedError, suggest

ENTRY_POINTS = "slidelake.encoders"
# A pathology model's repository often leaves out how to build or pool it, so `hf:` takes its record.
_BY_REPOSITORY = {
    spec.repository.lower(): spec
    for spec in CATALOGUE.values()
    if spec.repository and spec.name not in ("resnet50", "dinov2-small")
}


def find_encoder(name: str, weights: str | Path | None = None, *, remote_code: bool = False) -> EncoderSpec:
    """The record for a catalogue or plug-in name, `timm:NAME`, `hf:REPOSITORY` or an ONNX file."""
    path = _local(weights) if weights else None
    if name.startswith("timm:"):
        from slidelake.encoders.model_cards import timm_encoder

        spec = timm_encoder(name.removeprefix("timm:"))
    elif name.startswith(("hf:", "hf-hub:")):
        from slidelake.encoders.model_cards import hub_encoder

        repository = name.partition(":")[2]
        spec = _BY_REPOSITORY.get(repository.lower()) or hub_encoder(repository, path, remote_code=remote_code)
    elif name.lower().endswith(".onnx"):
        if weights:
            raise RefusedError(f"{name} holds its own weights. Leave --weights out.")
        from slidelake.encoders.graph_files import onnx_encoder

        spec = onnx_encoder(_local(name))
    else:
        spec = _named(name)
    return replace(spec, path=path) if path else spec


def known_encoders() -> Iterator[EncoderSpec]:
    """The catalogue, then what installed packages add."""
    yield from CATALOGUE.values()
    yield from map(_load, _plug_ins())


def _named(name: str) -> EncoderSpec:
    for spec in CATALOGUE.values():
        if letters(spec.name) == letters(name):
            return spec
    plug_ins = _plug_ins()
    for entry in plug_ins:
        if letters(entry.name) == letters(name):
            return _load(entry)
    names = [*CATALOGUE, *(entry.name for entry in plug_ins)]
    family = [known for known in names if name.lower() in known.split("-")]
    nearest = f" Did you mean {' or '.join(map(repr, family))}?" if family else suggest(name.lower(), names)
    raise RefusedError(
        f"There is no encoder {name!r}.{nearest} `slidelake encoders` lists them; timm:NAME, hf:REPOSITORY "
        "and FILE.onnx work too. A checkpoint goes in --weights."
    )


def _plug_ins() -> list[EntryPoint]:
    taken = set(map(letters, CATALOGUE))
    return [entry for entry in entry_points(group=ENTRY_POINTS) if letters(entry.name) not in taken]


def _load(entry: EntryPoint) -> EncoderSpec:
    try:
        spec: EncoderSpec = entry.load()
        return replace(spec, name=entry.name)
    except Exception as error:  # another package's import fails in any way at all
        raise RefusedError(
            f"The plug-in encoder {entry.name!r} ({entry.value}) gives no EncoderSpec: {type(error).__name__}: "
            f"{error}. Repair or uninstall its package."
        ) from error


def _local(given: str | Path) -> str:
    path = storage.locate(given)
    if storage.is_remote(path) or not Path(path).exists():
        raise RefusedError(f"There are no weights at {path}. Give a file or a folder on this machine.")
    return path
