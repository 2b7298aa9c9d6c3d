import contextlib
import http.client
import json
import os
import random
import re
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

import pqpool
from examples import jobs
from pqpool.testing import temporary_server
from tests.support.helpers import PYTHON, ROOT, backends, eventually, in_background, run_program, terminate_all

OBJECTS = "select count(*) from pg_class where relpersistence <> 't'"


def test_the_demo_leaves_nothing_on_ones_own_server(admin, server, monkeypatch):
    monkeypatch.setenv("DSN", server + "\n")
    before = admin.query_value(OBJECTS)
    printed = run_program("from examples.demo import main; main()")
    assert "Money before: 100000, after: 100000" in printed
    assert re.search(r"(\d+), 'tenant': 'acme'.*\n.*\1, 'tenant': '', 'temp_table': False, 'locks': 0", printed)
    assert admin.query_value(OBJECTS) == before


@pytest.fixture
def shop(admin, server, cleanup):
    """Calls the example service, which runs in three forked workers."""
    admin.execute((ROOT / "examples/shop.sql").read_text())
    listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0), backlog=256))
    command = f"-m gunicorn -c examples/shop_gunicorn.py -w 3 -b fd://{listener.fileno()} examples.shop:app"
    environment = os.environ | {"DATABASE_URL": server.replace("postgres@", "shop@"), "HOME": str(server.folder)}
    service = subprocess.Popen([*PYTHON, *command.split()], cwd=ROOT, env=environment, pass_fds=[listener.fileno()])
    cleanup.enter_context(service)
    cleanup.callback(service.terminate)

    def call(path, tenant="", body=None):
        client = http.client.HTTPConnection(*listener.getsockname(), timeout=60)
        headers = {"X-Tenant": tenant, "Content-Type": "application/json"}
        client.request("POST" if body else "GET", path, body and json.dumps(body), headers)
        response = client.getresponse()
        text = response.read().decode()
        client.close()
        return response.status, text if path == "/metrics" else json.loads(text)

    call.service = service
    return call


def test_no_tenant_of_the_shop_ever_sees_anothers_rows(admin, shop):
    workers = set()

    def customer(tenant):
        for count in range(1, 16):
            assert shop("/orders", tenant, {"item": f"for {tenant}"})[0] == 201
            status, orders = shop("/orders", tenant)
            assert (status, [(order["tenant"], order["item"]) for order in orders]) == (
                200,
                [(tenant, f"for {tenant}")] * count,
            )
            assert shop("/orders/count") == (200, 0)
            status, health = shop("/health")
            assert status == 200
            if health["borrows"]:
                workers.add(health["pid"])

    with ThreadPoolExecutor(16) as customers:
        list(customers.map(customer, [f"tenant{number}" for number in range(16)]))
    assert len(workers) > 1
    for _ in range(6):
        lines = shop("/metrics")[1].splitlines()
        for name in ("borrows_total", "wait_seconds_count"):
            assert [line for line in lines if line.startswith(f"pqpool_{name}")] == [
                f'pqpool_{name}{{pool="shop"}} 720.0'
            ]
    for name in ("idle", "connects_total"):
        eventually(lambda name=name: f'pqpool_{name}{{pool="shop"}} {len(backends(admin))}.0' in shop("/metrics")[1])


def test_a_crowd_cannot_take_the_threads_of_the_shops_plain_endpoint(admin, shop):
    for _ in range(6):
        shop("/orders/count")
    with admin.transaction():
        admin.execute("lock table orders")
        calls = [in_background(shop, "/orders", "acme", {"item": "pen"}) for _ in range(150)]  # 40 threads each
        time.sleep(0.3)
    assert {call.result()[0] for call in calls} == {201}


def test_the_shop_finishes_its_requests_when_it_is_stopped(admin, shop):
    with admin.transaction():
        admin.execute("lock table orders")
        call = in_background(shop, "/orders", "acme", {"item": "pen"})
        eventually(lambda: admin.query("select from pg_locks where not granted"))
        shop.service.terminate()
        time.sleep(0.5)
    assert (call.result()[0], shop.service.wait(30), admin.query_value("select count(*) from orders")) == (201, 0, 1)
    eventually(lambda: not backends(admin))


def test_the_shop_answers_503_when_overloaded_and_reports_an_outage(admin, shop):
    with admin.transaction():
        admin.execute("lock table orders")
        calls = [in_background(shop, "/orders/count") for _ in range(13)]  # one more than it has connections
        assert eventually(lambda: [call.result()[0] for call in calls if call.done()])[0] == 503
    assert {call.result()[0] for call in calls} == {200, 503}
    admin.execute(
        "alter role shop nologin; select pg_terminate_backend(pid) from pg_stat_activity where usename = 'shop'"
    )
    calls = [in_background(shop, "/orders/count") for _ in range(6)]
    assert "not permitted to log in" in eventually(
        lambda: (health := shop("/health"))[0] == 503 and health[1]["connect_error"]
    )
    assert {call.result()[0] for call in calls} == {503}


def test_each_job_is_done_exactly_once_through_kills_and_a_restart():
    def produce():
        for n in range(400):
            time.sleep(0.004)
            while True:
                with contextlib.suppress(pqpool.OperationalError):
                    jobs.enqueue(pool, f"job-{n:03}", jobs.Transfer(f'a, "{n}"', Decimal(n) / 4))
                    break

    rng = random.Random(0)
    with temporary_server() as server, pqpool.Pool.create(server, size=4) as pool:
        pool.execute((ROOT / "examples/jobs.sql").read_text())
        workers = [in_background(jobs.work, pool) for _ in range(3)]
        eventually(lambda: pool.query_value("select count(*) from pg_stat_activity where query ~ '^listen'") == 3)
        producer = in_background(produce)
        for turn in range(12):
            time.sleep(rng.random() / 5)
            with pqpool.connect(server) as admin:
                terminate_all(admin)
            if turn == 6:
                server.restart()
        producer.result()
        with pqpool.connect(server) as admin:
            eventually(lambda: admin.query_value("select count(*) from jobs where done") == 400, 60)
            booked = admin.query("select * from ledger order by job")
        pool.close()
        for worker in workers:
            worker.result()
    assert booked == [(f"job-{n:03}", f'a, "{n}"', Decimal(n) / 4) for n in range(400)]
