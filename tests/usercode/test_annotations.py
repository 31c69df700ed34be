"""A Python value becomes a column's value and comes back the same, or is refused."""

import random
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Annotated, Optional
from uuid import UUID

import numpy as np
import pyarrow as pa
import pytest

from popetl.model.errors import Misfit
from popetl.usercode.annotations import annotated_column, exact_array, inferred_type, python_values

ZONED = Annotated[datetime, pa.timestamp("us", "UTC")]


def moment(r):
    return datetime(2, 1, 1) + timedelta(microseconds=r.randrange(9990 * 365 * 86_400 * 10**6))


MAKERS = {
    bool: lambda r: r.random() < 0.5,
    int: lambda r: r.choice([-(2**63), 2**63 - 1, r.randrange(-(2**63), 2**63)]),
    float: lambda r: r.choice([float("inf"), 5e-324, r.uniform(-1, 1) * 10.0 ** r.randint(-300, 300)]),
    Decimal: lambda r: Decimal(f"{r.randrange(-(10**90), 10**90)}e{r.randint(-100, 20)}"),
    str: lambda r: "".join(r.choices("a \0\né😀'\\", k=r.randrange(5))),
    bytes: lambda r: r.randbytes(r.randrange(5)),
    date: lambda r: moment(r).date(),
    time: lambda r: moment(r).time(),
    datetime: moment,
    ZONED: lambda r: moment(r).replace(tzinfo=timezone(timedelta(minutes=r.randint(-720, 720)))),
    timedelta: lambda r: timedelta(microseconds=r.randint(-(10**15), 10**15)),
    UUID: lambda r: UUID(int=r.getrandbits(128)),
    dict: lambda r: {'"é\n': [r.random(), r.getrandbits(80), None, True, Decimal("0.12345678901234567890123")]},
}


def type_of(annotation):
    return annotated_column("c", annotation).type


@pytest.mark.parametrize("annotation", MAKERS, ids=str)
def test_values_come_back_unchanged(annotation):
    r, data_type = random.Random(8), type_of(Optional[annotation])  # noqa: UP045
    values = [None, *(MAKERS[annotation](r) for _ in range(100))]
    back = python_values(exact_array(values, data_type), data_type)
    assert (back, list(map(type, back))) == (values, list(map(type, values)))
    assert inferred_type(values) == data_type


def test_no_class_passes_for_another():
    r, allowed = random.Random(8), {(float, int), (Decimal, int)}
    for annotation in MAKERS:
        for other in MAKERS.keys() - {annotation}:
            values = [MAKERS[annotation](r), None, 1 if other is int else MAKERS[other](r)]
            if (annotation, other) in allowed:
                assert python_values(exact_array(values, type_of(annotation)), type_of(annotation)) == values
                continue
            with pytest.raises(Misfit) as refused:
                exact_array(values, type_of(annotation))
            assert refused.value.row == 2


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (int, 2**63),
        (int, 2.0),
        (int, np.True_),
        (float, 2**53 + 1),
        (float, 10**400),
        (Decimal, Decimal("1e999999999")),
        (str, "\ud800"),
        (time, time(1, tzinfo=UTC)),
        (dict, {1: 2}),
        (dict, {"a": float("nan")}),
        (list, [object()]),
        (pa.decimal128(4, 2), Decimal("1.005")),
        (pa.int8(), 128),
        (pa.float32(), 0.123456789),
        (pa.timestamp("s"), datetime(2026, 1, 1, microsecond=1)),
    ],
    ids=lambda it: ascii(it)[:20],
)
def test_a_value_that_would_change_is_refused(annotation, value):
    with pytest.raises(Misfit) as refused:
        exact_array([None, value], type_of(annotation))
    assert refused.value.row == 1


def test_numpys_numbers_count_as_pythons():
    assert exact_array([np.int32(-5), 7], type_of(int)).to_pylist() == [-5, 7]
    assert exact_array([np.float64(0.1), np.int64(3)], type_of(float)).to_pylist() == [0.1, 3]
