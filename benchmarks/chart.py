"""Draws the chart of docs/performance.md from that page's table: python -m benchmarks.chart"""

from __future__ import annotations

import re
from html import escape
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
CHART = PAGE.with_suffix(".svg")
_LEFT, _TOP, _ROW, _PIXELS_FOR_A_TIE = 220, 44, 22, 260


def chart(page: str) -> str:
    """A bar for each row of the table in which another tool ran."""
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in page.splitlines() if line.startswith("|")]
    ratios = {row[0]: float(row[3]) for row in rows if len(row) == 6 and re.search("(DuckDB|ingestr|dlt) \\d", row[5])}
    tie, height = _LEFT + _PIXELS_FOR_A_TIE, _TOP + _ROW * len(ratios) + 10
    width = round(_LEFT + _PIXELS_FOR_A_TIE * max(1, *ratios.values()) + 60)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" '
        'font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="18" font-weight="bold">popetl\'s time as a share of the fastest peer\'s</text>',
        f'<text x="{tie}" y="{_TOP - 8}" text-anchor="middle">a tie</text>',
        f'<path d="M{tie} {_TOP - 4}V{height}" stroke="#888" stroke-dasharray="3"/>',
    ]
    for at, (work, ratio) in enumerate(ratios.items()):
        top, length, colour = _TOP + _ROW * at, round(ratio * _PIXELS_FOR_A_TIE), "#d95f02" if ratio > 1 else "#1f78b4"
        parts += (
            f'<text x="{_LEFT - 8}" y="{top + 13}" text-anchor="end">{escape(work)}</text>',
            f'<rect x="{_LEFT}" y="{top}" width="{length}" height="16" fill="{colour}"/>',
            f'<text x="{_LEFT + length + 6}" y="{top + 13}">{ratio:.2f}</text>',
        )
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    CHART.write_text(chart(PAGE.read_text()))
