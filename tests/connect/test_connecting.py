import logging
import os
import subprocess
import threading
import traceback
from urllib.parse import quote

import pytest

import pqpool
from pqpool.testing import _free_port, temporary_server
from tests.support.helpers import borrow_all
from tests.support.servers import PASSWORD

WHO = "select current_user::text, (select ssl from pg_stat_ssl where pid = pg_backend_pid())"


@pytest.fixture
def app(secure, names, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    names.update({"db.test": ["127.0.0.1"], "impostor.test": ["127.0.0.1"]})
    return pqpool.Conninfo.parse(secure).replace(user="app", host="db.test")


def who(face, conninfo, **options):
    with face.create(conninfo, size=1, **options) as pool:
        return pool.query_one(WHO)


def test_scram_by_url_by_option_and_from_a_file_with_its_newline(face, app):
    url = f"postgres://app:{quote(PASSWORD, safe='')}@db.test:{app['port']}/postgres?channel_binding=require"
    assert who(face, url) == who(face, app, password=PASSWORD + "\n") == ("app", True)


def test_a_wrong_password_stops_the_search_and_is_shown_nowhere(face, app, secure, make_proxy, caplog):
    second = make_proxy(secure.port)
    both = app.replace(host="db.test,db.test", port=f"{secure.port},{second.port}", password="Xyzzy" * 2)
    with pytest.raises(pqpool.ConnectError, match=f"db.test .* port {secure.port}.*authentication failed") as caught:
        face.connect(both)
    assert (caught.value.sqlstate, second.accepted) == ("28P01", 0)
    with caplog.at_level(logging.DEBUG), face.create(both, min_size=0) as pool:
        with pytest.raises(pqpool.PoolTimeout, match="authentication failed") as late:
            pool.acquire(wait=1)
        shown = [
            repr(pool),
            caplog.text,
            *traceback.format_exception(caught.value),
            *traceback.format_exception(late.value),
        ]
    assert "Xyzzy" not in "".join(shown)


def test_verify_full_checks_the_name_and_the_authority(face, app, secure):
    verified = app.replace(sslmode="verify-full", sslrootcert=secure.folder / "ca.crt", password=PASSWORD)
    assert who(face, verified) == ("app", True)
    with pytest.raises(pqpool.ConnectError, match=r'does not match host name "impostor\.test"'):
        face.connect(verified.replace(host="impostor.test"))
    with pytest.raises(pqpool.ConnectError, match="certificate verify failed"):
        face.connect(verified.replace(sslrootcert=secure.folder / "other.crt"))


def test_client_certificates(face, app, secure, tmp_path):
    certified = app.replace(user="certified", sslcert=secure.folder / "client.crt", sslkey=secure.folder / "client.key")
    assert who(face, certified) == ("certified", True)
    locked = tmp_path / "locked.key"
    subprocess.run(
        ["openssl", "pkey", "-in", certified["sslkey"], "-out", locked, "-aes128", "-passout", "pass:open"], check=True
    )
    assert who(face, certified.replace(sslkey=locked, sslpassword="open")) == ("certified", True)
    with pytest.raises(pqpool.ConnectError, match="could not load private key"):
        face.connect(certified.replace(sslkey=locked, sslmode="require"))


def test_a_unix_socket(face, secure):
    assert who(face, f"host={secure.folder} port={secure.port} user=postgres") == ("postgres", False)
    assert who(face, f"postgres://postgres@{quote(str(secure.folder), safe='')}:{secure.port}") == ("postgres", False)


def test_the_password_file_is_matched_by_name(face, app, tmp_path, monkeypatch):
    if pqpool.libpq_version() < 150000:  # it takes the home folder from the system's list of users, not from HOME
        monkeypatch.setenv("PGPASSFILE", str(tmp_path / ".pgpass"))
    escaped = PASSWORD.replace("\\", "\\\\")
    (tmp_path / ".pgpass").write_text(f"127.0.0.1:*:*:app:wrong\ndb.test:*:*:app:{escaped}\n")
    (tmp_path / ".pgpass").chmod(0o600)
    assert who(face, app) == ("app", True)


def test_the_string_beats_the_service_file_which_beats_the_environment(face, app, secure, tmp_path, monkeypatch):
    services = tmp_path / "services"
    services.write_text(f"[shop]\nhost=gone.test,db.test\nport={secure.port}\nuser=app\napplication_name=service\n")
    environment = {
        "SERVICEFILE": services,
        "USER": "nobody",
        "PASSWORD": PASSWORD,
        "DATABASE": "postgres",
        "OPTIONS": "-c work_mem=9MB",
    }
    for name, value in environment.items():
        monkeypatch.setenv(f"PG{name}", str(value))
    shown = "select current_user::text, " + ", ".join(
        f"current_setting('{s}')" for s in ("application_name", "work_mem", "lock_timeout")
    )
    with face.connect("service=shop application_name=string", settings={"lock_timeout": "1s"}) as conn:
        assert conn.query_one(shown) == ("app", "string", "9MB", "1s")
    with pytest.raises(pqpool.ConnectError, match='service "nope"'):
        face.connect(f"service=nope host=127.0.0.1 port={secure.port}")


def test_the_environment_alone(face, secure, monkeypatch):
    for name, value in {"HOST": "localhost", "PORT": secure.port, "USER": "postgres", "SSLMODE": "disable"}.items():
        monkeypatch.setenv(f"PG{name}", str(value))
    assert who(face, "") == ("postgres", False)


def test_a_rotating_password_is_asked_for_each_connection(face, app, secure):
    answers = iter([PASSWORD, PASSWORD, RuntimeError("token Xyzzy"), "rotated", "rotated"])

    def password():
        if isinstance(answer := next(answers), Exception):
            raise answer
        return answer

    with face.create(app, size=2, password=password) as pool, pqpool.connect(secure) as admin:
        admin.execute("alter role app password 'rotated'")
        try:
            pool.expire()
            assert len(borrow_all(pool)) == 2
        finally:
            admin.execute(f"alter role app password $${PASSWORD}$$")
        assert (pool.stats().connect_failures, list(answers)) == (1, [])


def test_a_password_function_may_be_asynchronous_and_has_a_deadline(face, app):
    async def password():
        return PASSWORD

    assert who(face, app, password=password) == ("app", True)
    finish = threading.Event()
    with pytest.raises(pqpool.ConnectError, match="password function failed: TimeoutError"):
        face.connect(app, password=finish.wait, connect_timeout=0.05)
    finish.set()


def test_connect_timeout_bounds_the_lookup_and_each_connect_looks_up_again(face, app, secure, names):
    answered = threading.Event()
    names["db.test"] = lambda: answered.wait(30) and ["127.0.0.1"]
    with pytest.raises(pqpool.ConnectError, match=r"db\.test.*lookup timed out"):
        face.connect(app, connect_timeout=0.05)
    answered.set()
    verified = app.replace(sslmode="verify-full", sslrootcert=secure.folder / "ca.crt", password=PASSWORD)
    names["db.test"] = ["::1"]  # where the server does not listen
    with face.create(verified, min_size=0) as pool:
        with pytest.raises(pqpool.PoolTimeout, match="::1"):
            pool.acquire(wait=0.3)
        names["db.test"] = ["::1", "127.0.0.1"]
        assert pool.query_one(WHO) == ("app", True)


def test_a_silent_first_host_is_given_up_after_connect_timeout(face, server, proxy):
    proxy.mode = "silent"
    both = f"host=127.0.0.1,127.0.0.1 port={proxy.port},{server.port} user=postgres"
    assert who(face, both, connect_timeout=0.5) == ("postgres", False)
    with pytest.raises(pqpool.ConnectError, match=f"port {proxy.port}: timed out"):
        face.connect(proxy.conninfo + " connect_timeout=1")


def test_the_error_names_every_host(face):
    port = _free_port()
    with pytest.raises(
        pqpool.ConnectError, match=f"gone.test port {port}: the name lookup failed.*127.0.0.1 port {port}: .*refused"
    ):
        face.connect(f"host=gone.test,127.0.0.1 port={port}")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"settings": {"no_such_setting": 1}}, "no_such_setting"),
        ({"setup": "select nope"}, "nope"),
        ({"codecs": {"vektor": pqpool.Codec(str)}}, "vektor"),
    ],
)
def test_a_set_up_that_cannot_work_fails_create(make_pool, options, cause):
    with pytest.raises(pqpool.ConnectError, match=cause):
        make_pool(**options)


def test_a_temporary_server_is_removed_afterwards():
    with temporary_server({"work_mem": "9MB"}) as server, pqpool.connect(server.conninfo) as conn:
        assert conn.query_one("select current_setting('work_mem'), current_setting('listen_addresses')") == (
            "9MB",
            "127.0.0.1",
        )
    assert not os.path.exists(server.folder)
    with pytest.raises(pqpool.ConnectError):
        pqpool.connect(server)


@pytest.mark.parametrize("by", ["conninfo", "variable", "service"])
def test_the_systems_authorities_are_checked_or_refused(server, monkeypatch, tmp_path, by):
    """This server has no TLS at all."""
    (tmp_path / "services").write_text("[shop]\nsslrootcert=system\n")
    monkeypatch.setenv("PGSERVICEFILE", str(tmp_path / "services"))
    if by == "variable":
        monkeypatch.setenv("PGSSLROOTCERT", "system")
    query = {"conninfo": "?sslrootcert=system", "variable": "", "service": "?service=shop"}[by]
    with pytest.raises(pqpool.Error, match="needs libpq 16" if pqpool.libpq_version() < 160000 else "SSL was required"):
        pqpool.Pool.create(server + query, size=1)


def test_a_demand_for_authentication_is_met_or_refused(server, monkeypatch):
    cause = "needs libpq 16" if pqpool.libpq_version() < 160000 else "did not complete authentication"
    with pytest.raises(pqpool.Error, match=cause):
        pqpool.connect(server + "?require_auth=scram-sha-256")
    monkeypatch.setenv("PGREQUIREAUTH", "scram-sha-256")
    with pytest.raises(pqpool.Error, match=cause):
        pqpool.connect(server)


def test_a_missing_file_of_authorities_does_not_turn_the_check_off(secure):
    with pytest.raises(pqpool.ConnectError, match=r"cannot be verified.*missing\.crt"):
        pqpool.connect(f"{secure}?sslmode=require&sslrootcert={secure.folder}/missing.crt")


@pytest.mark.parametrize("is_async", [False, True])
def test_a_conninfo_function_is_asked_for_each_connection(admin, server, proxy, make_pool, is_async):
    admin.execute("create role first login; create role second login")
    current = [server.replace("postgres@", "first:Xyzzy@")]

    async def ask():
        return current[-1]

    pool = make_pool(ask if is_async else lambda: current[-1], wait=1)
    assert (pool.query_value("select current_user::text"), proxy.accepted) == ("first", 0)
    current.append(f"{proxy.conninfo} user=second\n")
    pool.expire()
    assert (pool.query_value("select current_user::text", wait=15), proxy.accepted) == ("second", 1)
    for unreadable in ("password=Xyzzy host='", None):
        current.append(unreadable)
        with pytest.raises(pqpool.ConnectError, match="conninfo function") as raised:
            make_pool(ask if is_async else lambda: current[-1])
        assert "Xyzzy" not in f"{raised.value} {pool!r}"
