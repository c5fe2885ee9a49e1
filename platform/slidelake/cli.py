"""The command line, derived from the verbs in `steps`."""

import argparse
import io
import json
import math
import os
import signal
import sys
from collections.abc import Sequence
from dataclasses import asdict, is_dataclass
from typing import Any, Literal, NoReturn, get_args, get_origin

import slidelake
from slidelake.errors import RESUME, RefusedError, SlidelakeError
from slidelake.reports.terminal import printable, table
from slidelake.steps.verb import Option, TextLimit


def main(argv: Sequence[str] | None = None) -> int:
    """Exit with 0 if all is done, 1 if some items failed and the rest is saved, and 2 if refused."""
    words = list(sys.argv[1:] if argv is None else argv)
    as_json = "--json" in words
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a scheduler's stop is as clean as Ctrl-C
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        arguments = vars(_parser().parse_args(words or ["--help"]))
        arguments.pop("json", None)
        verb = getattr(slidelake, arguments.pop("verb"))
        limit = None if as_json or not verb.text_limit or verb.text_limit.option in arguments else verb.text_limit
        arguments |= {limit.option: limit.rows + 1} if limit else {}  # the extra row tells that there are more
        result = verb(**arguments)
        print(_to_json(result) if as_json else _to_text(result, limit), flush=True)
    except SlidelakeError as error:
        refused = isinstance(error, RefusedError)
        return _fail(str(error) if refused else f"{error}\n{RESUME}", as_json, 2 if refused else 1)
    except KeyboardInterrupt:
        return _fail(f"Interrupted. {RESUME}", as_json, 130)
    except BrokenPipeError:  # as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as error:
        return _fail(str(error), as_json, 1)
    return getattr(result, "exit_code", 0)


def _fail(message: str, as_json: bool, exit_code: int) -> int:
    print(f"slidelake: {printable(message)}", file=sys.stderr)
    if as_json:
        print(json.dumps({"error": message}))
    return exit_code


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise RefusedError(f"{message}. See `{self.prog} --help`.")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any) -> None:
        from importlib.metadata import version

        print(f"slidelake {version('slidelake')}")
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="slidelake", description=(slidelake.__doc__ or "").partition("\n")[0])
    parser.add_argument("--version", action=_Version, nargs=0, default=argparse.SUPPRESS, help="show the version")
    commands = parser.add_subparsers(dest="verb", required=True, metavar="COMMAND")
    for name in slidelake.VERBS:
        verb = getattr(slidelake, name)
        command = commands.add_parser(
            name.removeprefix("list_"),
            help=verb.description.partition("\n")[0],
            description=verb.description,
            argument_default=argparse.SUPPRESS,  # the verb owns the defaults
            allow_abbrev=False,
        )
        command.set_defaults(verb=name)
        for option in verb.options:
            _add_option(command, option)
        command.add_argument("--json", action="store_true", help="print one JSON value on standard output")
    return parser


def _add_option(command: argparse.ArgumentParser, option: Option) -> None:
    """Values stay text here. The verb converts and checks them, as it does for a Python caller."""
    shows_default = not option.required and option.default not in (None, ()) and option.type is not bool
    text = option.help.text + (f" (default: {option.default})" if shows_default else "")
    settings: dict[str, Any] = {"help": text.replace("%", "%%")}
    kinds = (option.type, *get_args(option.type))
    many = any(get_origin(kind) is Sequence for kind in kinds)
    choices = [choice for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)]
    if option.positional:
        counts = ("+" if many else None) if option.required else ("*" if many else "?")
        command.add_argument(option.name, nargs=counts, metavar=option.flag, **settings)
    elif option.type is bool:
        command.add_argument(option.flag, action="store_true", **settings)
    else:
        if many:
            settings |= {"action": "append"} if option.help.repeated else {"action": "extend", "nargs": "+"}
        metavar = "|".join(choices) or option.help.metavar
        command.add_argument(option.flag, required=option.required, metavar=metavar, **settings)


def _to_text(result: Any, limit: TextLimit | None) -> str:
    if is_dataclass(result):
        return str(result)
    shown = result.slice(0, limit.rows) if limit else result
    text = table(result.column_names, zip(*(column.to_pylist() for column in shown.columns), strict=True))
    if limit and len(result) > len(shown):
        text += f"\n... and more. {limit.advice}"
    return text


def _to_json(result: Any) -> str:
    if is_dataclass(result) and not isinstance(result, type):
        return json.dumps(asdict(result))
    # A JSON object cannot hold one name twice, as a join's columns may.
    names: list[str] = []
    for name in result.column_names:
        names.append(f"{name}_{len(names)}" if name in names else name)
    rows = result.rename_columns(names).to_pylist()
    try:
        return json.dumps(rows, default=_json_value, allow_nan=False)
    except ValueError:
        return json.dumps(_finite(rows), default=_json_value)


def _json_value(value: Any) -> Any:
    from decimal import Decimal

    if isinstance(value, Decimal):  # DuckDB's sums of integers, among others
        return int(value) if value == value.to_integral_value() else float(value)
    return str(value)


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
