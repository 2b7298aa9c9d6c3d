"""PostgreSQL's types through SQLAlchemy's Core and ORM."""

import datetime as dt
import enum
import functools
import json
from decimal import Decimal

import pydantic
import pytest
import sqlalchemy as sa
from sqlalchemy import orm
from sqlalchemy.dialects import postgresql as pg

from tests.sqlalchemy.support import on_both_engines, url_of


class Size(enum.Enum):
    small = 1
    large = 2


class Base(orm.DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id = orm.mapped_column(sa.Integer, primary_key=True)
    size = orm.mapped_column(sa.Enum(Size))
    sizes = orm.mapped_column(pg.ARRAY(sa.Enum(Size)))
    tags = orm.mapped_column(pg.ARRAY(sa.Text))
    details = orm.mapped_column(pg.JSONB)
    total = orm.mapped_column(sa.Numeric(8, 2))
    window = orm.mapped_column(pg.TSTZRANGE)
    seats = orm.mapped_column(pg.INT4MULTIRANGE)
    lines = orm.relationship("Line")


class Line(Base):
    __tablename__ = "lines"
    id = orm.mapped_column(sa.Integer, primary_key=True)
    order_id = orm.mapped_column(sa.ForeignKey("orders.id"), index=True)


@on_both_engines
def test_the_orm_with_postgresqls_types_and_reflection(engines):
    engine = engines(pool_pre_ping=True)
    Base.metadata.create_all(engine)
    values = {
        "size": Size.small,
        "sizes": [Size.large, Size.small],
        "tags": ["a,b", None],
        "details": {"a,b": [1, "2"]},
        "total": Decimal("1.50"),
        "window": pg.Range(dt.datetime(2020, 1, 1, tzinfo=dt.timezone.utc), None),
        "seats": [pg.Range(1, 3), pg.Range(5, None)],
    }
    with orm.Session(engine) as session, session.begin():
        session.add_all([Order(**values, lines=[Line()]) for _ in range(5)] + [Order(details="text")])
    with orm.Session(engine) as session:
        found = sa.select(Order).where(
            Order.details[("a,b", 0)].as_integer() == 1, Order.tags.contains(["a,b"]), Order.size.in_([Size.small])
        )
        streamed = session.scalars(found.options(orm.selectinload(Order.lines)).execution_options(yield_per=2))
        seen = [({name: getattr(order, name) for name in values}, len(order.lines)) for order in streamed]
        assert (seen, session.get(Order, 6).details) == ([(values, 1)] * 5, "text")
    reflected = sa.Table("lines", sa.MetaData(), autoload_with=engine)
    assert [index.name for index in reflected.indexes] == ["ix_lines_order_id"]
    assert reflected.metadata.tables["orders"].c.size.type.enums == ["small", "large"]


@on_both_engines
def test_a_json_deserializer(engines):
    with engines(json_deserializer=functools.partial(json.loads, parse_float=Decimal)).connect() as conn:
        assert conn.scalar(sa.select(sa.cast([0.1], pg.JSONB))) == [Decimal("0.1")]


@on_both_engines
def test_an_array_of_a_type_that_pqpool_does_not_know(engines):
    with engines().connect() as conn:
        assert conn.scalar(sa.select(sa.cast(["08:00:2b:01:02:03"], pg.ARRAY(pg.MACADDR)))) == ["08:00:2b:01:02:03"]


@on_both_engines
def test_an_uncast_statement_stays_prepared_and_hstore_is_a_dict(admin, engines):
    admin.execute("create extension hstore; create table tagged (name text, tags hstore)")
    tagged = sa.table("tagged", sa.column("name"), sa.column("tags", sa.dialects.postgresql.HSTORE))
    with engines().begin() as conn:
        conn.execute(tagged.insert(), {"name": "a", "tags": {"k": None, "l": "v"}})
        for _ in range(5):
            found = conn.execute(sa.select(tagged.c.tags, tagged.c.tags["l"]).where(sa.text("name = :n")), {"n": "a"})
            assert found.one() == ({"k": None, "l": "v"}, "v")
        kept = "select count(*) from pg_prepared_statements where statement like 'SELECT tagged.tags%'"
        assert conn.exec_driver_sql(kept).scalar() == 1


@on_both_engines
def test_the_checklist_for_moving_over_is_true(engines, server):
    with pytest.raises(pydantic.ValidationError, match="scheme"):
        pydantic.PostgresDsn(str(url_of(server)))
    url = sa.make_url(str(pydantic.PostgresDsn(server))).set(drivername="postgresql+pqpool")
    with engines(url, connect_args={"settings": {"TimeZone": "Asia/Tokyo"}}).connect() as conn:
        assert conn.scalar(sa.select(sa.func.now())).utcoffset() == dt.timedelta(0)
        assert conn.exec_driver_sql("select '%%', $n % 2", {"n": 3}).one() == ("%%", 1)
        assert conn.execute(sa.text("select '%', :size"), {"size": Size.large}).one() == ("%", 2)


class Pair(sa.types.UserDefinedType):
    cache_ok = True

    def get_col_spec(self):
        return "pair"


class Wrapped(sa.TypeDecorator):
    impl, cache_ok = pg.HSTORE, True


@on_both_engines
@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (pg.HSTORE, {"a": "b"}),
        (Wrapped, {"a": None}),
        (pg.DOMAIN("numbers", pg.ARRAY(sa.Integer)), [1, 2]),
        (Pair, (1, "a")),
        (pg.INT4MULTIRANGE, [pg.Range(1, 3)]),
    ],
)
def test_several_objects_with_containers_are_added_at_once(admin, engines, kind, value):
    class Base(orm.DeclarativeBase):
        pass

    class Item(Base):
        __tablename__ = "items"
        id = orm.mapped_column(sa.Integer, primary_key=True)
        content = orm.mapped_column(kind)

    admin.execute("create extension hstore; create type pair as (n int, s text)")
    engine = engines()
    Base.metadata.create_all(engine)
    with orm.Session(engine) as session:
        session.add_all([Item(content=value), Item(content=value)])
        session.commit()
        assert session.scalars(sa.select(Item.content)).all() == [value] * 2
