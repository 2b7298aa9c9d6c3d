"""Lets one test, written as blocking code, drive either kind of engine."""

import asyncio
import functools

import pytest
import sqlalchemy as sa
from sqlalchemy.util import greenlet_spawn

PID = sa.text("select pg_backend_pid()")
WHO = "coalesce(current_setting('app.who', true), '')"


def url_of(server, port=None):
    return sa.make_url(server).set(drivername="postgresql+pqpool", port=port or server.port)


def on_both_engines(test):
    """Runs a blocking test on each kind of engine; the asyncio one through SQLAlchemy's greenlet bridge."""

    @pytest.mark.parametrize("engines", ["blocking", "asyncio"], indirect=True)
    @functools.wraps(test)
    def run(**fixtures):
        if fixtures["engines"].is_async:
            asyncio.run(greenlet_spawn(test, **fixtures))
        else:
            test(**fixtures)

    return run


def on_driver(engines, connection, work):
    return connection.run_async(work) if engines.is_async else work(connection.driver_connection)


def run_at(event, engine, *statements):
    def handler(connection, *_):
        for sql in statements:
            connection.cursor().execute(sql)
        connection.commit()

    sa.event.listen(engine, event, handler)
    return handler
