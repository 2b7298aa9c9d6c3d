"""Runs pqpool beside other pools, taking turns, on a server of its own. See docs/performance.md."""

import argparse
import contextlib
import gc
import importlib.metadata
import json
import logging
import os
import platform
import re
import subprocess
import sys
import time
from urllib.parse import quote

import pqpool
from bench import contenders, growth, measure, overload, report
from bench.workloads import DATA, SCALE, WORKLOADS
from pqpool.testing import _programs
from tests.support.helpers import ROOT
from tests.support.servers import PASSWORD, pgbouncer, pgbouncer_version, secure_server

OUTPUT = ROOT / "build/bench"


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
            bouncer = bouncers.enter_context(pgbouncer(server, "transaction", 2 * contenders.SIZE, to_server))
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
    return int(admin.query_value(contenders.COUNT, [5_000_000]) * seconds / (time.perf_counter() - started))


def compare(workload, url, admin, options, load):
    entrants = [
        cls(url)
        for cls in contenders.ALL
        if getattr(cls, workload.method, None) and (cls.new_loop or not workload.fixed_rate)
    ]
    samples = {contender.name: [] for contender in entrants}
    with contextlib.ExitStack() as stack:
        runs = [(c.name, stack.enter_context(opened(c, workload, url, load))) for c in entrants]
        for turn in range(-1, options.rounds):  # the first is a warm-up
            for name, work in runs[turn % len(runs) :] + runs[: turn % len(runs)]:
                gc.collect()
                sample = measure.sample(lambda work=work: work(options.seconds))
                assert workload.check_stored(admin, sample["calls"]), f"{name} stored the wrong data"
                samples[name] += [sample] * (turn >= 0)
            if workload is WORKLOADS["one"] and turn >= 0:
                samples.setdefault("floor", []).append(measure.sample_floor(OUTPUT / "floor", url, options.seconds))
            print(".", end="", file=sys.stderr, flush=True)
    return samples


def setting(admin, options):
    peers = ("asyncpg", "psycopg", "psycopg-pool", "psqlpy", "sqlalchemy", "uvloop")
    peers += ("fastpg",) * contenders.HAS_FASTPG
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in peers)
    return (
        f"{os.cpu_count()} {platform.machine()} cores shared by client, server and relay; {platform.system()};"
        f" Python {platform.python_version()}; libpq {pqpool.libpq_version()};"
        f" server {admin.server_version}, fsync off; PgBouncer {'.'.join(map(str, pgbouncer_version()))};"
        f" {versions}."
        f" {options.rounds} rounds of {options.seconds} s each."
    )


def main():
    parser = argparse.ArgumentParser("bench", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of: {' '.join(WORKLOADS)} growth overload; all by default")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=0.3, help="the length of one contender's turn")
    parser.add_argument("--network", default="", help="a pattern for the networks to use")
    parser.add_argument("--publish", action="store_true", help="rewrite the tables in docs/ and the charts")
    options = parser.parse_args()
    chosen = set(options.workloads or [*WORKLOADS, "growth", "overload"])
    if unknown := chosen - {*WORKLOADS, "growth", "overload"}:
        parser.error(f"there is no workload {min(unknown)!r}")
    chosen |= {"many"} if "rate" in chosen else set()
    for name in ("pqpool", "psycopg"):
        logging.getLogger(name).setLevel(logging.ERROR)
    OUTPUT.mkdir(parents=True, exist_ok=True)
    compiled_floor()
    compiled("relay", "-pthread")

    results = {}
    with secure_server({"max_connections": 200}) as server, networks(server) as urls, pqpool.connect(server) as admin:
        subprocess.run([_programs() / "pgbench", "-iq", "-s", str(SCALE), server], check=True, capture_output=True)
        admin.execute(DATA)
        admin.execute("vacuum analyze")
        gc.freeze()  # or each full collection would walk the benchmark's own rows
        for key, workload in WORKLOADS.items():
            for network, url in urls.items():
                is_due = workload.everywhere or network == report.LOOPBACK
                is_due = workload.pooled if network.startswith(report.POOLED) else is_due
                if key in chosen and is_due and re.search(options.network, network):
                    print(f"\n{key}, {network} ", end="", file=sys.stderr)
                    load = workload.fixed_rate and report.middle(results["many"][network]["asyncpg"], "rate") / 2
                    load = rows_counted_in(0.3, admin) if workload.has_slow_neighbour else load
                    results.setdefault(key, {})[network] = compare(workload, url, admin, options, load)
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
        report.chart(run, ROOT / "docs/chart.svg" if options.publish else OUTPUT / "chart.svg")
    if run["overload"]:
        report.overload_chart(run, (ROOT / "docs" if options.publish else OUTPUT) / "overload.svg")
    if options.publish:
        page = ROOT / "docs/performance.md"
        page.write_text(page.read_text().partition("## Results\n")[0] + "## Results\n\n" + report.in_brief(run))
    print(f"These and the raw results are in {OUTPUT.relative_to(ROOT)}/.")


main()
