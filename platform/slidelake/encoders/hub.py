"""An encoder's files: in the user's own folder, in the Hugging Face cache, or downloaded into it."""

from collections.abc import Sequence
from pathlib import Path

from slidelake.encoders.spec import EncoderSpec
from slidelake.errors import RefusedError


def at_hand(spec: EncoderSpec, names: Sequence[str]) -> Path | None:
    """The first of `names` that this machine has."""
    found: list[object] = []
    if spec.path:
        folder = Path(spec.path) if Path(spec.path).is_dir() else Path(spec.path).parent
        found = [str(folder / name) for name in names if (folder / name).exists()]
    elif spec.repository:
        from huggingface_hub import try_to_load_from_cache

        found = [try_to_load_from_cache(spec.repository, name) for name in names]
    return next((Path(path) for path in found if isinstance(path, str)), None)


def fetch(spec: EncoderSpec, names: Sequence[str]) -> Path:
    """The first of `names` that can be had. The hub is asked nothing once one is here."""
    if path := at_hand(spec, names):
        return path
    if spec.path:
        place = "in" if Path(spec.path).is_dir() else "beside"
        origin = f" Get it from {spec.source}." if spec.source else ""
        raise RefusedError(f"{spec.name} needs {' or '.join(names)} {place} {spec.path}.{origin}")
    if not spec.repository:
        origin = f"Get them from {spec.source}, and name" if spec.source else "Name"
        raise RefusedError(f"The {spec.name} weights cannot be downloaded for you. {origin} them with --weights.")

    from huggingface_hub import hf_hub_download

    errors = []
    for name in names:
        try:
            return Path(hf_hub_download(spec.repository, name))
        except Exception as error:  # the hub's, its HTTP client's and the disk's errors share no base
            errors.append(error)
            if _status(error) != 404:
                break
    raise RefusedError(_explain(spec, names, errors[-1])) from errors[-1]


def fetch_code(spec: EncoderSpec, snapshot: Path) -> None:
    """Put the repository's Python files beside its weights, from the same commit. They are not run here."""
    from huggingface_hub import snapshot_download

    try:
        if not any(snapshot.glob("*.py")):
            snapshot_download(str(spec.repository), revision=snapshot.name, allow_patterns="*.py")
    except Exception as error:
        raise RefusedError(_explain(spec, ["Python files"], error)) from error


def _status(error: BaseException) -> int | None:
    return getattr(getattr(error, "response", None) or getattr(error.__cause__, "response", None), "status_code", None)


def _explain(spec: EncoderSpec, names: Sequence[str], error: Exception) -> str:
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

    access = f"Request access at {spec.source}, then run `hf auth login` or set HF_TOKEN"
    if isinstance(error, GatedRepoError) or (spec.gated and _status(error) in (401, 403)):
        return f"{spec.name} is gated. {access}. If you have the file, name it with --weights."
    if isinstance(error, RepositoryNotFoundError):
        return f"There is no model at {spec.source}, or it is private. Check the name, and `hf auth login`."
    if _status(error) == 404:
        return f"{spec.source} has no {' or '.join(names)}."
    cause = f"HTTP {_status(error)}" if _status(error) else getattr(error, "strerror", None) or "no answer"
    return (
        f"The {spec.name} weights are not on this machine and could not be downloaded from {spec.source} ({cause}). "
        + f"It is gated. {access}. " * spec.gated
        + f"With no internet here, run `slidelake encoders {spec.name} --fetch` elsewhere and point HF_HOME at a "
        "copy of that cache, or name the file with --weights."
    )
