import re

ROWS = 120_000
RARE, HUGE = 9999, 0  # an account of events with 3 rows, and one of posts with a third of all
DATA = f"""select setseed(0);
    create table accounts as select n id, 'name ' || n as name, n % 7 region from generate_series(0, 9999) n;
    create table events as select n id, case when n < 4 then {RARE} else n % 20 end account,
        case when n > {ROWS - 5} then 'pending' when n % 100 = 0 then 'failed' else 'done' end status,
        timestamptz '2020-01-01Z' + n * interval '1 minute' as at, repeat('x', 60) note
    from generate_series(1, {ROWS}) n;
    create table posts as select n id, case when n % 3 = 0 then {HUGE} else 1 + n % 9998 end account,
        (random() * 1000)::int score, repeat('x', 60) note from generate_series(1, {ROWS}) n;
    create table comments as select n id, 1 + n % 20000 post, 'text' body from generate_series(1, 60000) n;
    create table regions as select n id, 'region ' || n as name from generate_series(0, 6) n;
    alter table accounts add primary key (id); alter table events add primary key (id);
    alter table posts add primary key (id); alter table comments add primary key (id);
    create index on events (account); create index on events (at); create index on events (id) where status = 'pending';
    create index on posts (account); create index on comments (post);
    create role tenant; grant all on all tables in schema public to tenant;
    alter table events enable row level security; alter table posts enable row level security;
    create policy own on events using (account = current_setting('app.account')::int);
    create policy own on posts using (account = current_setting('app.account')::int)"""
LOGGING = """alter role postgres set session_preload_libraries = auto_explain;
    alter role postgres set auto_explain.log_min_duration = 0; alter role postgres set auto_explain.log_analyze = on;
    alter role postgres set auto_explain.log_buffers = on; alter role postgres set auto_explain.log_timing = off"""
OF_A_CALLER = re.compile(
    r"\s*Query Text: (select|update)(?! case when 'now'| pg_catalog).*(events|posts|accounts|regions)", re.I
)


def as_tenant(account):
    return {"role": "tenant", "app.account": account}


class Meter:
    """Reads the plans that auto_explain has logged."""

    def __init__(self, server):
        self.log = server.folder / "log"
        self.start = self.log.stat().st_size

    def whole_log(self, start=None):
        with self.log.open() as log:
            log.seek(self.start if start is None else start)
            return log.read()

    def last_plan(self, work):
        """That of the last run of a caller's statement."""
        start = self.log.stat().st_size
        work()
        plans = [plan for plan in self.whole_log(start).split("plan:\n") if OF_A_CALLER.match(plan)]
        return re.sub(r"Query (Text|Parameters): .*", "", plans[-1])

    def buffers(self, work):
        top = re.search(r"Buffers: shared(.*)", self.last_plan(work))
        return sum(map(int, re.findall(r"(?:hit|read)=(\d+)", top[1]))) if top else 0

    def is_generic(self, work):
        return "$1" in self.last_plan(work)
