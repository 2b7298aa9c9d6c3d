"""The results as Markdown and as a chart. `results[workload][network][contender]` holds each round's sample."""

import statistics

from bench import overload

LOOPBACK, RELAYED = "loopback", "1 ms"
THREADS, UVLOOP, STOCK = "pqpool, threads", "pqpool, uvloop", "pqpool, stock loop"
BEST_PEER = "the best peer"
# workload, network, measure, ours, theirs, and the ratio to stay under (for a rate: to get over)
TARGETS = (
    ("join", LOOPBACK, "median", UVLOOP, "asyncpg", 0.6),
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
MEASURES = {"median": "median µs", "p99": "p99 µs", "rate": "per second", "cpu": "client CPU µs"}


def middle(samples, measure):
    return statistics.median(sample[measure] for sample in samples)


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def with_spread(samples, measure):
    """The median of the rounds, and half the distance between their quartiles."""
    low, _, high = statistics.quantiles([sample[measure] for sample in samples], n=4)
    return f"{number(middle(samples, measure))} ±{(high - low) / 2 / middle(samples, measure):.0%}"


def table(header, rows):
    return "\n".join("| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *rows]) + "\n"


def targets(run):
    rows = []
    for workload, network, measure, ours, theirs, limit in TARGETS:
        found = {name: middle(s, measure) for name, s in run["results"].get(workload, {}).get(network, {}).items()}
        if found:
            if theirs == BEST_PEER:
                peers = [name for name in found if "pqpool" not in name]
                theirs = (max if measure == "rate" else min)(peers, key=found.get)
            ratio = found[ours] / found[theirs]
            met = ratio >= limit if measure == "rate" else ratio <= limit
            rows.append(
                [
                    run["titles"][workload] + (f", at {network}" if network != LOOPBACK else ""),
                    MEASURES[measure],
                    f"{ours}: {number(found[ours])}",
                    f"{theirs}: {number(found[theirs])}",
                    f"{ratio:.2f}",
                    f"{'≥' if measure == 'rate' else '≤'} {limit}" + ("" if met else ", **missed**"),
                ]
            )
    return table(["Work", "Measure", "Ours", "Theirs", "Ratio", "Target"], rows)


def markdown(run):
    parts = [run["setting"] + "\n", "### Targets\n", targets(run)]
    for workload, networks in run["results"].items():
        rows = [
            [network, name, run["cleans"][name], *(with_spread(samples, measure) for measure in MEASURES)]
            for network, contenders in networks.items()
            for name, samples in contenders.items()
        ]
        title = run["titles"][workload]
        parts += [
            f"### {title[0].upper()}{title[1:]}\n",
            table(["Network", "Pool", "Cleans", *MEASURES.values()], rows),
        ]
    if run["overload"]:
        capacity = f"Capacity is {number(run['overload']['capacity'])} calls a second.\n"
        picture = "![Completed work over time](overload.svg)\n"
        parts += ["### Overload\n", capacity, picture, table(*overload.rows(run["overload"]))]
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
        ("one", "median", "One caller: median µs"),
        ("many", "rate", "32 callers: queries a second"),
    ]
    figure = Figure((10, 3.8), layout="constrained", facecolor="white")
    for axes, (workload, measure, title) in zip(figure.subplots(1, 2), panels, strict=True):
        found = {name: middle(samples, measure) for name, samples in run["results"][workload][LOOPBACK].items()}
        names = sorted(found.keys() - {"floor"}, key=found.get, reverse=measure != "rate")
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
