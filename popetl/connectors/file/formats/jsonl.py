"""A JSON object on each line."""

from popetl.connectors.file.formats.json import Json

FORMAT = Json()
