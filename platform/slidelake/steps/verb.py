"""A verb is defined once: a dataclass of options, and a function that takes it.

The dataclass is the Python function's signature and the command's arguments, and its annotations are
their validation and help. Importing a verb must stay cheap, so each imports its work when it runs.
"""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Generic, ParamSpec, TypeVar, cast

from slidelake.errors import RefusedError

Arguments = ParamSpec("Arguments")
Item = TypeVar("Item", bound=str | Path)
Options = TypeVar("Options")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Help:
    text: str
    metavar: str | None = None
    repeated: bool = False
    """Each of several values needs its own flag, so that a positional argument can follow the last."""


@dataclass(frozen=True)
class TextLimit:
    """How many of a verb's rows are printed as text, unless its `option` is given. `advice` follows a cut table."""

    option: str
    rows: int
    advice: str


@dataclass(frozen=True)
class LakeOptions:
    lake: Annotated[
        str | Path | None,
        Help(
            "the lake: a folder, or an s3://, gs:// or az:// URI (default: $SLIDELAKE_LAKE, else ./lake)", "PATH_OR_URI"
        ),
    ] = field(default=None, kw_only=True)


@dataclass(frozen=True)
class Option:
    name: str
    type: Any
    help: Help
    default: Any
    positional: bool

    @property
    def flag(self) -> str:
        """How the command line spells it."""
        return (self.help.metavar or self.name.upper()) if self.positional else f"--{self.name.replace('_', '-')}"

    @property
    def required(self) -> bool:
        return self.default is MISSING


class Verb(Generic[Arguments, Result]):
    def __init__(
        self, options: Callable[Arguments, Any], run: Callable[[Any], Result], text_limit: TextLimit | None
    ) -> None:
        self.text_limit = text_limit
        self._options_class: Any = options
        self._run = run
        self.__name__ = run.__name__
        self.description = inspect.getdoc(run) or ""
        self.__signature__ = inspect.signature(options).replace(return_annotation=run.__annotations__["return"])
        self.__doc__ = f"{self.description}\n\n" + "\n".join(f"{o.name}: {o.help.text}" for o in self.options)

    @cached_property
    def options(self) -> list[Option]:
        """The verb's own options, then those that it inherits."""
        own = self._options_class.__annotations__
        return [
            Option(f.name, f.type.__origin__, f.type.__metadata__[-1], f.default, not f.kw_only)  # type: ignore[union-attr]
            for f in sorted(fields(self._options_class), key=lambda f: f.name not in own)
        ]

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        from pydantic import TypeAdapter, ValidationError

        given = {name: _plain(value) for name, value in self.__signature__.bind(*args, **kwargs).arguments.items()}
        try:
            options = TypeAdapter(self._options_class).validate_python(given)
        except ValidationError as error:
            problem = error.errors()[0]
            flag = next(option.flag for option in self.options if option.name == problem["loc"][0])
            raise RefusedError(f"{flag} cannot be {problem['input']!r}. {problem['msg']}.") from None
        return self._run(options)


def verb(
    options: Callable[Arguments, Options], text_limit: TextLimit | None = None
) -> Callable[[Callable[[Options], Result]], Verb[Arguments, Result]]:
    """Make `function(options)` callable with the options' own arguments, validated."""
    return lambda run: Verb(options, run, text_limit)


def as_list(given: Sequence[Item] | Item) -> list[Item]:
    """An option that takes one text or path, or several."""
    return cast(list[Item], [given] if isinstance(given, str | Path) else list(given))


def _plain(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping):
        return [_plain(item) for item in value]
    return value
