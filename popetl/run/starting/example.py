"""The small project that `init` writes."""

from __future__ import annotations

import json
import logging
import os
import shlex
import sqlite3
from contextlib import closing
from glob import escape
from pathlib import Path
from typing import Any

from popetl.model.errors import ConfigError
from popetl.run.starting.newfiles import shown, write_new
from popetl.spec.settings import SETTINGS_FILE

log = logging.getLogger("popetl")
_WAREHOUSE = "warehouse.db"
_CONNECTIONS = {
    "exports": {"type": "file", "folder": "data"},
    "shop": "sqlite:///shop.db",
    "dw": f"sqlite:///{_WAREHOUSE}",
}
_MAPPING = """\
[
  {
    "source": ["exports", "products.csv"],
    "target": ["dw", "products"],
    "primary_key": ["sku"],
    "sttappend": {
      "name": {"s": "Product Name", "f": "trim()"},
      "price": {"t": "decimal(8,2)"}
    },
    "checks": {"not_null": ["price"]}
  }
]
"""
_PRODUCTS = """\
sku,Product Name,price
00101,Green tea,4.50
00102,"Mug, blue",8.00
00103,Teapot ,24.90
"""
_SHOP = """
CREATE TABLE customers (id INTEGER PRIMARY KEY, name VARCHAR(40) NOT NULL, country CHAR(2));
CREATE TABLE orders (
  id INTEGER PRIMARY KEY,
  customer_id INTEGER NOT NULL REFERENCES customers (id),
  sku VARCHAR(10) NOT NULL,
  quantity INTEGER NOT NULL,
  updated_at TIMESTAMP NOT NULL
);
INSERT INTO customers VALUES (1, 'Example Café', 'FR'), (2, 'Sample & Sons', 'GB');
INSERT INTO orders VALUES
  (1, 1, '00101', 12, '2026-01-05 09:30:00'),
  (2, 2, '00103', 1, '2026-01-06 14:00:00'),
  (3, 1, '00102', 6, '2026-01-08 11:15:00');
"""
_IGNORED = f".env\n.popetl/\n{_WAREHOUSE}\n"


def write_example(folder: Path) -> Path:
    """Gives its settings file."""
    settings: dict[str, Any] = {"connections": _CONNECTIONS}
    # They would be taken for mapping files.
    if others := [path.name for path in folder.glob("[!.]*") if path.suffix.lower() in (".json", ".yaml", ".yml")]:
        settings["exclude"] = sorted(map(escape, others))
    files = {
        SETTINGS_FILE: (json.dumps(settings, indent=2) + "\n").encode(),
        "products.json": _MAPPING.encode(),
        "data/products.csv": _PRODUCTS.encode(),
        "shop.db": _shop(),
    }
    if taken := [name for name in (*files, _WAREHOUSE) if os.path.lexists(folder / name)]:
        raise ConfigError(
            f"{folder} already has {', '.join(taken)}, and init overwrites nothing; "
            "name a new folder, as in: popetl init demo"
        )
    if not os.path.lexists(folder / ".gitignore"):
        files[".gitignore"] = _IGNORED.encode()
    write_new(folder, files)
    log.info("%s: wrote %s; the data is made up", shown(folder), ", ".join(files))
    log.info("Next: popetl run -c %s", shlex.quote(shown(folder)))
    return folder / SETTINGS_FILE


def _shop() -> bytes:
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(_SHOP)
        return database.serialize()
