import contextlib
import os
import socket

import pytest
from hypothesis import HealthCheck, settings

import pqpool
from pqpool.testing import temporary_server
from tests.support.faces import FACES
from tests.support.helpers import backends, eventually, terminate_all
from tests.support.proxy import Proxy
from tests.support.servers import secure_server

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

for name in [name for name in os.environ if name.startswith("PG")]:
    del os.environ[name]


@pytest.fixture(autouse=True)
def names(monkeypatch):
    """The only names that resolve. A value is a list of addresses, or a function that gives one."""
    known = {"localhost": ["127.0.0.1"], "127.0.0.1": ["127.0.0.1"]}

    def getaddrinfo(host, port, *args, **keywords):
        if host not in known:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        addresses = known[host]() if callable(known[host]) else known[host]
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (address, port or 0)) for address in addresses]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    return known


@pytest.fixture(scope="session")
def shared_server():
    with temporary_server({"max_connections": 200, "max_prepared_transactions": 2}) as server:
        yield server


@pytest.fixture
def admin(shared_server):
    """A connection of its own, to a database that is empty and has no other session."""
    with pqpool.connect(shared_server) as conn:
        terminate_all(conn)
        eventually(lambda: not backends(conn))
        conn.execute("alter role postgres reset all")
        schemas = conn.query("select nspname from pg_namespace where nspname !~ '^pg_|^information_schema$'")
        for (schema,) in schemas:
            conn.execute(f"drop schema {pqpool.quote_identifier(schema)} cascade")
        for (role,) in conn.query("select rolname from pg_roles where rolname !~ '^pg_|^postgres$'"):
            conn.execute(f"drop owned by {role}; drop role {role}")
        conn.execute("create schema public; grant all on schema public to public")
        yield conn


@pytest.fixture
def server(shared_server, admin):
    return shared_server


@pytest.fixture(params=FACES)
def face(request):
    made = FACES[request.param]()
    yield made
    made.stop()


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def make_pool(face, server):
    """Makes pools of the face under test; of one connection, unless told otherwise."""
    with contextlib.ExitStack() as pools:
        yield lambda conninfo=server, **options: pools.enter_context(face.create(conninfo, **{"size": 1} | options))


@pytest.fixture
def pool(make_pool):
    return make_pool()


@pytest.fixture
def conn(pool):
    with pool.connection() as borrowed:
        yield borrowed


@pytest.fixture
def make_proxy(cleanup):
    return lambda port: cleanup.enter_context(contextlib.closing(Proxy(port)))


@pytest.fixture
def proxy(server, make_proxy):
    return make_proxy(server.port)


@pytest.fixture
def table(admin):
    """Makes the table `t`. Calling the fixture gives its ids, as another session sees them."""
    admin.execute("create table t (id int primary key, note text)")
    return lambda: [row[0] for row in admin.query("select id from t order by id")]


@pytest.fixture(scope="session")
def secure():
    with secure_server() as server:
        yield server
