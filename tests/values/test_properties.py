"""A conversion gives the same value, or refuses it; and it refuses only what does not fit."""

import random
import re
from datetime import datetime, timedelta
from decimal import Context, Decimal

import pyarrow as pa
import pytest

from popetl.connectors import dialect_of
from popetl.dialects.capacity import holds
from popetl.dialects.spellings import COMMON
from popetl.model import types
from popetl.model.errors import Misfit
from popetl.values.convert import convert


def converted(value, source, target):
    try:
        return convert(pa.array([None, value]), source, target)[1].as_py()
    except Misfit as misfit:
        assert misfit.row == 1
        return None


def test_numbers(pytestconfig):
    chance, exact = random.Random(1), Context(prec=200)
    for _ in range(1500 if pytestconfig.getoption("thorough") else 500):
        number = Decimal(chance.randrange(-(10 ** chance.randrange(1, 45)), 10 ** chance.randrange(1, 45)))
        number = number.scaleb(-chance.choice([0, 0, 1, 5, 20]), exact)
        scale = chance.choice([0, 2, 20])
        target = chance.choice(
            [types.decimal(scale + chance.randrange(1, 50), scale), types.integer(8 << chance.randrange(4))]
        )
        if target.kind is types.Kind.INTEGER:
            fits = number == number.to_integral_value() and target.low <= number <= target.high
        else:
            scaled = number.scaleb(scale, exact)
            fits = scaled == scaled.to_integral_value() and scaled.copy_abs() < 10**target.precision
        for given, source in ((number, types.decimal()), (format(number, "f"), types.TEXT)):
            assert converted(given, source, target) == (number if fits else None), (given, target)


def test_floats():
    chance = random.Random(2)
    for _ in range(500):
        number = chance.uniform(-1, 1) * 10 ** chance.randrange(-30, 30)
        assert converted(repr(number), types.TEXT, types.DOUBLE) == number
        assert float(converted(number, types.DOUBLE, types.decimal())) == number
        whole = chance.getrandbits(62) | 1 << 61 | 1
        assert converted(whole, types.BIGINT, types.DOUBLE) is None or whole % 10 == 0


def test_timestamps():
    chance = random.Random(3)
    for _ in range(500):
        fraction = chance.randrange(1000) * chance.choice([0, 1, 1000])
        moment = datetime.min + timedelta(seconds=chance.randrange(315_537_897_599), microseconds=fraction)
        digits = chance.choice([0, 3, 6])
        fits = fraction % 10 ** (6 - digits) == 0
        for given in (moment, moment.isoformat(chance.choice(" T"))):
            assert converted(given, types.timestamp(), types.timestamp(digits)) == (moment if fits else None)
            assert converted(given, types.timestamp(), types.timestamp(zoned=True)) is None


@pytest.mark.parametrize("name", ["sqlite", "postgres", "mysql"])
def test_each_dialect_has_a_type_that_holds_every_other(name):
    dialect, chance = dialect_of(name), random.Random(name)
    for spelling in COMMON:
        for sizes in ("", f"({chance.randrange(1, 10)})", f"({chance.randrange(40, 999)},{chance.randrange(40)})"):
            try:
                wanted = dialect.declared(spelling + sizes)
            except ValueError:
                continue
            assert holds(dialect.choose(wanted), wanted), spelling + sizes


def test_repeated_values_are_converted_alike_and_a_misfit_keeps_its_row():
    chance, target = random.Random(4), types.decimal(6, 2)
    values = [chance.choice([None, "1.5", "-0.25", "9999.99", "7"]) for _ in range(5000)]
    assert convert(pa.array(values), types.TEXT, target).to_pylist() == [v and Decimal(v) for v in values]
    for misfit in ("0.125", "10000"):
        with pytest.raises(Misfit) as raised:
            convert(pa.array([*values[:4321], misfit, *values, misfit]), types.TEXT, target)
        assert raised.value.row == 4321


def test_integers_become_decimals_only_where_they_fit():
    chance = random.Random(5)
    for _ in range(300):
        number, digits = chance.randrange(-(2**63), 2**63) >> chance.randrange(64), chance.randrange(1, 21)
        scale = chance.randrange(39 - digits)
        expected = number if abs(number) < 10**digits else None
        assert converted(number, types.BIGINT, types.decimal(digits + scale, scale)) == expected


def test_text_becomes_an_integer_only_if_it_is_spelled_as_one():
    chance = random.Random(9)
    for text in {"".join(chance.choices("0017-x", k=chance.randint(1, 4))) for _ in range(600)}:
        array = pa.array(["5", text, None, "0"])
        if re.fullmatch(r"-?(0|[1-9]\d*)", text):
            assert convert(array, types.UNKNOWN, types.BIGINT).to_pylist() == [5, int(text), None, 0]
        else:
            with pytest.raises(Misfit) as raised:
                convert(array, types.UNKNOWN, types.BIGINT)
            assert raised.value.row == 1, text
