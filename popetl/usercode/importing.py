"""Imports users' files apart from the rest of the process.

Their `import` statements come here and not to `sys.modules`, so threads can run two projects, or two versions of
one, whose files have the same names.
"""

from __future__ import annotations

import builtins
import linecache
import sys
import threading
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import decode_source, module_from_spec, resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any

from popetl.usercode.neighbours import MARK, Listing, Listings, is_reserved, is_taken

# Before the name of a module that would hide another.
_ASIDE = "_popetl_"
_guard = threading.Lock()
_importers: dict[tuple[Path, ...], Importer] = {}


def importer_for(roots: tuple[Path, ...], listings: Listings) -> Importer:
    """The folders' last one, unless a file has changed since."""
    with _guard:
        last = _importers.get(roots)
        if last is None or any(last.listings.get(name, listing) != listing for name, listing in listings.items()):
            last = _importers[roots] = Importer()
        last.listings |= listings
        return last


class Importer:
    def __init__(self) -> None:
        self.listings: Listings = {}
        self._builtins = {**vars(builtins), "__import__": self._import}
        self._modules: dict[str, ModuleType] = {}
        self._guard = threading.RLock()

    def module(self, name: str) -> ModuleType:
        with self._guard:
            parent, _, last = name.rpartition(".")
            package = self.module(parent) if parent else None
            if (listing := self.listings.get(name)) is None:
                raise ModuleNotFoundError(f"No module named {name!r}", name=name)
            is_new = name not in self._modules
            if is_new:
                self._modules[name] = self._blank(name, listing, package)
            module = self._modules[name]
            # Where dataclasses, typing and pickle look for it.
            sys.modules[module.__name__] = module
            if is_new:
                try:
                    _execute(listing, vars(module))
                except BaseException:
                    del self._modules[name]
                    sys.modules.pop(module.__name__, None)
                    raise
                if package:
                    setattr(package, last, module)
            return module

    def _blank(self, name: str, listing: Listing, package: ModuleType | None) -> ModuleType:
        if package:
            name = f"{package.__name__}.{name.rpartition('.')[2]}"
        elif is_reserved(name) or is_taken(name, listing.folder or listing.path):
            name = _ASIDE + name
        spec = ModuleSpec(name, SourceFileLoader(name, str(listing.path)), origin=str(listing.path))
        spec.submodule_search_locations = [str(listing.folder)] if listing.folder else None
        module = module_from_spec(spec)
        vars(module).update({MARK: True, "__file__": str(listing.path), "__builtins__": self._builtins})
        return module

    def _import(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        if level and (package := (globals or {}).get("__package__")):
            name, level = resolve_name("." * level + name, package).removeprefix(_ASIDE), 0
        top = name.partition(".")[0]
        # One that another project has imported is not found either.
        is_of_a_project = self.listings.get(top) or hasattr(sys.modules.get(top), MARK)
        if level or is_reserved(top) or not is_of_a_project:
            return builtins.__import__(name, globals, locals, fromlist or (), level)
        module = self.module(name)
        for member in fromlist or ():
            if self.listings.get(f"{name}.{member}") and not hasattr(module, member):
                setattr(module, member, self.module(f"{name}.{member}"))
        return module if fromlist else self.module(top)


def _execute(listing: Listing, names: dict[str, Any]) -> None:
    path = str(listing.path)
    compiled = compile(listing.text, path, "exec", dont_inherit=True)
    # For tracebacks, where the file has changed or is on another machine.
    linecache.cache[path] = len(listing.text), None, [f"{x}\n" for x in decode_source(listing.text).split("\n")], path
    exec(compiled, names)
