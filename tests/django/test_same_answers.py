"""Each statement is run until it is prepared, and must give what Django's own backend gives."""

import enum
import ipaddress
import pickle
import uuid
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal

import psycopg
import pytest
from django.db import DataError, IntegrityError, ProgrammingError, connections, transaction
from django.db.models import Case, Count, F, Q, Sum, Value, When, Window, functions
from django.test import override_settings
from django.test.utils import CaptureQueriesContext
from hypothesis import given, settings
from hypothesis import strategies as st
from psycopg import sql
from psycopg.types.json import Jsonb
from psycopg.types.numeric import FloatLoader, Int2
from psycopg.types.range import Range
from psycopg.types.string import TextLoader

import pqpool
from tests.django.models import Author, Book
from tests.django.support import rows, value

MOMENT = datetime(2020, 10, 25, 1, 30, 0, 5, timezone.utc)


class Size(enum.IntEnum):
    LARGE = 3


def outcome(work, using):
    """Rolled back, so that both backends start from the same rows."""
    try:
        with transaction.atomic(using):
            answer = work(using)
            transaction.set_rollback(True, using)
        return repr(answer)
    except Exception as error:
        return type(error), getattr(error.__cause__, "sqlstate", None)


def check_same(work):
    expected = outcome(work, "stock")
    for _ in range(9):  # the server plans afresh for the first five uses
        assert outcome(work, "default") == expected
    return expected


TRAPS = [
    ("select age + %s, count(*) from author group by age + %s order by age + %s", [1, 1, 1]),
    ("select age > %s from author group by age > %s having count(*) > %s order by 1", [35, 35, 0]),
    ("select distinct age * %s from author order by age * %s", [2, 2]),
    ("select distinct on (age + %s) name from author order by age + %s, name", [1, 1]),
    ("select array_agg(distinct age + %s order by age + %s) from author", [1, 1]),
    ("select age is distinct from %s, age + %s from author group by age, age + %s order by age", [30, 1, 1]),
    ("select (select 1 where age > %s) from author group by (select 1 where age > %s) order by 1", [35, 35]),
    ("select a.values, age + %s from (select 1 as values, * from author) a group by 1, age + %s order by 2", [1, 1]),
    ("select name, age from author order by %s, name desc", [2]),
    ("select age, count(*) from author group by %s order by (%s) desc", [1, 1]),
    ("select %s is null, %s is null", [None, "a"]),
    ("select concat(%s, name, %s), count(%s) over () from author order by 1", ["<", None, "x"]),
    ("select jsonb_build_object(%s, %s), format('%%s', %s)", ["a", "b", "c"]),
    ("select interval %s, date %s, %s::interval day, (%s)::interval minute", ["1 day", "2020-01-01", "3", "4"]),
    ("select date %s::text, interval %s::text", ["2020-01-01", "1 day"]),
    ("select cast(%s as interval year), pg_typeof(%s)::text, pg_typeof((%s)::int2)::text", ["2", "a", 1]),
    ("set local application_name = %s", ["a'b"]),
    ("create table more (n int default %s, t varchar(%s) check (t <> %s))", [1, 5, "x"]),
    ("explain (costs off) select 1 where 1 = %s", [2]),
    (f"select count(*) from author where id in ({', '.join(['%s'] * 70_000)})", list(range(70_000))),
    *[(f"select id from author where id in ({', '.join(['%s'] * n)}) order by 1", [*range(n)]) for n in (1, 3, 200)],
    ("select id from author where name not in (%s, %s, %s) order by 1", ["Ann", None, "Bo"]),
    ("select id from author where (id, name) in ((%s, %s), (%s, %s))", [1, "Ann", 2, "Ann"]),
    ("select 16777216::real in (%s, %s)", [16777217, 0]),
    ("select id from author where id = %s or id = %s", [2**40, 10**30]),
    ("select id from author where name = %s", [1]),
    ("select id from author where age between %s and %s and %s order by 1 limit %s offset %s", [1, 35, True, 5, 1]),
    ("select 5 / %s, 5 / %s, 5 / %s, 1 -%s, 2 * %s ^ 2", [2, 2.0, Decimal(2), -1, -3]),
    ("select 1 * %s, 1 * %s, 1 * %s, 1 * %s", [1e300, float("nan"), Decimal("NaN"), Decimal("1E+3")]),
    ("select 0.1::real = %s, 0.1::float8 = %s", [0.1, 0.1]),
    ("select '%%s', %s -- %%s\n, '100%%'", ["a"]),
    ("select 'a %s', 1 /* %s */", [1, 2]),
    ("select $$ = %s$$, E'\\' = %s'", [1, 2]),
    ("select 1 = %(a)s, %(b)s, 2 = %(a)s", {"a": 1, "b": "x", "unused": 2}),
    ("select case when %(n)s::int > 0 then ln(%(n)s) end from author", {"n": 0}),
    ("select case when 0 = %s then null else mod(10, %s) end from author", [0, 0]),
    ("select 1 from author where %s::int <> 0 and age = mod(10, %s)", [0, 0]),
    ("select count(*) from author full join book on 1 = %s", [1]),
    ("select %s::float8", [-0.0]),
    *[("insert into spans values (%s, %s) returning *", [text] * 2) for text in ("3", "1:30", "1 day 2", "2 days")],
    ("update spans set days = %s returning days", ["3"]),
    ("select '100%'", None),
    ("select %s", []),
    ("select 1", [1]),
    ("select %(a)s", {}),
    ("select %s", {"a": 1}),
    ("select %s", "a"),
    ("select %s, %(a)s", [1]),
    ("select %d", [1]),
    ("select 1 where 'a' = %s", ["a\0"]),
    ("select 1 where 1 = %s", [object()]),
    ("select 1 where 1 = %s", [{"a": 1}]),
    ("select 1 = %s; select 2 = %s", [1, 1]),
    ("select from author", None),
    ("", None),
    ("insert into author (name, age) values (%s, %s), (%s, %s) returning name, age", ["D", None, 5, 1.5]),
    ("insert into author (name) values (%s)", ["x" * 21]),
    ("insert into author (name) values (%s) on conflict (name) where age > %s do update set age = %s", ["Bo", 1, 2]),
    ("update author set age = %s, name = name || %s where id = any(%s) returning age, name", [None, 1, [1, 2]]),
    ("select * from (values (%s, %s), (%s, %s)) v", ["a", 1, None, 2.5]),
    ("select id from book where data = %s or data -> %s = %s", ['{"n": 1, "k": "v"}', "n", Jsonb(2)]),
    ("select id from book where published > %s order by 1", ["2020-10-25 03:00+00"]),
    (sql.SQL("select {}, {} from author where id = %s").format(sql.Identifier("name"), sql.Literal("a\\'b")), [1]),
    (b"select 1 = %s", [1]),
]


def test_the_traps_of_binding(route, admin):
    admin.execute("create table spans as select null::interval day as days, null::interval minute to second as brief")
    for statement, params in TRAPS:
        expected = outcome(lambda using: rows(statement, params, using), "stock")  # noqa: B023
        for _ in range(2 if len(params or ()) > 1000 else 9):
            assert outcome(lambda using: rows(statement, params, using), "default") == expected, statement  # noqa: B023


def test_null_is_compared_as_its_literal_is(configure):
    configure(OPTIONS={"options": "-c transform_null_equals=on"})
    assert check_same(lambda using: value("select null::int = %s", [None], using)) == "True"


VALUES = [
    *(None, True, 0, -1, 2**31, -(2**31), 2**63, Int2(4), Size.LARGE, 1.5, -0.0, 1e-300, float("-inf")),
    *(Decimal("1.10"), Decimal("-5"), "", "it's", "back\\slash'", "é\N{SNOWMAN}", "%s $1", b"\0'\\", bytearray(b"a")),
    *(memoryview(b"ab"), psycopg.Binary(b"x"), date(1, 1, 1), time(1, 2, 3, 4), time(1, tzinfo=timezone.utc)),
    *(MOMENT, MOMENT.replace(tzinfo=None), timedelta(seconds=-59), timedelta(days=400, microseconds=1)),
    *(uuid.UUID(int=5), ipaddress.ip_address("::1"), ipaddress.ip_network("10.0.0.0/8"), Jsonb({"a": ["\\", None]})),
    *([], [1, None], [[2**40]], ["a,b", None, '"'], [1.5], [b"a"], [MOMENT], [timedelta(1)], (1, "a")),
    *(Range(1, 5), Range(MOMENT, None), Range(date(2020, 1, 1), None), Range(empty=True), {"a": "b"}),
]


def test_values_of_every_type_go_both_ways(library):
    for given_value in VALUES:
        # The first is written as a literal, and the second is bound.
        both = "select %s, v, v::text, pg_typeof(v)::text from (values (%s)) t (v)"
        check_same(lambda using: rows(both, [given_value] * 2, using))  # noqa: B023


def test_types_that_only_the_server_makes(library, admin):
    admin.execute("create type mood as enum ('ok'); create domain positive as int check (value > 0)")
    columns = """'ok'::mood, array['ok'::mood], 1::positive, a, row(1, null), '1 year 1 mon 50:00'::interval,
        '{"a": 1}'::json,
        '[1]'::jsonb, '10.0.0.1/8'::inet, 'a'::"char", 'a'::name, 'a'::char(3), 1::oid, 0.1::real, 'NaN'::numeric,
        '1'::money, point(1, 2), b'101', '{[1,2)}'::int4multirange, pg_sleep(0), 1.50::numeric(5, 2), 'a'::varchar(7)"""

    def described(using):
        with connections[using].cursor() as cursor:
            cursor.execute(f"select {columns} from author a where id = %s", [1])
            return cursor.fetchall(), [(*column, column.type_display) for column in cursor.description]

    assert "Decimal('1.50')" in check_same(described)


def test_a_description_follows_a_migration(library, admin):
    for width in (20, 30):
        admin.execute(f"alter table author alter name type varchar({width})")
        for _ in range(5):
            with connections["default"].cursor() as cursor:
                assert cursor.execute("select name from author").description[0].display_size == width


@pytest.mark.parametrize(("use_tz", "zone"), [(True, None), (True, "Europe/Paris"), (False, "America/New_York")])
def test_time_zones(library, configure, use_tz, zone):
    with override_settings(USE_TZ=use_tz, **{} if use_tz else {"TIME_ZONE": zone}):
        configure(TIME_ZONE=zone if use_tz else None)
        moments = (
            "select published, array[published], published::date, current_setting('TimeZone') from book order by 1"
        )
        assert (zone or "UTC") in check_same(lambda using: rows(moments, None, using))


QUERIES = [
    lambda books: books.filter(title__icontains="K 1").values(),
    lambda books: books.filter(author__name__in=["Ann", "Bo", "Di"], price__gte=Decimal("2.5")).values_list("id"),
    lambda books: books.filter(published__range=(MOMENT, MOMENT + timedelta(hours=2)), length__lt=timedelta()).values(),
    lambda books: books.filter(tags__contains=["t1"], data__n=1, labels__has_key="n", pages__overlap=(1, 3)).values(),
    lambda books: books.filter(Q(data__contains={"k": "v"}) & ~Q(title__regex=r"\d[^1]")).values("id")[1:3],
    lambda books: (
        books.annotate(n=F("price") + 1).values("n").annotate(Count("id")).filter(id__count__gt=0).order_by("n")
    ),
    lambda books: books.values(big=Case(When(price__gt=5, then=Value("y")))).annotate(s=Sum("price")).order_by("big"),
    lambda books: books.values(day=functions.TruncHour("published")).distinct().order_by("day"),
    lambda books: books.values(r=Window(functions.Lag("price", 1, Decimal(0)), order_by=F("id") * -1)),
    lambda books: books.values(c=functions.Concat("title", Value("'\\"), output_field=Book.title.field)),
    lambda books: books.select_for_update().select_related("author").values("author__name").iterator(2),
    lambda books: [books.filter(id__lt=3).update(price=F("price") * 1.5, data={"a": None}), *books.values()],
    lambda books: [books.filter(author__age=30).delete()],
    lambda books: [
        books.create(
            id=9, author_id=1, cover=b"\0", key=uuid.UUID(int=1), address="::1", length=timedelta(seconds=-59)
        ).id,
        *books.extra(select={"stored": "length::text"}).values(),
    ],
    lambda books: [
        len(books.bulk_create([Book(id=n, author_id=1, title="'", price=n, published=MOMENT) for n in (10, 11)])),
        books.bulk_update([Book(id=n, title=f"{n}") for n in (1, 10)], ["title"]),
        *books.values(),
    ],
]


@pytest.mark.parametrize("number", range(len(QUERIES)))
def test_warm_queries_of_the_orm(route, number):
    answer = check_same(lambda using: list(QUERIES[number](Book.objects.using(using).order_by("id"))))
    assert isinstance(answer, str) and answer != "[]"


def test_an_in_list_reaches_the_server_as_it_was_written(library):
    """The planner would count each repeat of a value."""
    asked = f"select current_query() from author where id in ({', '.join(['%s'] * 129)})"
    assert value(asked, list(range(129))).count("$") == 129


def test_the_orms_statements_stay_prepared(library, configure):
    configure(OPTIONS={"pqpool": {"size": 1}})
    for n in range(1, 40):
        with transaction.atomic():
            Author.objects.create(name=f"N{n}", age=n if n % 2 else None)
            Author.objects.filter(name__iexact=f"n{n}").update(age=F("age") + n)
            list(Book.objects.filter(id__in=range(5 + n % 4), published__lt=MOMENT + timedelta(n), price__gt=n / 2))
    kept = rows(
        "select statement, generic_plans + custom_plans from pg_prepared_statements where name ~ '^pqpool_[0-9]+$'"
    )
    uses = {
        verb: sum(count for text, count in kept if text.startswith(verb)) for verb in ("INSERT", "UPDATE", "SELECT")
    }
    assert min(uses.values()) > 25 and len({text for text, _ in kept}) <= 7, kept


@pytest.mark.parametrize("conforming", ["on", "off"])
def test_text_stays_text(configure, conforming):
    configure(OPTIONS={"options": f"-c standard_conforming_strings={conforming} -c escape_string_warning=off"})

    @settings(max_examples=150)
    @given(st.text("a'\\\"%s$1;-/*\nEé", max_size=8))
    def check(text):
        statement = "select %s, %s, %s, v from (values (%s)) t (v) where 'x' <> %s"
        assert rows(statement, [text, text.encode(), Jsonb(text), text, text])[0][::3] == (text, text)
        assert value("select %s::bytea", [text.encode()]) == text.encode()

    check()


def test_a_script_has_a_result_for_each_statement(route):
    def results(using):
        with connections[using].cursor() as cursor:
            cursor.execute("select 1, 'a'; update author set age = 1; select interval '1 day' from author")
            found = [cursor.fetchone(), cursor.nextset(), cursor.rowcount, cursor.description, cursor.nextset()]
            return [*found, cursor.fetchmany(2), cursor.rownumber, cursor.statusmessage, list(cursor), cursor.nextset()]

    assert "SELECT 3" in check_same(results)


def test_later_statements_of_a_transaction(route):
    def work(using):
        rows("set local intervalstyle = sql_standard", None, using)
        authors, author = Author.objects.using(using), Author.objects.using(using).get(id=1)
        author.save()
        seconds = value("select extract(epoch from %s)", [timedelta(seconds=-59)], using)
        return authors.filter(id=1).update(age=1), authors.filter(id=9).delete(), authors.exists(), seconds

    assert check_same(work) == "(1, (0, {}), True, Decimal('-59.000000'))"


def test_the_rest_of_psycopgs_cursor(library):
    def work(using):
        with connections[using].cursor() as cursor:
            composed = sql.SQL("select {}, {} from author").format(sql.Identifier("name"), sql.Literal("é\\'"))
            cursor.execute(composed.as_string(cursor))
            cursor.scroll(2)
            return cursor.fetchall(), list(cursor.stream("select id from author where id > %s order by 1", [1]))

    assert "Cy" in check_same(work)


def test_executemany_is_all_or_nothing(library):
    insert = "insert into book (author_id, title, price) values (%s, %s, %s)"
    with connections["default"].cursor() as cursor:
        cursor.executemany(insert, iter([(1, "a", None), (1, "b", 1.5), (1, "c", 2)]))
        assert cursor.rowcount == 3
        with pytest.raises(DataError):
            cursor.executemany(insert, [(1, "d", 1.5), (1, "e", 10**9)])
    assert Book.objects.count() == 9


def test_copy(route):
    def copy(using):
        with connections[using].cursor() as cursor:
            with cursor.copy("copy author (id, name, age) from stdin") as rows_in:
                rows_in.write("8\tc\t1\n")
                rows_in.write_row((7, "a\t\\\nb", None))
            count = cursor.rowcount
            with cursor.cursor.copy("copy (select name, age from author where id > %s) to stdout", [3]) as rows_out:
                rows_out.set_types(["text", "int4"])
                found = list(rows_out.rows())
            with cursor.copy("copy author to stdout (format csv)") as data:
                return count, found, b"".join(data)

    assert "('c', 1)" in check_same(copy)


def test_adapters_that_are_registered_with_a_connection_last_as_long_as_it(configure):
    for using in ("stock", "default"):
        connections[using].ensure_connection()
        connections[using].connection.adapters.register_loader("numeric", FloatLoader)
    assert check_same(lambda using: value("select 1.5", None, using)) == "1.5"
    connections["default"].close()
    assert repr(value("select 1.5")) == "Decimal('1.5')"


def test_copy_writes_each_value_as_its_given_type(configure, admin):
    def copied(using):
        with connections[using].cursor() as cursor:
            with cursor.copy("copy documents from stdin") as copy:
                copy.set_types(["jsonb"])
                for document in ([], "12", {"a": 1}, None):
                    copy.write_row([document])
            return rows("select body::text from documents", None, using)

    admin.execute("create table documents (body jsonb)")
    assert check_same(copied) == repr([("[]",), ('"12"',), ('{"a": 1}',), (None,)])


@pytest.mark.parametrize(
    ("type_", "text"),
    [("uuid", str(uuid.UUID(int=7))), ("numeric", "0.0000000001"), ("float8", "Infinity"), ("date", "infinity")],
)
def test_a_users_loader_gets_the_servers_text(configure, type_, text):
    def load(using):
        with connections[using].cursor() as cursor:
            cursor.adapters.register_loader(type_, TextLoader)
            return cursor.execute(f"select '{text}'::{type_}, array['{text}'::{type_}]").fetchone()

    assert check_same(load) == repr((text, [text]))


@pytest.mark.parametrize("use_tz", [True, False])
def test_moments_after_set_time_zone_and_in_the_repeated_hour(configure, use_tz):
    def read(using):
        rows("set time zone 'Europe/Berlin'", None, using)
        return rows("select t, array[t] from (values ('2020-10-25 00:30Z'::timestamptz), (%s)) v (t)", [MOMENT], using)

    with override_settings(USE_TZ=use_tz, TIME_ZONE="Europe/Berlin"):
        configure()
        assert "datetime" in check_same(read)
        assert "datetime" in check_same(lambda using: rows("select %s::timestamptz", [MOMENT], using))


@pytest.mark.parametrize("number", [-(2**31), 2**31, -(2**63), 2**63, -(2**15)])
def test_the_least_integer_can_be_negated(configure, number):
    assert check_same(lambda using: int(value("select - %s", [number], using))) == repr(-number)


def test_the_log_of_queries_has_their_values(library):
    def logged(using):
        with CaptureQueriesContext(connections[using]) as queries:
            Book.objects.using(using).filter(title="it's \\", id__in=[1, 2, -3], published=MOMENT, cover=None).count()
        return queries[0]["sql"]

    assert "IN (1, 2,  -3)" in check_same(logged)


def test_an_error_is_djangos_with_a_cause_of_both_drivers(library):
    texts = []
    for using in ("stock", "default"):
        with pytest.raises(IntegrityError) as duplicate:
            Author.objects.using(using).create(name="Ann")
        with pytest.raises(ProgrammingError) as mistake:
            rows("select\n nmae from author", None, using)
        texts.append([str(duplicate.value), str(mistake.value)])
    assert texts[0] == texts[1]
    for cause in (duplicate.value.__cause__, pickle.loads(pickle.dumps(duplicate.value.__cause__))):
        assert isinstance(cause, psycopg.errors.UniqueViolation) and isinstance(cause, pqpool.errors.UniqueViolation)
        assert (cause.sqlstate, cause.diag.constraint_name, str(cause)) == ("23505", "author_name_key", texts[0][0])
