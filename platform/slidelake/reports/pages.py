"""Pages from the templates beside this file. Every value is escaped."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from slidelake.reports.terminal import printable


def render(template: str, **values: Any) -> str:
    loader = PackageLoader(__package__, "templates")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    return printable(environment.get_template(template).render(values))
