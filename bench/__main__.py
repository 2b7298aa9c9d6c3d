"""Runs pqpool beside other pools, taking turns, on a server of its own. See docs/performance.md."""

import argparse
import contextlib
import functools
import gc
import importlib.metadata
import itertools
import json
import logging
import os
import platform
import re
import subprocess
import sys
import time
from dataclasses import replace
from urllib.parse import quote

import pqpool
from bench import (
    application,
    cache,
    contenders,
    django_requests,
    growth,
    measure,
    overload,
    peers,
    published,
    report,
    standbys,
)
from bench.backends import Backends
from bench.contenders.base import SIZE
from bench.contenders.statements import COUNT
from bench.workloads import DATA, SCALE, WORKLOADS
from pqpool.testing import _programs, temporary_server
from tests.support.helpers import ROOT
from tests.support.servers import PASSWORD, pgbouncer, pgbouncer_version, secure_server

OUTPUT = ROOT / "build/bench"
PAGE = ROOT / "docs/performance.md"
RESULTS = re.compile("(?<=<!-- results -->).*(?=<!-- end of results -->)", re.DOTALL)
# Each has a server and a table of its own.
SUITES = {"peers": peers, "cache": cache, "application": application, "django": django_requests, "standbys": standbys}


def compiled(name, *flags):
    subprocess.run(["cc", "-O2", "-o", OUTPUT / name, ROOT / f"bench/{name}.c", *flags], check=True)
    return OUTPUT / name


def compiled_floor():
    pg_config = os.environ.get("PG_CONFIG") or "pg_config"
    include, lib = subprocess.check_output([pg_config, "--includedir", "--libdir"], text=True).splitlines()
    return compiled("floor", f"-I{include}", f"-L{lib}", f"-Wl,-rpath,{lib}", "-lpq")


@contextlib.contextmanager
def relayed(server, milliseconds):
    """The relay itself adds about 100 µs."""
    command = [OUTPUT / "relay", str(server.port), str(1000 * milliseconds - 100)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as relay:
        try:
            yield server.replace(str(server.port), relay.stdout.readline().decode().strip())
        finally:
            relay.kill()


@contextlib.contextmanager
def networks(server):
    with relayed(server, 1) as distant, contextlib.ExitStack() as bouncers:
        urls = {}
        for suffix, mode in (("", "disable"), (report.TLS, "require")):
            urls[report.LOOPBACK + suffix] = f"{server}?sslmode={mode}"
            urls[report.RELAYED + suffix] = f"{distant}?sslmode={mode}"
            to_server = f"server_tls_sslmode = {mode}"
            bouncer = bouncers.enter_context(pgbouncer(server, "transaction", 2 * SIZE, to_server))
            if bouncer.keeps_names:  # asyncpg needs one that does
                urls[report.POOLED + suffix] = urls[report.LOOPBACK].replace(str(server.port), str(bouncer.port))
        yield urls


def measure_overload(server):
    with relayed(server, 2) as url:
        return overload.measure(url.replace("postgres@", f"app:{quote(PASSWORD, safe='')}@") + "?sslmode=require")


@contextlib.contextmanager
def opened(contender, workload, url, load):
    """Gives a function that runs the workload for some seconds. `load` is the fixed rate, or the slow query's size."""
    call = getattr(contender, workload.method)
    if contender.new_loop is None:
        contender.open(url)
        yield lambda seconds: measure.in_threads(call, workload, seconds)
        contender.close()
        return
    with contextlib.closing(contender.new_loop()) as loop:
        loop.run_until_complete(contender.open(url))
        if workload.has_slow_neighbour:
            yield lambda _: loop.run_until_complete(measure.beside_a_slow_query(contender, workload, load))
        else:
            drive, how = (measure.at_a_fixed_rate, load) if workload.fixed_rate else (measure.in_tasks, workload)
            yield lambda seconds: loop.run_until_complete(drive(call, how, seconds))
        loop.run_until_complete(contender.close())


def rows_counted_in(seconds, admin):
    started = time.perf_counter()
    return int(admin.query_value(COUNT, [5_000_000]) * seconds / (time.perf_counter() - started))


def take_turns(entrants, workload, backends, options, load=0, after_round=lambda samples: None):
    def turn_of(name, work):
        gc.collect()
        sample = measure.sample(lambda: work(options.seconds), backends)
        assert workload.check_stored(backends.admin, sample["calls"]), f"{name} stored the wrong data"
        return sample

    samples = {contender.name: [] for contender in entrants}
    with contextlib.ExitStack() as stack:
        runs = [(c.name, stack.enter_context(opened(c, own, c.url, load))) for c, own in entrants.items()]
        for run in runs[-1:] + runs[:-1]:
            calls = 0
            while calls < workload.warm_up:
                calls += turn_of(*run)["calls"]
        for turn in range(options.rounds):
            for name, work in runs[turn % len(runs) :] + runs[: turn % len(runs)]:
                samples[name].append(measure.undisturbed(functools.partial(turn_of, name, work)))
            after_round(samples)
            print(".", end="", file=sys.stderr, flush=True)
    return samples


def compare(workload, url, backends, options, load):
    def add_floor(samples):
        if workload is WORKLOADS["one"]:
            samples.setdefault("floor", []).append(measure.sample_floor(OUTPUT / "floor", url, options.seconds))

    entrants = {
        cls(url): workload
        for cls in contenders.ALL
        if getattr(cls, workload.method, None) and (cls.new_loop or not workload.fixed_rate)
    }
    return take_turns(entrants, workload, backends, options, load, add_floor)


def continued(workload):
    """Its calls are numbered across the rounds, or each round would repeat the statements of the last."""
    numbers = itertools.count()
    return replace(workload, argument=lambda _: workload.argument(next(numbers)))


def compare_case(case, url, server, backends, options):
    def add_counts(samples):
        for contender in entrants:
            latest = samples[contender.name][-1]
            latest |= contender.counts()
            if has_memory:
                latest["memory"] = backends.megabytes(type(contender).__name__)

    if url is None:
        return {}
    if case.extension:
        if not backends.admin.query("select 1 from pg_available_extensions where name = $1", [case.extension]):
            return {}
        backends.admin.execute(f"create extension {case.extension}")
    has_memory = any(measure == "memory" for measure, *_ in case.targets)
    url += "?sslmode=disable"
    backends.admin.execute(f"alter system set fsync = {case.is_durable}")
    backends.admin.execute("select pg_reload_conf()")
    entrants = {
        cls(url + f"&application_name={cls.__name__}" * has_memory): continued(case.workload) for cls in case.entrants
    }
    with case.beside(server, backends):
        return take_turns(entrants, case.workload, backends, options, after_round=add_counts)


def fill(server, admin, statements):
    subprocess.run([_programs() / "pgbench", "-iq", "-s", str(SCALE), server], check=True, capture_output=True)
    for sql in statements:
        admin.execute(sql)
    admin.execute("vacuum analyze")
    gc.freeze()  # or each full collection would walk the benchmark's own rows


def run_suite(parser, options):
    name, suite = options.suite, SUITES.get(options.suite, published)
    chosen = set(options.workloads or suite.CASES)
    if unknown := chosen - set(suite.CASES):
        parser.error(f"there is no workload {min(unknown)!r} with --{name}")
    chosen |= {suite.CASES[key].relative_to for key in chosen}
    results = {}
    # An autovacuum worker would count as a backend, and its ANALYZE would discard plans.
    with (
        temporary_server({"autovacuum": "off"}) as server,
        relayed(server, 1) as distant,
        pgbouncer(server, "transaction", 2 * SIZE, "") as bouncer,
        pqpool.connect(server) as admin,
    ):
        fill(server, admin, suite.data())
        backends = Backends(server, admin)
        pooled = server.replace(str(server.port), str(bouncer.port)) if bouncer.keeps_names else None
        urls = {"loopback": server, "distant": distant, "pooled": pooled}
        for key, case in suite.CASES.items():
            if key in chosen:
                print(f"\n{key} ", end="", file=sys.stderr)
                results[key] = compare_case(case, urls[case.network], server, backends, options)
        print("\n", file=sys.stderr)
        header, rows = (published.HEADER, published.rows) if suite is published else (report.TARGET_HEADER, cache.rows)
        text = f"{report.table(header, rows(suite.CASES, results))}\n{setting(admin, options)}\n"
    (OUTPUT / f"{name}.json").write_text(json.dumps(results, indent=1))
    (OUTPUT / f"{name}.md").write_text(text)
    print(text)
    if suite is published:
        PAGE.write_text(RESULTS.sub(lambda _: f"\n\n{text}\n", PAGE.read_text()))


def setting(admin, options):
    drivers = ("asyncpg", "django", *("fastpg",) * contenders.HAS_FASTPG, "psycopg", "sqlalchemy", "uvloop")
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in drivers)
    also = f"PgBouncer {'.'.join(map(str, pgbouncer_version()))}" + "; autovacuum off" * bool(options.suite)
    return (
        f"{os.cpu_count()} {platform.machine()} cores shared by client and servers; {platform.system()};"
        f" Python {platform.python_version()}; libpq {pqpool.libpq_version()};"
        f" server {admin.server_version}, fsync off unless it says so; {also};"
        f" {versions}."
        f" {options.rounds} rounds of {options.seconds} s each."
    )


def main():
    parser = argparse.ArgumentParser("bench", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of: {' '.join(WORKLOADS)} growth overload; all by default")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=0.3, help="the length of one contender's turn")
    parser.add_argument("--network", default="", help="a pattern for the networks to use")
    publish = "run the workloads of the table in docs/performance.md, and rewrite it"
    parser.add_argument("--publish", dest="suite", action="store_const", const="publish", help=publish)
    for name, suite in SUITES.items():
        listed = f"run these workloads instead: {' '.join(suite.CASES)}"
        parser.add_argument(f"--{name}", dest="suite", action="store_const", const=name, help=listed)
    options = parser.parse_args()
    if options.rounds < 2:
        parser.error("a spread takes at least 2 rounds")
    for name in ("pqpool", "psycopg"):
        logging.getLogger(name).setLevel(logging.ERROR)
    OUTPUT.mkdir(parents=True, exist_ok=True)
    compiled("relay", "-pthread")
    if options.suite:
        run_suite(parser, options)
        return
    chosen = set(options.workloads or [*WORKLOADS, "growth", "overload"])
    if unknown := chosen - {*WORKLOADS, "growth", "overload"}:
        parser.error(f"there is no workload {min(unknown)!r}")
    chosen |= {"many"} if "rate" in chosen else set()
    compiled_floor()

    results = {}
    with secure_server({"max_connections": 200}) as server, networks(server) as urls, pqpool.connect(server) as admin:
        fill(server, admin, [DATA])
        backends = Backends(server, admin)
        for key, workload in WORKLOADS.items():
            for network, url in urls.items():
                is_due = workload.everywhere or network == report.LOOPBACK
                is_due = workload.pooled if network.startswith(report.POOLED) else is_due
                if key in chosen and is_due and re.search(options.network, network):
                    print(f"\n{key}, {network} ", end="", file=sys.stderr)
                    load = workload.fixed_rate and report.middle(results["many"][network]["asyncpg"], "rate") / 2
                    load = rows_counted_in(0.3, admin) if workload.has_slow_neighbour else load
                    results.setdefault(key, {})[network] = compare(workload, url, backends, options, load)
        print("\n", file=sys.stderr)
        run = {
            "setting": setting(admin, options),
            "titles": {key: workload.title for key, workload in WORKLOADS.items()},
            "cleans": {cls.name: cls.cleans for cls in contenders.ALL} | {"floor": "yes"},
            "threaded": [cls.name for cls in contenders.ALL if cls.new_loop is None],
            "callers": {key: workload.callers for key, workload in WORKLOADS.items()},
            "results": results,
            "growth": growth.measure(urls[report.LOOPBACK]) if "growth" in chosen else {},
            "overload": measure_overload(server) if "overload" in chosen else {},
        }
    (OUTPUT / "results.json").write_text(json.dumps(run, indent=1))
    (OUTPUT / "results.md").write_text(report.in_full(run))
    print(report.in_full(run))
    if all(report.LOOPBACK in results.get(key, ()) for key in ("lookup", "lookups")):
        report.chart(run, OUTPUT / "chart.svg")
    if run["overload"]:
        report.overload_chart(run, OUTPUT / "overload.svg")
    print(f"These and the raw results are in {OUTPUT.relative_to(ROOT)}/.")


main()
