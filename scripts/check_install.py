"""Tries an installed pqpool: the README's example over verify-full TLS, and which libpq it has loaded."""

import importlib.metadata
import importlib.util
import os
import ssl
import sys
from pathlib import Path

import pqpool

sys.path.append(str(Path(__file__).parents[1]))
from tests.support.helpers import ROOT, python_blocks
from tests.support.servers import secure_server

bundled = sys.argv[1] == "--bundled"
assert ROOT not in Path(pqpool.__file__).parents, "this is the checkout, and not an installed copy"
if sys.platform == "linux":
    (libpq,) = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if "/libpq" in line}
    assert ("pqpool.libs" in libpq) is bundled, libpq
if bundled:
    assert pqpool.libpq_version() >= 180000
    assert {"LICENSE.libpq", "LICENSE.openssl"} <= {file.name for file in importlib.metadata.files("pqpool")}

with secure_server() as server:
    url = server.replace("127.0.0.1", "localhost") + "?hostaddr=127.0.0.1&sslmode=verify-full&sslrootcert="
    authority = str(server.folder / "ca.crt")
    os.environ["DATABASE_URL"] = url + authority
    ssl.create_default_context(cafile=authority)
    exec(python_blocks(ROOT / "README.md")[0], {})
    if importlib.util.find_spec("psycopg"):  # a third OpenSSL and a second libpq in the same process
        import psycopg

        with psycopg.connect(url + authority) as theirs:
            assert theirs.pgconn.ssl_in_use
    os.environ["SSL_CERT_FILE"] = authority
    with pqpool.connect(url + ("system" if bundled else authority)) as conn:
        assert conn.query_value("select ssl from pg_stat_ssl where pid = pg_backend_pid()")
print(f"pqpool {pqpool.__version__} works, on libpq {pqpool.libpq_version()}")
