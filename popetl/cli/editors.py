"""The command `schema`."""

from __future__ import annotations

import json

import click


@click.command(epilog="Example: popetl schema > configs/.schema.json")
# Scripts pass these to every command.
@click.option("-c", "--config", hidden=True, expose_value=False)
@click.option("--json", "-q", "--quiet", is_flag=True, hidden=True, expose_value=False)
def schema() -> None:
    """Print the JSON Schema of mapping files and settings, for editors."""
    from popetl.project import Project

    click.echo(json.dumps(Project.schema(), indent=2))
