import contextlib

from django.core import signals
from django.db import connections

ONE = {"pqpool": {"size": 1, "wait": 2}}


def rows(sql, params=None, using="default"):
    with connections[using].cursor() as cursor:
        cursor.execute(sql, params)
        return cursor.fetchall() if cursor.description else cursor.rowcount


def value(sql, params=None, using="default"):
    return rows(sql, params, using)[0][0]


@contextlib.contextmanager
def request():
    """As Django's handlers mark one."""
    signals.request_started.send(None)
    try:
        yield
    finally:
        signals.request_finished.send(None)


def in_use():
    return connections["default"].pool.stats().in_use


def warm_up(work):
    for _ in range(4):
        with request():
            work()


@contextlib.contextmanager
def another_alias(wrapper):
    connections[wrapper.alias] = wrapper
    try:
        yield wrapper
    finally:
        wrapper.close()
        del connections[wrapper.alias]
