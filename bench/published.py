"""The rows of the manual's table: work as applications have it, and the work at which pqpool loses."""

from dataclasses import replace

from bench import application, cache, contenders, django_requests, peers, report, standbys
from bench.cache import Asyncpg, Case, Tasks, Threads
from bench.contenders import on_psycopg
from bench.peers import Fastest
from bench.workloads import WORKLOADS

HEADER = ["Work", "Against", "Measure", "Ours", "Theirs", "Speed"]


def data():
    for statements in (application.data(), django_requests.data(), standbys.data(), [cache.FEED]):
        yield from statements


def row(title, case, measure, ours, theirs, **changes):
    workload = replace(case.workload, title=title)
    return replace(case, workload=workload, targets=((measure, ours, theirs, None),), **changes)


def single(name):
    return Case(WORKLOADS[name], ())


HELPER, TRANSACTION, PAGES = (
    application.CASES["helper"],
    application.CASES["transaction"],
    django_requests.CASES["pages"],
)
MANY, INSERTS = peers.CASES["many"], peers.CASES["grouped"]
SESSIONS = application.OurAsyncSessions, application.AsyncpgSessions
DJANGO = django_requests.Ours, django_requests.Stock
TRANSFER = "a transaction of a select, an update and an insert, with fsync on, 8 tasks"
CASES = dict(
    enumerate(
        [
            row("a lookup by key, 32 tasks", MANY, "time", Tasks, Fastest),
            row("the same", MANY, "time", Tasks, Fastest, network="pooled"),
            row("a lookup by key, 32 threads", MANY, "time", Threads, on_psycopg.PsycopgAutocommit),
            row("a tenant's lookup, under a policy with a helper function, 32 tasks", HELPER, "time", Tasks, Asyncpg),
            row("an insert with fsync on, 32 tasks", INSERTS, "time", Tasks, Asyncpg),
            row("the same with `group=True`", INSERTS, "time", peers.Grouping, Fastest),
            row(TRANSFER, TRANSACTION, "time", Tasks, Asyncpg, is_durable=True),
            row("the same", TRANSACTION, "time", Tasks, Asyncpg, is_durable=True, network="distant"),
            row("whole pages of Django's admin", PAGES, "server", *DJANGO),
            row("the same", PAGES, "time", *DJANGO),
            row(
                "100 async Django views that write, wait 50 ms and read",
                django_requests.CASES["writing_views"],
                "time",
                django_requests.OursAsync,
                django_requests.StockAsync,
            ),
            row(
                "100 SQLAlchemy sessions that read, wait 50 ms and read, with `pqpool_lazy=True`",
                application.CASES["waits"],
                "time",
                application.OurLazyAsyncSessions,
                application.AsyncpgSessions,
            ),
            row(
                "a read of 1 ms with two `standbys`, beside 1,000 writes a second",
                standbys.CASES["report"],
                "server",
                standbys.Routed,
                standbys.Alone,
            ),
            row("a lookup by key, one task", peers.CASES["one"], "time", Tasks, Fastest),
            row("an insert with fsync on, 32 tasks, without `group`", INSERTS, "time", Tasks, Fastest),
            row("8 SQLAlchemy sessions that read twice", application.CASES["reads"], "time", *SESSIONS),
            row("8 that get, update, add and commit", application.CASES["writes"], "time", *SESSIONS),
            row("1,000 rows of jsonb", single("documents"), "time", Tasks, Fastest),
        ]
    )
)


def rows(cases, results):
    if not contenders.HAS_FASTPG or not all(results.values()):
        raise SystemExit("the published table needs Python 3.13, for fastpg, and PGBOUNCER=1.24")
    for key, samples in results.items():
        measure, ours, theirs, _ = cases[key].targets[0]
        our, their = (report.middle(samples[cls.name], measure) for cls in (ours, theirs))
        speed = f"{their / our:.2f}×"  # noqa: RUF001
        figures = [report.with_spread(samples[cls.name], measure) for cls in (ours, theirs)]
        yield [
            cases[key].title,
            theirs.name,
            report.MEASURES[measure],
            *figures,
            speed if our <= their else f"**{speed}**",
        ]
