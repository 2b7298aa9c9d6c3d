"""The results as Markdown and as a chart. `results[workload][network][contender]` holds each round's sample."""

import math
import statistics

from bench import overload

LOOPBACK, RELAYED, POOLED, TLS = "loopback", "1 ms", "PgBouncer", ", TLS"
THREADS, UVLOOP, STOCK = "pqpool, threads", "pqpool, uvloop", "pqpool, stock loop"
BEST_PEER, THIRTY_MS, BY_NAME = "the best peer", "30 ms", "by name"
# workload, network, measure, ours, theirs, and the ratio to stay under (for a rate: to get over)
TARGETS = (
    ("lookups", LOOPBACK, "rate", UVLOOP, "fastpg", 1.1),
    ("lookups", RELAYED, "rate", UVLOOP, "fastpg", 1.1),
    ("lookups", LOOPBACK, "rate", UVLOOP, "asyncpg", 4),
    ("lookups", RELAYED, "rate", UVLOOP, "asyncpg", 4),
    ("crowd", LOOPBACK, "rate", UVLOOP, "fastpg", 1),
    ("lookup", LOOPBACK, "median", UVLOOP, "fastpg", 1),
    ("lookups", RELAYED, "rate", THREADS, "psycopg_pool, autocommit", 2),
    ("many_joins", LOOPBACK, "median", UVLOOP, "asyncpg", 0.5),
    ("neighbour", LOOPBACK, "worst", UVLOOP, THIRTY_MS, 1),
    ("structs", LOOPBACK, "median", UVLOOP, "fastpg", 1.1),
    ("dataclasses", LOOPBACK, "median", UVLOOP, "asyncpg", 0.7),
    ("documents", LOOPBACK, "median", UVLOOP, "asyncpg", 0.9),
    ("join", LOOPBACK, "median", UVLOOP, "asyncpg", 0.5),
    ("lookups", POOLED, "rate", UVLOOP, "asyncpg", 1.25),
    ("many_joins", POOLED, "rate", UVLOOP, "asyncpg", 1.25),
    ("lookup_block", POOLED, "rate", UVLOOP, "asyncpg", 1),
    ("lookup_block", POOLED + TLS, "rate", UVLOOP, "asyncpg", 1),
    ("tenant", RELAYED, "median", UVLOOP, "asyncpg", 0.4),
    ("named", LOOPBACK, "median", BY_NAME, UVLOOP, 1.05),
    ("attributes", LOOPBACK, "median", BY_NAME, UVLOOP, 1.05),
    ("joins", LOOPBACK, "median", UVLOOP, "asyncpg", 0.6),
    ("insert", LOOPBACK, "median", UVLOOP, "asyncpg", 0.6),
    ("uuids", LOOPBACK, "median", UVLOOP, "asyncpg", 0.8),
    ("floats", LOOPBACK, "median", UVLOOP, "asyncpg", 0.8),
    ("alchemy_join", LOOPBACK, "median", "SQLAlchemy on pqpool, asyncio", "SQLAlchemy on asyncpg", 0.85),
    ("tpcb", LOOPBACK, "rate", UVLOOP, "asyncpg", 1),
    ("tpcb", LOOPBACK, "rate", THREADS, "asyncpg", 1),
    ("one", LOOPBACK, "median", THREADS, "psycopg_pool", 0.5),
    ("one", LOOPBACK, "median", THREADS, "floor", 1.2),
    ("one", LOOPBACK, "median", UVLOOP, "asyncpg", 0.7),
    ("one", LOOPBACK, "median", STOCK, "asyncpg, stock loop", 1),
    ("one", LOOPBACK, "cpu", UVLOOP, "asyncpg", 0.5),
    ("many", LOOPBACK, "rate", THREADS, "psycopg_pool", 4),
    ("many", LOOPBACK, "rate", UVLOOP, "asyncpg", 1.5),
    ("many", RELAYED, "rate", UVLOOP, "asyncpg", 1.8),
    ("blocks", RELAYED, "rate", UVLOOP, "asyncpg", 1.8),
    ("tpcb", LOOPBACK, "rate", UVLOOP, BEST_PEER, 1),
    ("tpcb", LOOPBACK, "rate", THREADS, BEST_PEER, 1),
    ("rate", LOOPBACK, "p99", UVLOOP, "asyncpg", 1),
    ("rows", LOOPBACK, "median", UVLOOP, BEST_PEER, 0.8),
    ("byteas", LOOPBACK, "median", THREADS, "psycopg_pool, autocommit", 1),
    ("execute_many", LOOPBACK, "median", UVLOOP, "asyncpg", 1),
    ("copy", LOOPBACK, "median", UVLOOP, "asyncpg", 1),
    ("nothing", LOOPBACK, "median", THREADS, "psycopg_pool", 0.5),
    ("session", LOOPBACK, "median", "SQLAlchemy on pqpool", "SQLAlchemy on psycopg", 1),
    ("session", LOOPBACK, "median", "SQLAlchemy on pqpool, asyncio", "SQLAlchemy on asyncpg", 1),
)
MEASURES = {
    "median": "median µs",
    "p99": "p99 µs",
    "worst": "worst µs",
    "rate": "per second",
    "cpu": "client CPU µs",
    "server": "server CPU µs",
    "time": "µs a call",
    "both": "client and server CPU µs",
    "memory": "backend MB",
    "on_primary": "% on the primary",
}
COLUMNS = ("median", "p99", "worst", "rate", "cpu", "server")
TARGET_HEADER = ["Work", "Measure", "Ours", "Theirs", "Ratio", "Target"]


def middle(samples, measure):
    """The rounds' median; but the worst of all, as a stall may strike in only some of them."""
    return (max if measure == "worst" else statistics.median)(sample[measure] for sample in samples)


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def with_spread(samples, measure):
    """With half the distance between the rounds' quartiles."""
    value = middle(samples, measure)
    if math.isnan(value):
        return ""
    low, _, high = statistics.quantiles([sample[measure] for sample in samples], n=4)
    return f"{number(value)} ±{(high - low) / 2 / value:.0%}" if value else "0"


def table(header, rows):
    return "\n".join("| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *rows]) + "\n"


def middles(run, workload, network, measure):
    return {
        name: middle(samples, measure) for name, samples in run["results"].get(workload, {}).get(network, {}).items()
    }


def best(found, names, measure):
    return (max if measure == "rate" else min)(names, key=found.get, default=None)


def title_of(run, workload, network):
    title = run["titles"][workload]
    where = "" if network == LOOPBACK else f", {'behind' if network.startswith(POOLED) else 'at'} {network}"
    return title[0].upper() + title[1:] + where


def verdict(measure, ratio, limit):
    met = ratio >= limit if measure == "rate" else ratio <= limit
    return f"{'≥' if measure == 'rate' else '≤'} {limit:.3g}" + ("" if met else ", **missed**"), met


def targets(run):
    """A row for each that was measured, and whether it was met."""
    for workload, network, measure, ours, theirs, limit in TARGETS:
        found = middles(run, workload, network, measure)
        if theirs == BEST_PEER:
            theirs = best(found, [name for name in found if "pqpool" not in name], measure)
        found[THIRTY_MS] = 30_000
        if ours in found and theirs in found:
            ratio = found[ours] / found[theirs]
            figures = [f"{name}: {number(found[name])}" for name in (ours, theirs)]
            target, met = verdict(measure, ratio, limit)
            yield [title_of(run, workload, network), MEASURES[measure], *figures, f"{ratio:.2f}", target], met


def against_the_best(run, workload, network):
    measure = {"neighbour": "worst", "rate": "p99"}.get(workload, "rate" if run["callers"][workload] > 1 else "median")
    found = middles(run, workload, network, measure)
    row = [title_of(run, workload, network), MEASURES[measure]]
    for is_threaded in (False, True):
        names = [name for name in found if (name in run["threaded"]) == is_threaded and name != "floor"]
        ours = next((name for name in names if "pqpool" in name), None)
        peer = best(found, [name for name in names if "pqpool" not in name], measure)
        if ours is None or peer is None:
            row += [number(found[ours]) if ours else "", ""]
            continue
        lead = found[ours] / found[peer] if measure == "rate" else found[peer] / found[ours]
        row += [number(found[ours]), f"{lead:.2f} ({peer})" if lead >= 1 else f"**{lead:.2f} ({peer})**"]
    return row


def in_brief(run):
    rows = [against_the_best(run, work, network) for work, networks in run["results"].items() for network in networks]
    return table(["Work", "Measure", "asyncio", "Speed against the best peer", "Threads", "The same"], rows)


def on_overload(run):
    if not run["overload"]:
        return []
    capacity = f"Capacity is {number(run['overload']['capacity'])} calls a second.\n"
    picture = "![Completed work over time](overload.svg)\n"
    return ["### Overload\n", capacity, picture, table(*overload.rows(run["overload"]))]


def in_full(run):
    parts = [run["setting"] + "\n", "### Targets\n", table(TARGET_HEADER, [row for row, _ in targets(run)])]
    parts += ["### In brief\n", in_brief(run)]
    for workload, networks in run["results"].items():
        rows = [
            [network, name, run["cleans"][name], *(with_spread(samples, measure) for measure in COLUMNS)]
            for network, contenders in networks.items()
            for name, samples in contenders.items()
        ]
        header = ["Network", "Pool", "Cleans", *map(MEASURES.get, COLUMNS)]
        parts += [f"### {title_of(run, workload, LOOPBACK)}\n", table(header, rows)]
    parts += on_overload(run)
    if run["growth"]:
        parts += [
            "### Growth\n",
            table(["Cost", "Measured"], [[name, number(value)] for name, value in run["growth"].items()]),
        ]
    return "\n".join(parts)


def overload_chart(run, path):
    from matplotlib.figure import Figure

    figure = Figure((10, 3.8), layout="constrained", facecolor="white")
    overload.draw(run["overload"], figure.subplots())
    save(figure, path)


def chart(run, path):
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    colours = {"yes": "#1f6f50", "partly": "#c98a1b", "no": "#9aa0a6"}
    panels = [
        ("lookup", "median", "A lookup by key, one caller: median µs"),
        ("lookups", "rate", "32 callers: lookups a second"),
    ]
    figure = Figure((10, 3.8), layout="constrained", facecolor="white")
    for axes, (workload, measure, title) in zip(figure.subplots(1, 2), panels, strict=True):
        found = {name: middle(samples, measure) for name, samples in run["results"][workload][LOOPBACK].items()}
        names = sorted(found, key=found.get, reverse=measure != "rate")
        bars = axes.barh(names, [found[name] for name in names], color=[colours[run["cleans"][name]] for name in names])
        axes.bar_label(bars, [number(found[name]) for name in names], padding=3)
        axes.set(title=title, xticks=[], xmargin=0.18)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    labels = ("cleans the session", "cleans part of it", "does not clean it")
    figure.legend(
        [Patch(color=colour) for colour in colours.values()], labels, loc="outside lower center", ncols=3, frameon=False
    )
    save(figure, path)


def save(figure, path):
    from matplotlib import rc_context

    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "pqpool"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
