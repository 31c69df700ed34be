"""The reducer. Its lines come sorted by word."""

import sys
from itertools import groupby

pairs = (line.split("\t") for line in sys.stdin)
for word, uses in groupby(pairs, key=lambda pair: pair[0]):
    print(word, sum(int(count) for _, count in uses), sep="\t")
