"""What a login trigger sets up holds for every borrower, or the pool is refused."""

import pytest

import pqpool
from tests.support.servers import pgbouncer

SHOWN = "select current_user::text, current_setting('statement_timeout'), current_setting('app.region', true)"
DIRECT = "set statement_timeout = '7s'; perform set_config('app.region', 'eu', false); set role member;"


@pytest.fixture
def at_login(admin):
    if admin.server_version < 170000:
        pytest.skip("this server has no login triggers; `make matrix SERVER=18` has one that does")
    admin.execute("create role member; create table logins (at timestamptz default now())")
    yield lambda body: admin.execute(f"""
        create function greet() returns event_trigger language plpgsql as $body$ begin {body} end $body$;
        create event trigger greeting on login execute function greet()""")
    admin.execute("drop event trigger if exists greeting")


@pytest.mark.parametrize(
    ("body", "is_restored"),
    [
        (DIRECT, True),
        (f"if session_user <> 'other' then insert into logins default values; {DIRECT} end if;", True),
        (f"execute $${DIRECT.replace('perform', 'select')}$$;", False),
        (DIRECT.replace("'app.region'", "concat_ws('.', 'app', 'region')"), False),
    ],
    ids=["direct", "with a write", "dynamic", "computed"],
)
def test_its_settings_hold(at_login, make_pool, caplog, body, is_restored):
    at_login(body)
    pool = make_pool()
    for _ in range(3):
        with pool.connection() as conn:
            assert conn.query_one(SHOWN) == ("member", "7s", "eu")
            conn.execute("reset role; set statement_timeout = 0; set app.region = us")
    assert ("login_trigger" not in pool.stats().discards) == ("'greeting'" not in caplog.text) == is_restored


def test_one_that_only_writes_costs_nothing(at_login, make_pool, server):
    at_login("insert into logins default values;")
    with pgbouncer(server, "transaction") as bouncer:
        for pool in (make_pool(), make_pool(bouncer)):
            for _ in range(3):
                pool.execute("set work_mem = '9MB'")
            assert pool.stats().connects == 1


def test_behind_a_pooler_one_that_sets_is_refused(at_login, make_pool, server):
    at_login(DIRECT)
    with pgbouncer(server, "transaction") as bouncer, pytest.raises(pqpool.Error, match=r"login trigger.*ALTER ROLE"):
        make_pool(bouncer)
