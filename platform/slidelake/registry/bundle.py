"""The code that a registered model carries, since slidelake is not on PyPI.

The copy is a package named after its content. So it can share a process with an installed slidelake, and with the
copies in models of other versions.
"""

import ast
import hashlib
import re
import sys
from collections.abc import Collection, Iterator
from importlib.metadata import version
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
_LOADER = "registry.serving"
_IMPORT = re.compile(rb"^(\s*from )slidelake\b", re.MULTILINE)
_DISTRIBUTIONS = {"faiss": "faiss-cpu", "sklearn": "scikit-learn", "sksurv": "scikit-survival"}


def write(folder: Path, modules: Collection[str]) -> str:
    """Copy the code into `folder` for a model whose parts come from `modules`. Gives the name of its loader module."""
    paths = [_PACKAGE / "errors.py", _PACKAGE / "arrays.py", _source(f"slidelake.{_LOADER}")]
    sources = {path.relative_to(_PACKAGE): path.read_bytes() for path in [*paths, *_PACKAGE.glob("models/**/*.py")]}
    sources |= {Path("__init__.py"): b"", Path("registry/__init__.py"): b""}
    # Python imports a package's modules from where it first found the package, and that model's files may be gone.
    # With `modules` in the name, a later model of that name needs nothing that is not imported already.
    content = repr((sorted((path.as_posix(), source) for path, source in sources.items()), sorted(modules)))
    package = f"slidelake_{hashlib.sha256(content.encode()).hexdigest()[:16]}"
    for path, source in sources.items():
        target = folder / package / path
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(_IMPORT.sub(rb"\1" + package.encode(), source))
    return f"{package}.{_LOADER}"


def requirements(modules: Collection[str]) -> list[str]:
    """What the loader and `modules` import at module level, and so on down, at the installed versions."""
    found, waiting = set(), [f"slidelake.{_LOADER}", *modules]
    while waiting:
        if (module := waiting.pop()) not in found:
            found.add(module)
            if module.startswith("slidelake.") and (path := _source(module)).exists():
                waiting += _imports(path)
    libraries = {module.partition(".")[0] for module in found} - {"slidelake", *sys.stdlib_module_names}
    names = sorted(_DISTRIBUTIONS.get(library, library) for library in libraries)
    return [f"{name}=={version(name).partition('+')[0]}" for name in names]  # a label such as +cpu is not on PyPI


def _source(module: str) -> Path:
    path = _PACKAGE.joinpath(*module.split(".")[1:])
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")


def _imports(path: Path) -> Iterator[str]:
    """`from a import b` gives `a.b` too, since `b` may be a module."""
    for statement in ast.parse(path.read_bytes()).body:
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom) and statement.module:
            yield statement.module
            yield from (f"{statement.module}.{alias.name}" for alias in statement.names)
