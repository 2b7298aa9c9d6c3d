import http.client
import json
import os
import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.helpers import PYTHON, ROOT, eventually, in_background, run_program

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
    command = (
        f"-m gunicorn --preload -w 3 -k uvicorn.workers.UvicornWorker -b fd://{listener.fileno()} examples.shop:app"
    )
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

    return call


def test_no_tenant_of_the_shop_ever_sees_anothers_rows(shop):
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
    assert 'pqpool_wait_seconds_count{pool="shop"}' in shop("/metrics")[1]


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
