from datetime import date
from decimal import Decimal
from pathlib import Path

import popetl


def files(folder: Path):
    for path in sorted(folder.iterdir()):
        yield {"name": path.name, "text": path.read_text(), "day": date(2026, 1, 2), "fee": Decimal("1.50"), "n": None}


@popetl.transform(outputs=["lines"])
def count(text: str) -> int:
    return len(text.splitlines())
