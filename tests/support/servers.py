"""A server that demands passwords and TLS, and a real PgBouncer."""

import contextlib
import functools
import os
import re
import shutil
import signal
import socket
import subprocess

import pqpool
from pqpool.testing import _free_port, _unprivileged, temporary_server
from tests.support.helpers import eventually

PASSWORD = "s3cr3t Zq@/%'\\"
RULES = """
local all postgres trust
host all postgres 127.0.0.1/32 trust
hostssl all certified 127.0.0.1/32 cert
host all all 127.0.0.1/32 scram-sha-256
"""


def openssl(folder, command, *more):
    subprocess.run(["openssl", *command.split(), *more], cwd=folder, check=True, capture_output=True)


def make_key(folder, name, subject, output):
    key = f"-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout {name}.key"
    openssl(folder, f"req {key} {output}", "-subj", f"/CN={subject}")


def make_authority(folder, name, subject):
    make_key(folder, name, subject, f"-x509 -out {name}.crt")


def make_certificate(folder, name, subject, *extensions):
    """`req` can sign by itself only from OpenSSL 3 on."""
    make_key(folder, name, subject, f"-out {name}.csr")
    (folder / f"{name}.ext").write_text("\n".join(["basicConstraints=CA:FALSE", *extensions]))
    signed = "-CA ca.crt -CAkey ca.key -CAcreateserial"
    openssl(folder, f"x509 -req -in {name}.csr {signed} -extfile {name}.ext -out {name}.crt")


@contextlib.contextmanager
def secure_server(settings=None):
    """Its certificate, signed by `ca.crt` in its folder, is for db.test and localhost."""
    with temporary_server(settings) as server:
        make_authority(server.folder, "ca", "test authority")
        make_authority(server.folder, "other", "another authority")
        make_certificate(server.folder, "client", "certified")
        make_certificate(server.folder, "server", "db.test", "subjectAltName=DNS:db.test,DNS:localhost")
        os.chown(server.folder / "server.key", server.folder.stat().st_uid, -1)
        (server.folder / "data/pg_hba.conf").write_text(RULES)
        with pqpool.connect(server) as conn:
            conn.execute(f"create role certified login; create role app login password $${PASSWORD}$$")
            conn.execute("alter system set ssl = on")
            for setting, file in [("cert", "server.crt"), ("key", "server.key"), ("ca", "ca.crt")]:
                conn.execute(f"alter system set ssl_{setting}_file = '{server.folder / file}'")
        server.restart()
        yield server


PGBOUNCER = shutil.which("pgbouncer", path=os.environ["PATH"] + ":/usr/sbin")


@functools.cache
def pgbouncer_version():
    assert PGBOUNCER, "pgbouncer is not installed; `make test` installs it"
    printed = subprocess.check_output([PGBOUNCER, "--version"], text=True)
    return tuple(map(int, re.search(r"(\d+)\.(\d+)", printed).groups()))


def keeps_names(mode):
    return mode == "transaction" and pgbouncer_version() >= (1, 24)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Bouncer(str):
    """The conninfo of a PgBouncer, which can be restarted."""

    def start(self):
        self.process = subprocess.Popen([PGBOUNCER, "-q", self.config], **_unprivileged())
        eventually(lambda: is_listening(self.port))

    def stop(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.stop()
        self.start()


@contextlib.contextmanager
def pgbouncer(server, mode, backends=2, extra="server_round_robin = 1", connect_query=None):
    port = _free_port()
    bouncer = Bouncer(f"host=127.0.0.1 port={port} user=postgres dbname=postgres sslmode=disable")
    bouncer.port, bouncer.config = port, server.folder / f"pgbouncer-{port}.ini"
    bouncer.keeps_names = keeps_names(mode)
    on_connect = "" if connect_query is None else "connect_query='{}'".format(connect_query.replace("'", "''"))
    bouncer.config.write_text(f"""
[databases]
postgres = host=127.0.0.1 port={server.port} user=postgres {on_connect}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = {mode}
default_pool_size = {backends}
server_login_retry = 0
{extra}
""")
    try:
        bouncer.start()
        yield bouncer
    finally:
        bouncer.stop()


PGPOOL = shutil.which("pgpool", path=os.environ["PATH"] + ":/usr/sbin")


@contextlib.contextmanager
def pgpool(primary, *standbys, extra="", port=None):
    """The conninfo of a pgpool-II in front of these servers."""
    assert PGPOOL, "pgpool is not installed; `make test` installs it"
    port, folder = port or _free_port(), primary.folder
    nodes = [
        f"backend_hostname{n} = '127.0.0.1'\nbackend_port{n} = {node.port}\nbackend_weight{n} = 1"
        for n, node in enumerate((primary, *standbys))
    ]
    config = folder / f"pgpool-{port}.conf"
    config.write_text(f"""
backend_clustering_mode = 'streaming_replication'
listen_addresses = '127.0.0.1'
port = {port}
pcp_listen_addresses = ''
pcp_port = {_free_port()}
socket_dir = '{folder}'
unix_socket_directories = '{folder}'
pcp_socket_dir = '{folder}'
logdir = '{folder}'
pid_file_name = '{config}.pid'
pool_passwd = ''
num_init_children = 16
sr_check_user = 'postgres'
{chr(10).join(nodes)}
{extra}
""")
    command = [PGPOOL, "-n", "-D", "-f", config, "-F", os.devnull]
    with open(f"{config}.log", "w") as log, subprocess.Popen(command, stderr=log, **_unprivileged()) as process:
        try:
            eventually(lambda: is_listening(port))
            yield f"host=127.0.0.1 port={port} user=postgres dbname=postgres sslmode=disable"
        finally:
            process.send_signal(signal.SIGINT)
