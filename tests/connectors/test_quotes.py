import random
import re

from popetl.connectors.file.syntax import Syntax

FIELD = rb'(?:"(?:[^"]|"")*"|[^",\r\n][^,\r\n]*|)'
ROWS = re.compile(rb"(?:%s(?:,%s)*[\r\n])*" % (FIELD, FIELD))


def test_whole_rows_end_where_the_grammar_says():
    chance = random.Random(4)
    for _ in range(1500):
        text = "".join(chance.choices(['"', '"', ",", "\n", "a", '"a"', '""'], k=chance.randint(1, 10))).encode()
        assert Syntax(",", '"').whole_rows(text) == ROWS.match(text).end(), text
