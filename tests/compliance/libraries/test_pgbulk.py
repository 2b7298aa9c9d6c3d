"""What django-pgbulk's documentation promises."""

from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pgbulk
import pytest
from asgiref.sync import async_to_sync
from django.db import IntegrityError, transaction
from django.db.models import F

from libraries.models import Item

pytestmark = pytest.mark.django_db(transaction=True)

VALUES = {
    "note": "it's 100% \\N\té\n",
    "price": Decimal("12.50"),
    "ratio": 0.1,
    "is_sold": True,
    "day": date(2020, 2, 29),
    "moment": datetime(2020, 1, 2, 3, 4, 5, 6, timezone.utc),
    "span": timedelta(days=1, microseconds=2),
    "token": UUID(int=7),
    "data": {"a": [1, None, "%s"]},
    "blob": b"\0\xff\\",
    "sizes": [1, 2],
}
each_field = pytest.mark.parametrize("field", VALUES)
each_format = pytest.mark.parametrize("binary", [False, True], ids=["text", "binary"])


def items(**counts):
    return [Item(key=key, count=count) for key, count in counts.items()]


def stored(field="count"):
    return dict(Item.objects.values_list("key", field))


def test_upsert_tells_created_from_updated():
    assert pgbulk.upsert(Item, items(a=1), ["key"]) is None
    result = pgbulk.upsert(Item, items(a=2, b=3), ["key"], ["count"], returning=True)
    assert ([it.key for it in result.updated], [it.key for it in result.created]) == (["a"], ["b"])
    assert stored() == {"a": 2, "b": 3}


def test_upsert_with_no_fields_only_inserts():
    Item.objects.create(key="a", count=1)
    pgbulk.upsert(Item, items(a=2, b=3), ["key"], [])
    assert stored() == {"a": 1, "b": 3}


def test_upsert_with_an_expression():
    for _ in range(8):  # often enough to be prepared
        pgbulk.upsert(Item, items(a=1), ["key"], [pgbulk.UpdateField("count", expression=F("count") + 2)])
    assert stored() == {"a": 15}


def test_unchanged_rows_are_ignored():
    a, b = Item.objects.bulk_create(items(a=1, b=2))
    options = {"returning": ["key"], "ignore_unchanged": True}
    assert [it.key for it in pgbulk.upsert(Item, items(a=1, b=3), ["key"], ["count"], **options)] == ["b"]
    assert [it.key for it in pgbulk.update(Item, [a, b], ["count"], **options)] == ["b"]


def test_more_values_than_a_statement_can_bind():
    pgbulk.upsert(Item, [Item(key=str(number), **VALUES) for number in range(5500)], ["key"])
    assert Item.objects.filter(**VALUES).count() == 5500


@each_field
def test_upsert_keeps_a_value(field):
    pgbulk.upsert(Item, [Item(key="a", **{field: VALUES[field]}), Item(key="b")], ["key"])
    assert stored(field) == {"a": VALUES[field], "b": None}


@each_field
def test_update_keeps_a_value(field):
    a, b = Item.objects.bulk_create([Item(key="a"), Item(key="b", **VALUES)])
    setattr(a, field, VALUES[field])
    setattr(b, field, None)
    pgbulk.update(Item, [a, b], [field])
    assert stored(field) == {"a": VALUES[field], "b": None}


def test_returning_gives_each_type():
    (row,) = pgbulk.upsert(Item, [Item(key="a", **VALUES)], ["key"], returning=True)
    (again,) = pgbulk.update(Item, Item.objects.all(), returning=True)
    wanted = VALUES | {"data": '{"a": [1, null, "%s"]}'}  # Django leaves JSON to its field
    assert [{field: getattr(it, field) for field in VALUES} for it in (row, again)] == [wanted, wanted]


@each_format
@each_field
def test_copy_keeps_a_value(field, binary):
    pgbulk.copy(Item, [Item(key="a", **{field: VALUES[field]}), Item(key="b")], ["key", "count", field], binary=binary)
    assert stored(field) == {"a": VALUES[field], "b": None}


@each_format
def test_a_failed_copy_leaves_nothing(binary):
    with pytest.raises(Exception, match="duplicate key"):
        pgbulk.copy(Item, items(a=1) * 2, ["key", "count"], binary=binary)
    assert stored() == {}


@each_format
def test_a_copy_is_part_of_its_transaction(binary):
    with pytest.raises(IntegrityError), transaction.atomic():
        pgbulk.copy(Item, items(a=1), ["key", "count"], binary=binary)
        Item.objects.create(key="a")
    assert stored() == {}


def test_the_async_functions():
    async_to_sync(pgbulk.acopy)(Item, items(a=1), ["key", "count"])
    async_to_sync(pgbulk.aupsert)(Item, items(a=2, b=3), ["key"])
    async_to_sync(pgbulk.aupdate)(Item, [Item(pk=stored("pk")["b"], count=4)], ["count"])
    assert stored() == {"a": 2, "b": 4}
