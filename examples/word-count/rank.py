"""Keeps the words that are used often enough, and numbers them from the commonest."""

import argparse
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("source", type=Path)
parser.add_argument("target", type=Path)
parser.add_argument("--least", type=int, default=1)
given = parser.parse_args()

lines = (line for path in given.source.iterdir() for line in path.read_text("utf-8").splitlines())
counts = {word: int(uses) for word, uses in (line.split("\t") for line in lines) if int(uses) >= given.least}
with (given.target / "ranked.tsv").open("w", encoding="utf-8") as ranked:
    for place, word in enumerate(sorted(counts, key=lambda word: (-counts[word], word)), 1):
        print(place, word, counts[word], sep="\t", file=ranked)
