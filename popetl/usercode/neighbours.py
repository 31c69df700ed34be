"""The text of a user's file, and of the files beside it that it imports."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec, resolve_name
from pathlib import Path

# Marks the modules that popetl has made from such text.
MARK = "__popetl__"


@dataclass(frozen=True)
class Listing:
    """One module."""

    path: Path
    text: bytes = b""
    # Of a package.
    folder: Path | None = None

    def tree(self) -> ast.Module | None:
        """A fault in it is reported when it is imported."""
        with suppress(SyntaxError, ValueError, RecursionError):
            return ast.parse(self.text, self.path)
        return None


# By module name. None: it was looked for, and is no neighbour.
Listings = dict[str, Listing | None]


def module_name(path: Path) -> str:
    return path.stem.replace(".", "_")


def is_reserved(top: str) -> bool:
    """A neighbour named csv.py does not hide the real one."""
    return top == "popetl" or top in sys.stdlib_module_names


def is_taken(top: str, place: Path | None) -> bool:
    """The name means something else to the rest of this process."""
    if top in sys.modules:
        return not hasattr(sys.modules[top], MARK)
    spec = find_spec(top)
    return spec is not None and str(place) not in (spec.origin, *(spec.submodule_search_locations or ()))


def listings_of(path: Path, roots: Sequence[Path]) -> Listings:
    """It follows every import statement, also those inside functions. Raises OSError."""
    found: Listings = {module_name(path): Listing(path, path.read_bytes())}
    unread = [*found]
    while unread:
        name = unread.pop()
        for wanted in _imported(name, found[name]):
            parent, _, last = wanted.rpartition(".")
            if wanted not in found:
                package = found.get(parent)
                folders = [package.folder] if package and package.folder else () if parent else roots
                found[wanted] = _find(last, folders, is_top=not parent)
                unread.append(wanted)
    return found


def _imported(name: str, listing: Listing | None) -> Iterator[str]:
    """Each package comes before its modules."""
    if listing is None or (tree := listing.tree()) is None:
        return
    package, names = name if listing.folder else name.rpartition(".")[0], []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                base = resolve_name("." * node.level + (node.module or ""), package)
                names += [f"{base}.{alias.name}" for alias in node.names]
    for parts in (name.split(".") for name in names):
        if not is_reserved(parts[0]):
            yield from (".".join(parts[: at + 1]) for at in range(len(parts)))


def _find(name: str, folders: Sequence[Path], *, is_top: bool) -> Listing | None:
    for folder in folders:
        for path, package in ((folder / name / "__init__.py", folder / name), (folder / f"{name}.py", None)):
            if path.is_file():
                return Listing(path, path.read_bytes(), package)
    plain = (folder / name for folder in folders if (folder / name).is_dir())
    return next((Listing(place, folder=place) for place in plain if not (is_top and is_taken(name, place))), None)
