"""Warnings for what a step asks of a file in vain."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from popetl.connectors.file.options import file_options, leaves_format_open
from popetl.model.endpoints import Endpoint
from popetl.spec.document import Member, Object
from popetl.spec.steps import MappingStep


def unheeded(step: MappingStep, members: Mapping[str, Member]) -> Iterator[str]:
    """Only what is written on the step counts: a connection's options may be meant for other files."""
    if step.source and step.source.connection.type == "file" and "source" in members:
        yield from _options(step, step.source, members["source"])
    if step.target.connection.type == "file" and "target" in members:
        yield from _options(step, step.target, members["target"])
        yield from _table_keys(step, members)


def _table_keys(step: MappingStep, members: Mapping[str, Member]) -> Iterator[str]:
    """A key that a check upholds is of use, as `verify` and `ref` find rows by it."""
    key = set(map(str.casefold, step.primary_key or ()))
    is_checked = any(set(map(str.casefold, c.columns)) <= key for c in step.checks if c.name == "unique")
    asked = {"primary_key": key and not is_checked, "indexes": step.indexes, "on_change": step.on_change}
    if idle := [name for name in asked if asked[name] and name in members]:
        cure = f"remove {_them(idle)}, or load a table"
        if "primary_key" in idle:
            cure += '. Keep a key that a "ref" or verify uses, and uphold it with a "unique" in "checks"'
        yield f"{members[idle[0]].place}: {_listed(idle)} cannot be enforced in the file {step.target.object}; {cure}"


def _options(step: MappingStep, endpoint: Endpoint, written: Member) -> Iterator[str]:
    is_open = "format" not in endpoint.options and leaves_format_open(endpoint.object)
    if not isinstance(written.value, Object) or is_open:
        return
    options, is_target = file_options(endpoint.object, endpoint.options), endpoint is step.target
    ignored = {*options.kind.ignores, *(options.kind.only_reads if is_target else ["escape_formulas"])}
    members = [m for m in written.value.members if m.key.lower() in ignored and m.value is not None]
    if idle := [member.key for member in members]:
        doing = f"{'writing' if is_target else 'reading'} {endpoint.object} as {options.format}"
        yield f"{members[0].place}: {doing} ignores {_listed(idle)}; remove {_them(idle)}"


def _listed(keys: list[str]) -> str:
    *others, last = (f'"{key}"' for key in keys)
    return f"{', '.join(others)} and {last}" if others else last


def _them(keys: list[str]) -> str:
    return "them" if len(keys) > 1 else "it"
