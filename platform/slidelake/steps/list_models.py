"""`models`: what the registry holds, and setting an alias."""

from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

from slidelake.errors import RefusedError
from slidelake.reports.terminal import printable, table
from slidelake.steps.verb import Help, LakeOptions, verb

if TYPE_CHECKING:
    from slidelake.registry.versions import Version


@dataclass(frozen=True)
class ModelsOptions(LakeOptions):
    name: Annotated[str | None, Help("the model whose versions to show (default: every model)", "MODEL")] = None
    _: KW_ONLY
    alias: Annotated[str | None, Help("give a version this alias, so that MODEL@ALIAS names it", "ALIAS")] = None
    version: Annotated[int | None, Help("the version that gets the alias (default: the latest)", "N")] = None


@dataclass(frozen=True)
class ModelList:
    models: list["Version"]
    tracking_uri: str
    ui: str
    """The command that opens MLflow's UI, or the address of the server."""
    aliased: str | None = None
    """The URI that the alias now stands for, if one was set."""

    def __str__(self) -> str:
        rows = [
            (m.name, m.version, m.kind, m.headline, ", ".join(m.aliases), _local_time(m.created)) for m in self.models
        ]
        listing = table(("model", "version", "kind", "headline", "aliases", "date"), rows)
        lines = [f"The alias now names {self.aliased}."] if self.aliased else []
        lines += [listing if rows else "There are no models yet. Make one with `slidelake train` or `pretrain`."]
        return printable("\n".join([*lines, "To see the runs and their reports in MLflow's UI:", self.ui]))


@verb(ModelsOptions)
def list_models(options: ModelsOptions) -> ModelList:
    """List the registered models, or set an alias.

    Each model's latest version is shown, and those with an alias. Name a model to see all of its versions.
    """
    from slidelake.lake.lake import Lake
    from slidelake.registry.quiet import without_credentials
    from slidelake.registry.registry import Registry

    name, alias = options.name, options.alias
    if (alias is not None and name is None) or (alias is None and options.version is not None):
        raise RefusedError("To set an alias, give the model and the alias: `slidelake models MODEL --alias champion`.")
    registry = Registry((lake := Lake(options.lake)).location)
    if registry.store.folder and not registry.store.exists:
        lake.require()
    aliased = None
    if name is not None and alias is not None:
        aliased = f"models:/{name}/{registry.set_alias(name, alias, options.version)}"
    return ModelList(registry.versions(name), without_credentials(registry.store.tracking), registry.store.ui, aliased)


def _local_time(moment: str) -> str:
    return datetime.fromisoformat(moment).astimezone().strftime("%Y-%m-%d %H:%M")
