"""Finding models and their versions, with a suggestion where a name is wrong."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any

from slidelake.errors import RefusedError, suggest
from slidelake.registry.lineage import HEADLINE, KIND
from slidelake.registry.names import Reference

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities.model_registry import ModelVersion, RegisteredModel


@dataclass(frozen=True)
class Version:
    name: str
    version: int
    kind: str | None
    """None if slidelake did not register it."""
    headline: str | None
    aliases: list[str]
    created: str
    run_id: str | None


def pages(search: Callable[..., Any]) -> Iterator[Any]:
    token = None
    while True:
        page = search(page_token=token)
        yield from page
        if not (token := page.token):
            return


def overview(client: "MlflowClient") -> Iterator[Version]:
    """Each model's latest version, and those with an alias."""
    for model in pages(client.search_registered_models):
        if latest := _latest(model):
            older = sorted({int(number) for number in model.aliases.values()} - {int(latest.version)}, reverse=True)
            for version in [latest, *(client.get_model_version(model.name, str(number)) for number in older)]:
                yield _described(model, version)


def history(client: "MlflowClient", name: str) -> list[Version]:
    """Newest first."""
    model = find_model(client, name)
    found = pages(partial(client.search_model_versions, f'name = "{model.name}"', max_results=1000))
    return sorted((_described(model, version) for version in found), key=lambda version: -version.version)


def find_model(client: "MlflowClient", name: str) -> "RegisteredModel":
    from mlflow.exceptions import MlflowException

    try:
        return client.get_registered_model(name)
    except MlflowException as error:
        if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
            raise
    raise no_model(name, [model.name for model in pages(client.search_registered_models)])


def find_version(client: "MlflowClient", reference: Reference) -> "ModelVersion":
    name, alias, number = reference.name, reference.alias, reference.version
    model = find_model(client, name)
    if alias is not None:
        if alias not in model.aliases:
            advice = suggest(alias, model.aliases) or (
                f" For version {alias.lstrip('v')}, give models:/{name}/{alias.lstrip('v')}."
                if alias.lstrip("v").isdigit()
                else f" Set it with `slidelake models {name} --alias {alias}`."
            )
            raise RefusedError(f"The model {name!r} has no alias {alias!r}.{advice}")
        number = int(model.aliases[alias])
    elif number is not None and number not in (known := [version.version for version in history(client, name)]):
        raise RefusedError(f"The model {name!r} has no version {number}. It has: {_listed(sorted(known))}.")
    if number is not None:
        return client.get_model_version(name, str(number))
    if not (latest := _latest(model)):
        raise RefusedError(f"The model {name!r} has no versions. Train it again.")
    return latest


def no_model(name: str, known: list[str]) -> RefusedError:
    alike = [other for other in known if other.lower() == name.lower()]
    advice = f" Did you mean {alike[0]!r}?" if alike else suggest(name, known)
    if not advice:
        advice = f" There are: {_listed(known)}." if known else " Make one with `slidelake train` or `pretrain`."
    return RefusedError(f"There is no model {name!r} in the registry.{advice}")


def check_no_namesake(client: "MlflowClient", name: str) -> None:
    """SQL and some file systems would take two such models' tables for one."""
    alike = [model.name for model in pages(partial(client.search_registered_models, f"name ILIKE '{name}'"))]
    for other in alike:
        if other.lower() == name.lower() and name not in alike:
            raise RefusedError(
                f"{name!r} differs only in case from the model {other!r}. Use {other!r} to add a version to it, "
                "or choose another name."
            )


def _latest(model: "RegisteredModel") -> "ModelVersion | None":
    return max(model.latest_versions or [], key=lambda version: int(version.version), default=None)


def _described(model: "RegisteredModel", version: "ModelVersion") -> Version:
    number, tags = int(version.version), version.tags
    aliases = sorted(alias for alias, target in model.aliases.items() if int(target) == number)
    created = datetime.fromtimestamp(version.creation_timestamp / 1000, UTC).isoformat(timespec="seconds")
    return Version(model.name, number, tags.get(KIND), tags.get(HEADLINE), aliases, created, version.run_id or None)


def _listed(items: list[Any], limit: int = 20) -> str:
    return ", ".join(map(str, items[:limit])) + ", ..." * (len(items) > limit) or "none"
