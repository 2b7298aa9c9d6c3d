"""Our decoders and our reading of SQL, on damaged input. `make fuzz` runs far more of it under AddressSanitizer."""

import contextlib
import ctypes
import os
import random

import pytest

import pqpool
from pqpool._catalog.facts import Catalog, Name
from pqpool._catalog.question import ABOUT_NAMES, ABOUT_THE_REST, BEFORE_QUESTION
from pqpool._options import ConnectOptions
from pqpool._sql import sql as lexer
from pqpool._types.types import Types

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 1000))
SAMPLES = {
    "bool": "t",
    "int2": "-12345",
    "int4": "123456789",
    "int8": "-9223372036854775808",
    "oid": "4294967295",
    "float4": "1.5e-7",
    "float8": "-1.2345678901234567e+300",
    "numeric": "-12345678901234567890.000120",
    "text": 'é "q" \\ , {',
    "bytea": "\\x005cff41",
    "uuid": "123e4567-e89b-12d3-a456-426614174000",
    "date": "2020-02-29",
    "time": "23:59:59.999999",
    "timetz": "01:02:03.4+05:30:15",
    "timestamp": "9999-12-31 23:59:59.5",
    "timestamptz": "0001-01-01 00:00:00+00",
    "interval": "1 year 2 mons -3 days 04:05:06.7",
    "json": '{"a": [1, null]}',
    "jsonb": '{"a": [1, null]}',
    "inet": "::1/64",
    "cidr": "10.0.0.0/8",
    "numrange": "(,1.5]",
    "tstzrange": "[2020-01-01,infinity)",
    "nummultirange": "{(,1.5],[2,3)}",
    "box": "(1,1),(0,0)",
    "hstore": 'a=>NULL, "b\\""=>"c, d"',
    "nested": '("(1,""a b"")","{x,NULL}",)',
}
TELLING = [
    b"\0",
    b"\xff" * 4,
    b"\x7f\xff\xff\xff",
    b"\x80\0\0\0",
    b"9" * 25,
    b"{" * 9,
    b" BC",
    b"NULL",
    *(bytes([b]) for b in b'"\\,{}[]()-+.:;=>'),
]


def damaged(rng, data, pieces):
    data = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        at, piece = rng.randint(0, len(data)), rng.choice([*pieces, rng.randbytes(1), b""])
        data[at : rng.choice([at, at + len(piece), at + 1, at + 4, len(data)])] = piece
    return bytes(data)


def decode(types, oid, data, binary):
    # In a block of exactly its size, so that the sanitizer sees a read of even one byte too many.
    exact = (ctypes.c_ubyte * len(data)).from_buffer_copy(data)
    return types.decode(oid, memoryview(exact).cast("B"), binary)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_decoder_gives_a_value_or_an_error_for_any_bytes(admin, name):
    rng, refused = random.Random(name), 0
    admin.execute("""create extension hstore; create type pair as (n int, s text);
        create type nested as (pair pair, list text[], at date)""")
    catalog = Catalog(ConnectOptions({}))
    names = [Name("type", None, name) for name in ("hstore", "nested")]
    with admin.transaction():
        admin.execute(BEFORE_QUESTION.decode())
        admin.execute(ABOUT_NAMES.decode(), catalog.parameters(names), cache=False)
        answer = admin.query_value(ABOUT_THE_REST.decode())
    types = catalog.types(Types(), catalog.read(names, answer).values())
    admin.execute(f"set bytea_output = {rng.choice(['hex', 'escape'])}")
    for value in (f"$1::{name}", f"array[[$1::{name}, null], [null, $1::{name}]]"):
        send = admin.query_value(f"select typsend::text from pg_type where oid = pg_typeof({value})", [SAMPLES[name]])
        sql = f"select x, pg_typeof(x)::oid, convert_to(format('%s', x), 'UTF8'), {send}(x) from (select {value} x) s"
        expected, oid, *forms = admin.query_one(sql, [SAMPLES[name]])
        for binary, whole in enumerate(forms):
            assert decode(types, oid, whole, binary) in (expected, NotImplemented)
            cut = [whole[:end] for end in range(len(whole))]
            for data in (*cut, *(damaged(rng, whole, TELLING) for _ in range(ROUNDS))):
                try:
                    decode(types, oid, data, binary)
                except (ValueError, ArithmeticError):  # what a query turns into DataError
                    refused += 1
    assert refused


def test_any_text_can_be_read_as_sql():
    rng, read = random.Random(0), 0
    pieces = [
        piece.encode() for piece in ("'", '"', "$", "$1", "$a$", "e'", "\\", "/*", "*/", "--", "\n", ";", "::", "é")
    ]
    for _ in range(10 * ROUNDS):
        text = damaged(rng, b"select $1::int, 'a''b', $x$ ; $x$ /* c */ from \"t\"; copy t to stdout", pieces)
        with contextlib.suppress(pqpool.ProgrammingError):
            sql = text.decode(errors="ignore")
            assert all(part in sql for part in lexer.split_statements(sql))
            assert len(lexer.statement_for(sql).mentions().literals) <= 2 * len(sql)
            assert len(lexer.statement_for(sql).without_literals) <= len(sql)
            read += 1
    assert read > ROUNDS


def test_the_decoder_of_anonymous_records_gives_a_value_or_an_error_for_any_bytes():
    rng, whole, refused = random.Random(0), b'(1,"a ""b"" \\\\",,"(x,y)")', 0
    assert decode(Types(), 2249, whole, False) == ("1", 'a "b" \\', None, "(x,y)")
    for _ in range(ROUNDS):
        try:
            decode(Types(), 2249, damaged(rng, whole, TELLING), False)
        except ValueError:
            refused += 1
    assert refused
