import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import db_attributes
from opentelemetry.semconv._incubating.metrics import db_metrics
from opentelemetry.trace import SpanKind, StatusCode
from prometheus_client import CollectorRegistry, generate_latest

import pqpool
from pqpool import otel
from pqpool.prometheus import PoolCollector
from tests.support.helpers import eventually, run_program


def test_spans_follow_the_conventions_and_hold_no_value(server):
    spans, tracing = InMemorySpanExporter(), TracerProvider()
    tracing.add_span_processor(SimpleSpanProcessor(spans))
    with pqpool.Pool.create(server.replace("postgres@", "postgres:Xyzzy@"), size=1) as pool:
        otel.instrument(pool, tracing, MeterProvider())
        with tracing.get_tracer("test").start_as_current_span("request") as request:
            pool.query("select $1, 'Xyzzy', $x$Xyzzy$x$, E'\\'Xyzzy', 4111 as \"a 1\" -- Xyzzy", ["Xyzzy"])
            with pytest.raises(pqpool.DataError):
                pool.query("select $1::int", ["Xyzzy"])
    good, bad, _ = spans.get_finished_spans()
    assert (good.name, good.kind, good.parent.span_id) == ("SELECT", SpanKind.CLIENT, request.context.span_id)
    assert request.start_time <= good.start_time < good.end_time <= bad.end_time
    assert dict(good.attributes) == {
        db_attributes.DB_SYSTEM_NAME: "postgresql",
        db_attributes.DB_NAMESPACE: "postgres",
        db_attributes.DB_QUERY_SUMMARY: "SELECT",
        db_attributes.DB_QUERY_TEXT: 'select $1, ?, ?, ?, ? as "a 1"',
        "server.address": "127.0.0.1",
        "server.port": server.port,
    }
    assert (bad.status.status_code, bad.attributes[db_attributes.DB_RESPONSE_STATUS_CODE]) == (
        StatusCode.ERROR,
        "22P02",
    )
    assert "Xyzzy" not in good.to_json() + bad.to_json()


@pytest.mark.parametrize(
    ("sql", "summary"),
    [
        ("select id\n  from  t join public.t u using (id) for update skip locked", "SELECT t public.t"),
        ("insert into t select 1 on conflict (id) do update set note = 'from Xyzzy'", "INSERT t SELECT UPDATE"),
        ('/* select */ with d as (delete from "t") update t set id = 2', 'WITH DELETE "t" UPDATE t'),
        (" union all ".join(["select from t"] * 50), " ".join(["SELECT t"] * 28)),
        ("select extract(year from at), id is distinct from id from t, now() at", "SELECT t"),
        ("", "postgres"),
    ],
    ids=range(6),
)
def test_a_span_is_named_for_its_operations_and_tables(server, table, sql, summary):
    spans, tracing = InMemorySpanExporter(), TracerProvider()
    tracing.add_span_processor(SimpleSpanProcessor(spans))
    with pqpool.Pool.create(server, size=1) as pool:
        otel.instrument(pool, tracing, MeterProvider())
        pool.execute(sql)
    assert [span.name for span in spans.get_finished_spans()] == [summary]


def test_a_span_has_the_address_that_the_environment_gave_and_the_size_of_a_batch(server, monkeypatch):
    for name, value in {"HOST": "localhost", "PORT": server.port, "USER": "postgres"}.items():
        monkeypatch.setenv(f"PG{name}", str(value))
    spans, tracing = InMemorySpanExporter(), TracerProvider()
    tracing.add_span_processor(SimpleSpanProcessor(spans))
    with pqpool.Pool.create(size=1) as pool:
        otel.instrument(pool, tracing, MeterProvider())
        pool.execute_many("select $1", [[1], [2], [3]])
    names = ("server.address", "server.port", db_attributes.DB_NAMESPACE, db_attributes.DB_OPERATION_BATCH_SIZE)
    assert [spans.get_finished_spans()[0].attributes[name] for name in names] == [
        "localhost",
        server.port,
        "postgres",
        3,
    ]


def exercise(pool):
    """Leaves one timeout, one discard and one connection in use."""
    with pool.connection() as conn:
        conn.execute("select 1")
        with pytest.raises(pqpool.PoolTimeout):
            pool.acquire(wait=0)
        conn.close()
    return pool.connection()


def test_opentelemetry_metrics_cover_every_pool(make_pool):
    reader = InMemoryMetricReader()
    provider, busy, quiet = MeterProvider([reader]), make_pool(name="busy"), make_pool(name="quiet", size=2)
    for pool in (busy, quiet):
        otel.instrument(getattr(pool, "target", pool), TracerProvider(), provider)

    def points():
        return {
            (metric.name, *point.attributes.values()): getattr(point, "count", None) or point.value
            for metric in reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
            for point in metric.data.data_points
        }

    with exercise(busy):
        eventually(lambda: (db_metrics.DB_CLIENT_CONNECTION_CREATE_TIME, "busy") in points())
        found = points()
    expected = {
        (db_metrics.DB_CLIENT_CONNECTION_COUNT, "busy", "used"): 1,
        (db_metrics.DB_CLIENT_CONNECTION_COUNT, "quiet", "idle"): 2,
        (db_metrics.DB_CLIENT_CONNECTION_MAX, "quiet"): 2,
        (db_metrics.DB_CLIENT_CONNECTION_IDLE_MIN, "quiet"): 2,
        (db_metrics.DB_CLIENT_CONNECTION_PENDING_REQUESTS, "busy"): 0,
        (db_metrics.DB_CLIENT_CONNECTION_TIMEOUTS, "busy"): 1,
        (db_metrics.DB_CLIENT_CONNECTION_WAIT_TIME, "busy"): 2,
        (db_metrics.DB_CLIENT_CONNECTION_USE_TIME, "busy"): 1,
        ("pqpool.statements", "busy", "all"): 1,
        ("pqpool.statements", "busy", "shared"): 0,
        ("pqpool.resets", "quiet"): 0,
    }
    assert {key: found.get(key) for key in expected} == expected
    assert db_metrics.DB_CLIENT_OPERATION_DURATION in {key[0] for key in found}


def test_made_up_names_give_a_bounded_number_of_time_series(server, monkeypatch):
    def summaries():
        metrics = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
        (durations,) = (metric for metric in metrics if metric.name == db_metrics.DB_CLIENT_OPERATION_DURATION)
        return {point.attributes[db_attributes.DB_QUERY_SUMMARY] for point in durations.data.data_points}

    monkeypatch.setattr(otel, "MOST_SUMMARIES", 5, raising=False)
    with pqpool.Pool.create(server, size=1) as pool:
        otel.instrument(pool, TracerProvider(), MeterProvider([reader := InMemoryMetricReader()]))
        for number in range(20):
            with pool.transaction() as conn:
                conn.execute(f'declare "cursor_{number}" cursor for select 1')
                conn.execute(f'fetch forward 100 from "cursor_{number}"')
        assert summaries() - {"COMMIT"} == {"DECLARE", "FETCH"}
        for number in range(20):
            pool.execute(f"with made_{number} as (select) select from made_{number}")
        assert len(summaries()) == 6 and "other" in summaries()


def test_pools_that_are_instrumented_before_the_provider_is_set_all_report(server):
    program = """
        import sys, pqpool.otel
        from opentelemetry import metrics
        from opentelemetry.sdk.metrics import MeterProvider, export

        pools = [pqpool.Pool.create(sys.argv[1], size=1, name=name) for name in "abc"]
        for pool in pools[:2]:
            pqpool.otel.instrument(pool)
        metrics.set_meter_provider(MeterProvider([reader := export.InMemoryMetricReader()]))
        pqpool.otel.instrument(pools[2])
        for metric in reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics:
            if metric.name == "db.client.connection.max":
                print(*sorted(name for point in metric.data.data_points for name in point.attributes.values()))
    """
    assert run_program(program, server) == "a b c\n"


def test_the_prometheus_collector(make_pool):
    registry, busy, quiet = CollectorRegistry(), make_pool(name="busy"), make_pool(name="quiet", size=2)
    registry.register(collector := PoolCollector(busy, quiet))
    with exercise(busy):
        lines = generate_latest(registry).decode().splitlines()
    assert {
        'pqpool_in_use{pool="busy"} 1.0',
        'pqpool_idle{pool="quiet"} 2.0',
        'pqpool_timeouts_total{pool="busy"} 1.0',
        'pqpool_discards_total{pool="busy",reason="closed"} 1.0',
        'pqpool_statements_total{kind="all",pool="busy"} 1.0',
        'pqpool_resets_total{pool="quiet"} 0.0',
        'pqpool_wait_seconds_count{pool="busy"} 2.0',
        'pqpool_hold_seconds_bucket{le="+Inf",pool="busy"} 1.0',
    } <= set(lines)
    with pytest.raises(ValueError, match="'busy'"):
        collector.add(busy)
