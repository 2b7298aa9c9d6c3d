"""What django-pgtrigger's documentation promises, where that depends on the connection."""

import contextlib

import pgtrigger
import pytest
from django.db import DatabaseError, transaction

from libraries.models import Item

pytestmark = pytest.mark.django_db(transaction=True)

URI = "libraries.Item:protect"


@contextlib.contextmanager
def protection(**options):
    with pgtrigger.Protect(name="protect", operation=pgtrigger.Update, **options).register(Item):
        Item.objects.create(key="a")
        pgtrigger.install(URI)
        yield
        pgtrigger.uninstall(URI)


def refused():
    return pytest.raises(DatabaseError, match="Cannot update")


def test_a_trigger_with_a_condition():
    with protection(condition=pgtrigger.Q(new__note="it's")):
        Item.objects.update(note="other")
        with refused():
            Item.objects.update(note="it's")


@pytest.mark.parametrize("block", [contextlib.nullcontext, transaction.atomic], ids=["bare", "atomic"])
def test_a_trigger_is_ignored_only_inside_the_block(block):
    with protection():
        with refused(), block():
            with pgtrigger.ignore(URI):
                assert Item.objects.update(count=1) == 1
                assert [it.count for it in Item.objects.filter(key="a")] == [1]
            ignored = True
            Item.objects.update(count=2)
        assert ignored


def test_a_deferred_trigger_runs_at_the_commit_or_when_asked():
    with protection(when=pgtrigger.After, timing=pgtrigger.Deferred):
        with refused(), transaction.atomic():
            updated = Item.objects.update(count=1)
        assert updated == 1
        with transaction.atomic():
            pgtrigger.constraints(pgtrigger.Immediate, URI)
            with refused(), transaction.atomic():
                Item.objects.update(count=1)
