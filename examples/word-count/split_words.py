"""The mapper: a line with a 1 for each use of a word."""

import re
import sys

for line in sys.stdin:
    for word in re.findall(r"\w+(?:'\w+)?", line.lower()):
        print(word, 1, sep="\t")
