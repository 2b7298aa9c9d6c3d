"""The suites of a direct connection, behind PgBouncer, with a careless psycopg client on the same backends."""

import contextlib
import threading

import psycopg
import pytest

import pqpool
from tests.client import test_bulk, test_queries, test_streams, test_transactions
from tests.lending import test_settings
from tests.session import test_clean_lend, test_random_migrations, test_statement_cache
from tests.session.guard import test_migrations, test_pipelines, test_retyping, test_what_is_kept
from tests.session.guard.migrations import AFRESH, MIGRATIONS, PATH
from tests.session.guard.ways import WAYS, is_allowed
from tests.session.plain import test_writes
from tests.support.faces import FACES
from tests.support.helpers import in_background, warm
from tests.support.servers import keeps_names, pgbouncer

ONLY_DIRECT = {
    # They count one backend's prepared statements; poolers/test_prepared.py has their like.
    "test_a_statement_is_cached_with_or_without_casts_and_each_int_size_apart",
    "test_statements_stay_prepared_in_every_kind_of_call",
    "test_statements_stay_prepared_under_an_old_snapshot",
    "test_a_pipeline_with_its_own_transactions_is_prepared_and_one_round_trip",
    "test_a_migration_that_was_rolled_back_leaves_them_prepared_too",
    "test_what_is_kept_prepared_is_bounded_in_bytes",
    "test_a_role_with_few_privileges_has_its_statements_prepared",
    "test_the_drivers_statements_survive_and_are_shared",
    "test_they_do_show_without_any_one_check",
    "test_a_function_that_is_truly_immutable_leaves_other_statements_prepared",
    "test_eviction_frees_the_servers_memory",
    # They need the same backend from one borrow to the next, or for a connection outside a pool.
    "test_without_the_reset_the_same_check_sees_the_state",
    "test_a_temporary_table_hides_the_real_one_at_once",
    "test_a_temporary_table_that_a_cached_call_makes_is_noticed",
    "test_notifications_arrive_in_order_and_a_lost_connection_raises",
    "test_they_follow_a_borrow_to_another_connection",
    "test_a_tenants_request_takes_one_round_trip_and_stays_prepared",
    # A failure outside any transaction block lets the backend go.
    "test_a_pipeline_does_what_its_statements_would_do_one_by_one",
    # The reset is sent in front as well, fails otherwise, or is run as another role.
    "test_a_borrow_that_sends_nothing_needs_no_reset",
    "test_everyday_writes_need_no_reset",
    "test_dropped_statements_are_prepared_again",
    "test_after_a_failed_reset_nothing_runs_on_the_dirty_connection",
    "test_a_reset_that_always_fails_is_refused_by_create_or_else_gives_clean_lends",
    "test_a_setup_that_cannot_hold_is_refused",
    "test_a_setup_that_leaves_a_transaction_open_is_refused_without_a_reset_too",
}
GUARD = (test_migrations, test_retyping, test_pipelines, test_what_is_kept)
SUITES = (test_clean_lend, test_transactions, test_statement_cache, *GUARD, test_bulk, test_queries, test_streams)
CACHING = (test_random_migrations, test_writes)
for suite in (*SUITES, *CACHING, test_settings):
    globals().update(
        {name: it for name, it in vars(suite).items() if name.startswith("test_") and name not in ONLY_DIRECT}
    )
KEPT_STATEMENTS = {name for suite in (test_statement_cache, *GUARD, *CACHING) for name in vars(suite)}
left_prepared, charges = test_clean_lend.left_prepared, test_streams.charges


@pytest.fixture(params=["session", "transaction"])
def mode(request):
    if request.node.originalname in KEPT_STATEMENTS and not keeps_names(request.param):
        pytest.skip("this pooler keeps no prepared statements; `make matrix PGBOUNCER=1.24` has one that does")
    return request.param


@pytest.fixture
def face(mode):
    made = FACES["threads" if mode == "session" else "uvloop"]()
    yield made
    made.stop()


@pytest.fixture
def server(shared_server, admin, mode):
    def meddle():
        while not stop.wait(0.01):
            with contextlib.suppress(psycopg.OperationalError, psycopg.errors.InvalidSqlStatementName):
                with psycopg.connect(
                    bouncer, autocommit=True, prepare_threshold=0 if bouncer.keeps_names else None
                ) as conn:
                    while not stop.wait(0.003):
                        conn.execute("select set_config('work_mem', '77MB', false)")

    stop = threading.Event()
    with pgbouncer(shared_server, mode, 12) as bouncer:
        meddler = in_background(meddle)
        try:
            yield bouncer
        finally:
            stop.set()
            meddler.result()


def is_kept(pool, sql, params):
    """Whether the backend that runs it has it prepared."""
    with pool.transaction() as conn:
        conn.query(sql, params)
        kept = "select exists(select from pg_prepared_statements where starts_with(statement, $1))"
        return conn.query_value(kept, [f"{sql}\n-- pqpool"], cache=False)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("change", MIGRATIONS)
def test_a_migration_gives_neither_a_wrong_answer_nor_an_error(admin, server, change, way):
    schema, sql, params, migration, _ = MIGRATIONS[change]
    admin.execute(f"create schema front; create table log (n int); {schema}")
    with pqpool.Pool.create(server, size=1, settings=PATH | {"TimeZone": "America/New_York"}) as pool:
        before = warm(pool, sql, params)
        assert is_kept(pool, sql, params) == (change not in AFRESH)
        assert is_allowed(way(pool, lambda: admin.execute(migration), sql, params), before, change, way)
        warm(pool, sql, params)
        assert pool.stats().replaced <= ("function" in migration)
