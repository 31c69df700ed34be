"""Finds what "steps.py:parse" names, in any process."""

from __future__ import annotations

import ast
import hashlib
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from popetl.model.errors import StepError
from popetl.model.schema import suggest
from popetl.usercode.hiding import show_pandas
from popetl.usercode.importing import importer_for
from popetl.usercode.neighbours import Listings, listings_of, module_name
from popetl.usercode.tracebacks import user_traceback

_FINDS_BY_NAME = {"globals", "vars", "eval", "exec", "modules"}


@dataclass(frozen=True)
class Code:
    """Picklable. It carries its own text and its neighbours', so every worker runs the version that was checked."""

    path: Path
    name: str
    _digest: str
    _roots: tuple[Path, ...] = field(repr=False)
    _listings: Listings = field(repr=False, compare=False)

    def __str__(self) -> str:
        return f"{self.path.name}:{self.name}"

    def digest(self) -> str:
        """Of its code and its neighbours'. Comments, layout and the file's unrelated functions do not count."""
        return self._digest

    def load(self) -> Any:
        """Imports the file once a process. Raises StepError."""
        show_pandas()
        try:
            module = importer_for(self._roots, self._listings).module(module_name(self.path))
        except (Exception, SystemExit) as error:
            raise StepError(f"cannot import {self.path.name}:\n{user_traceback(error)}") from None
        if not hasattr(module, self.name):
            own = (name for name, it in vars(module).items() if getattr(it, "__module__", "") == module.__name__)
            raise StepError(f"{self.path.name} has no {self.name!r}; {suggest(self.name, own)}")
        return getattr(module, self.name)


def read_code(written: object, folder: Path) -> Code:
    """Imports it. Raises ValueError."""
    file, _, name = (part.strip() for part in (written if isinstance(written, str) else "").rpartition(":"))
    if not file.lower().endswith(".py") or not name.isidentifier():
        raise ValueError(f'{written!r:.200} must name a Python file and something in it, as "steps.py:parse" does')
    path = folder / Path(file).expanduser()
    roots = tuple(dict.fromkeys((path.parent, folder)))
    try:
        listings = listings_of(path, roots)
    except FileNotFoundError:
        beside = suggest(path.name, sorted(other.name for other in path.parent.glob("*.py")))
        raise ValueError(f"there is no file {file} in {folder}; {beside}") from None
    except OSError as error:
        raise ValueError(f"cannot read {error.filename}: {error.strerror}") from None
    digest = hashlib.sha256(ascii(_meanings(listings, module_name(path), name)).encode()).hexdigest()
    code = Code(path, name, digest, roots, listings)
    try:
        code.load()
    except StepError as error:
        raise ValueError(str(error)) from None
    return code


def _meanings(listings: Listings, own: str, name: str) -> list[str]:
    """The code, less those definitions of the file `own` that `name` does not need."""
    kept, spare = [name], []
    for module, listing in sorted(listings.items()):
        tree = listing and listing.tree()
        try:
            for node in tree.body if tree else ():
                if module == own and isinstance(node, ast.FunctionDef | ast.ClassDef) and _is_inert(node):
                    spare.append((node.name, ast.unparse(node)))
                else:
                    kept.append(ast.unparse(node))
        except RecursionError:
            kept.append(repr(listing and listing.text))
    while True:
        words = set(re.findall(r"\w+", " ".join(kept)))
        needed = [pair for pair in spare if pair[0] in words or words & _FINDS_BY_NAME]
        if not needed:
            return kept
        kept += (text for _, text in needed)
        spare = [pair for pair in spare if pair not in needed]


def _is_inert(node: ast.FunctionDef | ast.ClassDef) -> bool:
    """Any other decorator or base class might register it for use."""
    marks = [*node.decorator_list, *getattr(node, "bases", ())]
    return all(re.match(r"(popetl\.)?(transform|Extract)\b", ast.unparse(mark)) for mark in marks)
