"""A server or proxy either works in full, or is refused with the cause and the way out."""

import pytest

import pqpool
from pqpool.testing import temporary_server
from tests.support.helpers import eventually, warm
from tests.support.relay import READY, Link, batches, message, relay, sql_of, with_sql
from tests.support.servers import pgpool

TENANTS = """create role member; create table t (tenant text); insert into t values ('a'), ('b');
    grant all on t to member; alter table t enable row level security;
    create policy own on t using (tenant = current_setting('app.tenant', true))"""
AS_A = {"role": "member", "app.tenant": "a"}


@pytest.fixture
def through(server, cleanup):
    return lambda link_type: cleanup.enter_context(relay(server.port, link_type))


@pytest.fixture(scope="module")
def cluster():
    with temporary_server() as primary, pqpool.connect(primary) as conn:
        conn.execute(TENANTS)
        with temporary_server(standby_of=primary) as standby:
            yield primary, standby


def serves_a_tenant(conninfo, **options):
    with pqpool.Pool.create(conninfo, size=2, timeout=15, **options) as pool:
        for _ in range(6):
            assert pool.query("select tenant from t", settings=AS_A) == [("a",)]
            with pool.transaction(settings=AS_A) as conn:
                assert conn.query("select tenant from t") == conn.query("update t set tenant = 'a' returning tenant")
            assert len(pool.query("select tenant from t")) == 2
        return pool.stats().replaced == 0


@pytest.mark.parametrize(
    "config",
    [
        "load_balance_mode = on",
        "load_balance_mode = on\nstatement_level_load_balance = on",
        "load_balance_mode = on\nrelcache_query_target = load_balance_node",
        "load_balance_mode = off\nmemory_cache_enabled = on\nmemqcache_oiddir = '{folder}/oids'",
    ],
)
def test_pgpool_is_refused_where_it_routes_reads(cluster, config):
    with pgpool(*cluster, extra=config.format(folder=cluster[0].folder)) as conninfo:
        for options in [{}, {"pooler": True}] * 4:  # it draws a server for each connection
            with pytest.raises(pqpool.ConnectError, match=r"pgpool-II.*Turn off its load_balance_mode"):
                pqpool.Pool.create(conninfo, size=1, **options)
        with pytest.raises(pqpool.ConnectError, match="pgpool-II"):
            pqpool.connect(conninfo)


def test_it_works_where_it_does_not(cluster):
    with pgpool(*cluster, extra="load_balance_mode = off") as conninfo:
        assert serves_a_tenant(conninfo)


def test_it_is_refused_once_it_is_restarted_to_route_reads(cluster, cleanup):
    with pgpool(*cluster, extra="load_balance_mode = off") as conninfo:
        pool = cleanup.enter_context(pqpool.Pool.create(conninfo, size=2, wait=0.5))
        assert pool.query("table t", settings=AS_A) == [("a",)]
    port = int(pqpool.Conninfo.parse(conninfo)["port"])
    with pgpool(*cluster, extra="load_balance_mode = on", port=port):
        eventually(lambda: "load_balance_mode" in refusal_by(pool))


def refusal_by(pool):
    with pytest.raises(pqpool.OperationalError) as refused:
        pool.query("table t", settings=AS_A)
    return str(refused.value)


def test_also_if_plans_have_to_be_discarded(cluster, cleanup):
    admin = cleanup.enter_context(pqpool.connect(cluster[0]))
    admin.execute("""create function who() returns text immutable return current_setting('app.who');
        create function f() returns text language plpgsql as 'begin return who(); end'""")
    cleanup.callback(admin.execute, "drop function who, f")
    with pgpool(*cluster, extra="load_balance_mode = off") as conninfo, pqpool.Pool.create(conninfo, size=1) as pool:
        assert [pool.query_value("select f()", settings={"app.who": who}) for who in "abcdefgh"] == list("abcdefgh")


def test_vetting_logs_no_error(server, proxy, make_pool):
    before = len((server.folder / "log").read_text())
    make_pool(proxy.conninfo)
    assert b"pg_locks" in proxy.sent
    assert "ERROR" not in (server.folder / "log").read_text()[before:]


class AnswersUnlisten(Link):
    """As PgDog does, it follows its answer to UNLISTEN with a ReadyForQuery."""

    hides_pid = True

    def answer(self, answer):
        return [answer, READY + b"T"] if answer.endswith(b"UNLISTEN\0") else [answer]


class IgnoresDiscard(Link):
    """It gives the right answer, but the server never sees the statement."""

    hides_pid = True

    def request(self, request):
        return [with_sql(request, b"discard temp", b"discard plans")]


@pytest.mark.parametrize("options", [{}, {"pooler": True}, {"pooler": False}])
@pytest.mark.parametrize("link_type", [AnswersUnlisten, IgnoresDiscard])
def test_a_proxy_that_answers_the_reset_itself_is_refused(through, make_pool, link_type, options):
    with pytest.raises(pqpool.ConnectError, match=r"PgDog.*pooler=True and reset=False"):
        make_pool(through(link_type), **options)


def test_the_way_out_works(through, make_pool, table):
    pool = make_pool(through(AnswersUnlisten), pooler=True, reset=False)
    assert warm(pool, "select $1::int", [7]) == [(7,)]
    with pytest.raises(pqpool.errors.UndefinedTable):
        pool.execute("insert into missing values (1)")
    with pytest.raises(pqpool.CommitUnknown, match="out of step"):
        pool.execute("unlisten *")


class SplitsReads(Link):
    """As PgCat does, it chooses a server for each transaction, by the last statement that is parsed before its Sync."""

    hides_pid = True

    def open(self, start_up):
        start_up = start_up.replace(b"options\0", b"not.set\0")  # which it ignores
        self.replica = self.dial(self.relay.replica, start_up)
        next(batch for batch in batches(self.replica) if batch and batch[-1].startswith(READY))
        self.waiting, self.asked, self.answered, self.is_idle, self.only_reads = [], [start_up], [], True, False
        super().open(start_up)
        self.primary = self.server
        self.pass_answers_of(self.replica)

    def request(self, request):
        self.waiting.append(request)
        if (sql := sql_of(request)) is not None:
            self.only_reads = all(part.lstrip().startswith(b"select") for part in sql.split(b";"))
        if request[:1] not in b"SQX":
            return []
        if self.is_idle and len(self.asked) == len(self.answered):
            self.server = self.replica if self.only_reads else self.primary
        self.asked.append(request)
        waiting, self.waiting = self.waiting, []
        self.server.sendall(b"".join(waiting))
        return []

    def answer(self, answer):
        if answer.startswith(READY):
            self.is_idle = answer.endswith(b"I")
            self.answered.append(answer)
        return [answer]


def test_a_transaction_that_begins_with_a_read_gets_the_primary(cluster, cleanup):
    conninfo = cleanup.enter_context(relay(cluster[0].port, SplitsReads))
    conninfo.replica = cluster[1].port
    assert serves_a_tenant(conninfo)
    with pqpool.connect(conninfo) as conn:
        assert warm(conn, "select pg_is_in_recovery()") == [(True,)], "the relay must split"
        with conn.transaction():
            assert conn.query("select pg_is_in_recovery()") == [(False,)]


class SaysThirteen(Link):
    def answer(self, answer):
        return [message(b"S", b"server_version\x0013.16\0") if answer[5:20] == b"server_version\0" else answer]


class LacksACatalog(Link):
    def request(self, request):
        return [with_sql(request, b"pg_catalog.pg_language", b"pg_catalog.pg_missing")]


class LacksTheRest(Link):
    def request(self, request):
        return [with_sql(request, b"pg_catalog.pg_depend", b"pg_catalog.pg_missing")]


def test_an_old_server_is_refused(through, make_pool):
    with pytest.raises(pqpool.ConnectError, match=r"needs PostgreSQL 14 or later, and this server's version is 13\.16"):
        make_pool(through(SaysThirteen))


def test_so_is_one_that_lacks_the_basic_catalog(through, make_pool):
    with pytest.raises(pqpool.ConnectError, match=r"needs the system catalog of PostgreSQL 14.*pg_missing"):
        make_pool(through(LacksACatalog))


def test_one_that_lacks_only_what_the_cache_asks_works_without_it(through, make_pool, table):
    pool = make_pool(through(LacksTheRest))
    with pool.transaction() as conn:
        assert warm(conn, "insert into t values ($1) on conflict do nothing", [1.0]) == []
    assert (warm(pool, "select id from t"), pool.stats().replaced) == ([(1,)], 0)


class DropsTheRole(Link):
    """As a server from before November 2024 does, at SET SESSION AUTHORIZATION DEFAULT."""

    def request(self, request):
        return [with_sql(request, b"set session authorization default", b"set role none")]


@pytest.mark.parametrize("source", ["settings", "options", "alter role"])
def test_a_start_up_role_outlives_the_reset(admin, cleanup, through, make_pool, source):
    cleanup.callback(admin.execute, "alter role postgres reset role")
    admin.execute(TENANTS + "; alter role postgres set role member" * (source == "alter role"))
    conninfo = through(DropsTheRole) + " options='-c role=member'" * (source == "options")
    pool = make_pool(conninfo, settings={"role": "member"} if source == "settings" else {})
    for _ in range(3):
        assert pool.query("select current_user::text, count(*), random() < 2 from t") == [("member", 0, True)]


@pytest.mark.parametrize("source", ["url", "options", "environment", "database"])
def test_another_encoding_is_refused_where_the_server_would_not_convert(admin, server, cleanup, monkeypatch, source):
    admin.execute("create database legacy encoding SQL_ASCII template template0 locale 'C'")
    cleanup.callback(admin.execute, "drop database legacy with (force)")
    legacy = asking = server.removesuffix("postgres") + "legacy"
    if source == "environment":
        monkeypatch.setenv("PGCLIENTENCODING", "LATIN1")
    elif source == "database":
        admin.execute("alter database legacy set client_encoding = LATIN1")
    else:
        asking += "?client_encoding=LATIN1" if source == "url" else "?options=-c%20client_encoding%3DLATIN1"
    with pytest.raises(pqpool.ConnectError, match=r"(?i)client_encoding is LATIN1, but a SQL_ASCII database"):
        pqpool.Pool.create(asking, size=1)
    for conninfo in (legacy + "?client_encoding=utf-8", server + "?client_encoding=LATIN1"):
        with pqpool.connect(conninfo) as conn:
            assert conn.query_value("select $1::text", ["é€"]) == "é€"
