"""The execution option `pqpool_settings` holds for its checkouts, and for no others."""

import contextlib

import pytest
import sqlalchemy as sa
from sqlalchemy import orm

from tests.sqlalchemy.support import WHO, on_both_engines, url_of


@on_both_engines
def test_settings_hold_across_a_sessions_commits_and_for_nobody_else(engines, admin, server, proxy):
    engine, who = engines(url_of(server, proxy.port)), sa.text(f"select {WHO}")
    option = {"pqpool_settings": {"app.who": "acme"}}
    sessions = [orm.Session(engine.execution_options(**option))]
    if sa.__version__ >= "2.1":
        sessions.append(orm.Session(engine, execution_options=option))
    for session in sessions:
        for end in (session.commit, session.rollback, session.close):
            assert session.scalar(who) == "acme"
            end()
            with engine.connect() as conn:
                assert conn.scalar(who) == ""
    with engine.execution_options(**option).connect() as conn:
        conn.execution_options(pqpool_settings={"app.who": "acme", "work_mem": "9MB"})
        both = sa.text(f"select {WHO}, current_setting('work_mem')")
        assert proxy.round_trips(lambda: conn.execute(both)) == 1
        conn.rollback()
        assert conn.execute(both).one() == ("acme", "9MB")
        with pytest.raises(sa.exc.ArgumentError, match="whole checkout"):
            conn.execute(who, execution_options={"pqpool_settings": {"app.who": "other"}})
    with engine.execution_options(**option).connect() as conn:
        conn.invalidate()
        assert conn.scalar(who) == "acme"
    with (
        engine.execution_options(**option).connect() as conn,
        pytest.raises(sa.exc.ArgumentError, match=r"'app\.who' too"),
    ):
        conn.execution_options(pqpool_settings={"work_mem": "9MB"})
    sa.event.listen(engine, "checkout", lambda connection, *_: connection.cursor().execute("select"))
    with engine.connect() as conn, pytest.raises(sa.exc.InvalidRequestError, match="`checkout` handler"):
        conn.execution_options(**option)


@on_both_engines
def test_an_engines_settings_hold_on_its_raw_connections(engines):
    def who(engine):
        with contextlib.closing(engine.raw_connection()) as raw:
            return raw.cursor().execute(f"select {WHO}").fetchone()[0]

    engine = engines()
    acme = engine.execution_options(pqpool_settings={"app.who": "acme"})
    other = acme.execution_options(pqpool_settings={"app.who": "other"})
    own = engines(execution_options={"pqpool_settings": {"app.who": "own"}})
    found = [who(each) for each in (acme, engine, other, acme.execution_options(logging_token="a"), own)]
    assert found == ["acme", "", "other", "acme", "own"]
    with pytest.raises(sa.exc.ArgumentError, match=r"'app\.who' too"):
        acme.execution_options(pqpool_settings={"work_mem": "9MB"}).connect()
    with acme.connect() as conn:  # on the only connection, which the refusal has given back
        conn.execution_options(pqpool_settings={"app.who": "other"}).invalidate()
        assert conn.exec_driver_sql(f"select {WHO}").scalar() == "other"
    earlier = engine.execution_options(logging_token="a")
    engine.update_execution_options(pqpool_settings={"app.who": "later"})
    assert who(earlier) == "later"
