"""A write that can change only rows and sequences needs no reset, and no other passes for one."""

import pytest

import pqpool
from pqpool import errors
from tests.session.plain.support import MARK, SETS, TRUE, resets_during
from tests.support.helpers import LIBPQ_LOSES_ITS_PLACE, backends, eventually, in_background, warm

SCHEMA = f"""create role member login; alter default privileges grant all on tables to member;
    alter default privileges grant all on sequences to member;
    create table t (id serial primary key, n int); create table u (id int, n int); insert into t (n) values (0);
    create function mark() {TRUE}; create function marks(int) {TRUE};
    create function on_change() returns trigger {MARK.format("new").replace("immutable", "")}"""
INSERT, UPDATE, DELETE = "insert into t (n) values (1)", "update t set n = n + 1", "delete from t where id > 1"
UPSERT = "insert into t values (1, 1) on conflict (id) do update set n = 2"
PARTITIONS = "create table p (n int) partition by list (n); create table leaf partition of p default"
POLICY = "alter table t enable row level security; create policy p on t using (true)"


def trigger(event, table="t", each="row"):
    return f"create trigger on_change {event} on {table} for each {each} execute function on_change()"


def cascade(action):
    watch = trigger("after update or delete", "u", "statement")
    return f"alter table u add foreign key (id) references t {action}; {watch}"


# What there is at first; a write; and what makes it change the session.
TRICKS = {
    "a trigger": ("", INSERT, trigger("before insert")),
    "a statement's trigger": ("", DELETE, trigger("after delete", each="statement")),
    "a trigger that is replaced": (
        trigger("before delete"),
        UPDATE,
        trigger("before update").replace("create", "create or replace"),
    ),
    "an update's trigger in an upsert": ("", UPSERT, trigger("before update")),
    "a deferred trigger": (
        "",
        INSERT,
        "create constraint trigger late after insert on t initially deferred for each row execute function on_change()",
    ),
    "a rule": ("", UPDATE, f"create rule r as on update to t do also insert into u values (length({SETS}))"),
    "a cascade of deletes": ("", f"with made as ({INSERT}) {DELETE}", cascade("on delete cascade")),
    "a cascade of updates": ("", "update t set id = -id", cascade("on update set null")),
    "a default": ("", "insert into u (id) values (1)", f"alter table u alter n set default length({SETS})"),
    "a default of someone's": ("", "insert into u (id) values (1)", "alter table u alter n set default mark()::int"),
    "a default that an update asks for": (
        "",
        "update t set n = default",
        f"alter table t alter n set default length({SETS})",
    ),
    "a generated column": ("", UPDATE, "alter table t add g bool generated always as (marks(n)) stored"),
    "a check": ("", UPDATE, "alter table t add check (marks(n))"),
    "a built-in in a check": ("", UPDATE, f"alter table t add check ({SETS} > n::text)"),
    "an index": ("", INSERT, "create index on t (marks(n))"),
    "an index's predicate": ("", INSERT, "create index on t (n) where marks(n)"),
    "a domain's check": (
        "create domain d as int; alter table t alter n type d",
        UPDATE,
        "alter domain d add check (marks(value))",
    ),
    "a domain's default": (
        "create domain d as int; alter table t add x d",
        INSERT,
        f"alter domain d set default length({SETS})",
    ),
    "a domain's default for a column that is only returned": (
        "create domain d as int; alter table t add x d",
        f"with other as (insert into t (n, x) values (1, 1)) {INSERT} returning x",
        f"alter domain d set default length({SETS})",
    ),
    "a policy": (POLICY, UPDATE, f"alter policy p on t with check ({SETS} > '')"),
    "a view in a policy": (
        f"create view v as select 'a'::text x; {POLICY} with check (exists(select from v where x > ''))",
        INSERT,
        f"create or replace view v as select {SETS} x",
    ),
    "a view in the table's place": (
        "",
        "insert into u values (1, 1)",
        f"drop table u; create view u as table t; {trigger('instead of insert', 'u')}",
    ),
    "a partition's trigger": (PARTITIONS, "insert into p values (1)", trigger("before insert", "leaf")),
    "a parent's trigger": (PARTITIONS, "insert into leaf values (1)", trigger("before insert", "p")),
    "a child's trigger": (
        "",
        UPDATE,
        f"create table child () inherits (t); insert into child values (9, 9); {trigger('before update', 'child')}",
    ),
    "a parent's key": (
        "",
        "insert into u values (1, 1)",
        "create table p (id int, n int) partition by list (marks(n));"
        " alter table p attach partition u for values in (true)",
    ),
    "a cast in an assignment": (
        "alter table u alter n type text",
        "insert into u values (1, 1.5::float8)",
        f"create function f(float8) returns text {MARK.format(1)};"
        " create cast (float8 as text) with function f as assignment",
    ),
}
IS_LEFT = "select current_setting('app.mark', true) = 'left'"


@pytest.mark.parametrize("when", ["at first", "once warm"])
@pytest.mark.parametrize("trick", TRICKS)
def test_no_write_that_runs_someones_code_passes_for_plain(admin, server, trick, when):
    schema, sql, change = TRICKS[trick]
    admin.execute(f"{SCHEMA}; {schema}")

    def later_in_a_transaction():
        with pool.transaction() as conn:
            conn.query("select 1")
            conn.execute(sql)

    def never_shows():
        for run in [later_in_a_transaction, lambda: pool.execute(sql), lambda: pool.execute_many(sql, [()])] * 3:
            run()
            assert not pool.query_value(IS_LEFT, cache=False)

    with pqpool.Pool.create(server, size=1, settings={"role": "member"}) as pool:
        if when == "once warm":
            never_shows()
        admin.execute(change)
        never_shows()
        assert not pool.diagnose(sql).is_plain
        with pool.connection() as conn:
            conn.execute(sql)
            assert conn.query_value(IS_LEFT), "the trick must work"


@pytest.mark.parametrize("isolation", ["read committed", "repeatable read"])
@pytest.mark.parametrize("is_first", [True, False])
def test_a_trigger_that_comes_while_the_write_waits_for_its_lock(admin, server, pool, isolation, is_first):
    def write():
        with pool.transaction(isolation) as conn:
            if not is_first:
                conn.query("select 1")
            conn.execute(INSERT)

    admin.execute(SCHEMA)
    for _ in range(8):
        write()
    with pqpool.connect(server) as migration, migration.transaction():
        migration.execute(trigger("before insert"))
        writing = in_background(write)
        eventually(lambda: backends(admin, "wait_event_type = 'Lock'"))
    writing.result()
    for _ in range(2):
        assert not pool.query_value(IS_LEFT, cache=False)
        write()


@pytest.mark.parametrize(
    "change",
    [
        f"create table child () inherits (t); insert into child values (9, 9); {trigger('before update', 'child')}",
        "alter domain d add check (marks(value)) not valid",
    ],
)
def test_what_the_transactions_locks_do_not_keep_out_is_not_missed(admin, pool, change):
    admin.execute(f"{SCHEMA}; create domain d as int; alter table t alter n type d")
    for sql in (UPDATE, "table u"):
        warm(pool, sql)
    with pool.transaction() as conn:
        conn.execute(UPDATE)
        admin.execute(change)
        conn.query("table u")
        conn.execute(UPDATE)
    assert not pool.query_value(IS_LEFT, cache=False)


EVERYDAY = """create extension citext; create type mood as enum ('ok');
    create table users (id int generated by default as identity primary key, email citext unique, mood mood,
        key uuid default gen_random_uuid(), at timestamptz default now(),
        low text generated always as (lower(email::text)) stored, check (length(email) > 0));
    create table orders (id serial primary key, user_id int references users on delete cascade, doc jsonb);
    create index on orders (lower(doc ->> 'a')); create sequence numbers; insert into users (email) values ('a');
    create domain positive as int check (value > 0); create table notes (body text, score positive);
    alter table orders enable row level security; create policy own on orders using (user_id > 0)"""
WRITES = [
    ("insert into users (mood) values ($1) returning id", ["ok"]),
    ("insert into orders (user_id, doc) values ($1, $2)", [1, {"a": "B"}]),
    ("insert into users (email) values ($1) on conflict (email) do update set at = now()", ["a"]),
    ("update users set mood = $1 where id = $2", ["ok", 1]),
    ("select id from users where id = $1 for update", [1]),
    ("insert into notes (body, score) values ($1, $2)", ["a", 1]),
    ("delete from orders where user_id = $1", [1]),
    ("select nextval('numbers')", []),
]


def test_everyday_writes_need_no_reset(admin, proxy, make_pool):
    admin.execute(EVERYDAY)
    pool = make_pool(proxy.conninfo)

    def by_shortcut(settings=None):
        for write in WRITES:
            pool.execute(*write, settings=settings)

    def by_block(borrow=pool.transaction):
        with borrow() as conn:
            for sql, params in WRITES:
                conn.execute_many(sql, [params] * 2)
            conn.execute(*WRITES[0])

    def by_failure():
        with pytest.raises(errors.ForeignKeyViolation), pool.transaction() as conn:
            conn.execute(*WRITES[0])
            conn.execute(WRITES[1][0], [0, {}])

    ways = [by_shortcut, lambda: by_shortcut({"app.a": 1}), by_block, lambda: by_block(pool.connection), by_failure]
    for way in ways * 3:
        resets_during(proxy, way)
    assert [resets_during(proxy, way) for way in ways] == [0, 0, 0, 0, 1]  # a failure skips the recheck


def knows_sequences(conn):
    found = []
    for sql in ["select lastval()", "select currval('t_id_seq')"]:
        try:
            found.append(conn.query_value(sql))
        except errors.ObjectNotInPrerequisiteState:
            found.append(None)
    return found


def by_shortcut(pool):
    pool.execute(INSERT)


def in_a_transaction(pool):
    pool.transact(lambda conn: conn.execute(INSERT))


def in_vain(pool):
    with pytest.raises(errors.CheckViolation):
        pool.execute("insert into t (n) values ($1)", [-1])


def after_a_read(conn):
    with conn.transaction(isolation="serializable"):
        conn.query("select 1")
        with pytest.raises(errors.ObjectNotInPrerequisiteState), conn.transaction():
            conn.query("select lastval()")


def in_a_script(conn):
    with pytest.raises(errors.ObjectNotInPrerequisiteState):
        conn.execute("select 1; select lastval()")


def after_its_own_begin(conn):
    conn.execute("begin")
    conn.execute("set transaction isolation level serializable")
    conn.execute("commit")


def in_a_pipeline(conn):
    with conn.pipeline() as pipeline:
        pipeline.query("select 1")
        answer = pipeline.query("select lastval()")
        with pytest.raises(errors.ObjectNotInPrerequisiteState):
            answer.result()


def behind_a_failure(conn):
    with conn.pipeline() as pipeline:
        for answer in [pipeline.query("select 1 / $1::int", [0]), pipeline.query("select lastval()")]:
            with pytest.raises((errors.DivisionByZero, errors.ObjectNotInPrerequisiteState)):
                answer.result()


def alone(conn):
    conn.execute("vacuum t")


@pytest.mark.parametrize("draw", [by_shortcut, in_a_transaction, in_vain])
def test_currval_and_lastval_never_reach_the_next_borrower(admin, make_pool, draw):
    admin.execute(f"{SCHEMA}; alter table t add check (n >= 0); create sequence other start 500")
    pool = make_pool()
    for sql, params in [(INSERT, []), ("insert into t (n) values ($1)", [1]), ("select 1", [])]:
        warm(pool, sql, params)
    warm(pool, "select nextval('other')")
    warm(pool, "select 1 / $1::int", [1])
    for first in [after_a_read, in_a_script, after_its_own_begin, in_a_pipeline, behind_a_failure, alone]:
        draw(pool)
        pool.query("select 1")
        with pool.connection() as conn:
            first(conn)
            assert knows_sequences(conn) == [None, None]
    draw(pool)
    with pool.connection() as conn:
        own = conn.query_value("select nextval('other')")
        conn.query("select 1")
        assert knows_sequences(conn) == [own, None]
    assert pool.stats().replaced == 0


def test_what_setup_has_drawn_is_there_for_each_borrower(admin, make_pool):
    admin.execute(f"{SCHEMA}; create sequence other start 500")
    pool = make_pool(setup="select nextval('other')")
    for _ in range(6):
        pool.execute(INSERT)
        last, current = pool.use(knows_sequences)
        assert (last >= 500, current) == (True, None)


@pytest.mark.parametrize("way", ["shortcut", "transaction"])
def test_a_plain_write_is_never_sent_again(admin, proxy, make_pool, table, way):
    pool, sql = make_pool(proxy.conninfo, size=2), "insert into t values ($1, $2) on conflict do nothing"
    warm(pool, sql, [0, "a"])
    with pytest.raises(pqpool.CommitUnknown):
        if way == "shortcut":
            proxy.cut_after = b"needle"
            pool.execute(sql, [1, "needle"])
        with pool.transaction() as conn:
            conn.execute(sql, [1, "needle"])
            proxy.cut_after = b"S\0\0\0\4"
    assert proxy.sent.count(b"needle") == 1


@pytest.mark.xfail(LIBPQ_LOSES_ITS_PLACE, reason="a bug of this libpq", raises=pqpool.CommitUnknown, strict=True)
def test_a_deferred_key_that_fails_leaves_the_borrow_usable(admin, pool):
    admin.execute(f"{SCHEMA}; alter table u add foreign key (id) references t initially deferred")
    sql = "update u set id = $1"
    admin.execute("insert into u values (1)")
    warm(pool, sql, [1])
    with pool.connection() as conn:
        with pytest.raises(errors.ForeignKeyViolation):
            conn.execute(sql, [99])
        assert conn.execute(sql, [1]).rowcount == 1
