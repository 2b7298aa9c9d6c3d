"""Makes connections: one address at a time, since libpq's non-blocking connect keeps no deadline."""

from __future__ import annotations

import asyncio
import inspect
import ipaddress
import math
import os
import random
import re
import socket
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from pqpool import _core, _session
from pqpool._conninfo import Conninfo, check_honoured, render
from pqpool._exceptions import ConnectError, ConnectionLost, DatabaseError, QueryTimeout
from pqpool._options import ConnectKeywords, ConnectOptions, refuse_unknown
from pqpool._policy import NEVER, Attempt
from pqpool._session import Cleaning

T = TypeVar("T")
L = TypeVar("L", bound=_core.Lease)

DEFAULT_TIMEOUT = 10.0
DEFAULTS = {
    # A peer that vanishes is noticed after a minute, whether or not there is data in flight.
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
    "tcp_user_timeout": "60000",
    # Without one, OpenSSL would ask on the terminal for the password of an encrypted key.
    "sslpassword": "-",
}
STARTING_UP = "57P03"
SERVER_REFUSAL = re.compile(r"(?:FATAL|ERROR|\w+):  ([0-9A-Z]{5}): ")


class _Unreachable(Exception):
    """One address failed. `final` means that the server itself said no, so libpq would try no other."""

    def __init__(self, cause: str, sqlstate: str | None = None, final: bool = False) -> None:
        super().__init__(cause)
        self.sqlstate = sqlstate
        self.final = final


def _within(timeout: float, function: Callable[..., T], *args: object) -> T:
    return _core.run(_core.offload(function, args, _core.now() + timeout, None))


def _startup_options(settings: Mapping[str, str]) -> str:
    return " ".join("-c " + re.sub(r"([\s\\])", r"\\\1", f"{name}={value}") for name, value in settings.items())


def _hosts(effective: Mapping[str, str]) -> list[tuple[str, str, str]]:
    """Each (host, hostaddr, port), by libpq's rules for the three lists."""
    hosts, addresses, ports = (
        [item.strip() for item in effective.get(key, "").split(",")] for key in ("host", "hostaddr", "port")
    )
    count = len(hosts if addresses == [""] else addresses)
    lists = [
        hosts * count if hosts == [""] else hosts,
        addresses * count if addresses == [""] else addresses,
        ports * count if len(ports) == 1 else ports,
    ]
    if any(len(items) != count for items in lists):
        raise ConnectError("the lists in host, hostaddr and port must be equally long, or port a single one")
    return list(zip(*lists, strict=True))


def _addresses(host: str, hostaddr: str, timeout: float) -> list[str]:
    """What to dial for a host. The empty address leaves a Unix socket to libpq."""
    if hostaddr or not host or host[0] in "/@":
        return [hostaddr]
    try:
        return [str(ipaddress.ip_address(host))]
    except ValueError:
        pass
    try:
        found = _within(timeout, lambda: socket.getaddrinfo(host, None, type=socket.SOCK_STREAM))
    except TimeoutError:
        raise _Unreachable("the name lookup timed out: no answer within connect_timeout") from None
    except (OSError, UnicodeError) as error:
        raise _Unreachable(f"the name lookup failed: {error}") from None
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


def _check_protections(effective: Mapping[str, str]) -> None:
    check_honoured(effective)  # again, as the service file may ask for one
    authorities = effective.get("sslrootcert", "")
    # libpq takes a missing file to mean that nothing is to be verified.
    if effective.get("sslmode") == "require" and authorities not in ("", "system") and not os.path.exists(authorities):
        raise ConnectError(f"the server cannot be verified: the sslrootcert file {authorities!r} does not exist")


def _refusal(failed: _core.DialFailed) -> _Unreachable:
    text, lacked_password = failed.args
    refusal = SERVER_REFUSAL.search(text)
    sqlstate = refusal[1] if refusal else None
    lines = [line.strip() for line in text.splitlines() if not line.startswith(("LOCATION:", "\t"))]
    causes = [re.sub(r"^connection to server .*? failed: ", "", line) for line in lines if line]
    final = bool(lacked_password) or sqlstate not in (None, STARTING_UP)
    return _Unreachable(" ".join(dict.fromkeys(causes)), sqlstate, final)


class Connector:
    def __init__(self, conninfo: str | Conninfo, options: ConnectOptions, cleaning: Cleaning) -> None:
        self.conninfo = Conninfo.parse(conninfo)
        check_honoured(self.conninfo)
        self.options = options
        self.ask_conninfo: Callable[[], Conninfo] | None = None  # for credentials that change as a whole
        self._cleaning = cleaning
        self._startup_settings = options.pooler is not True
        if options.pooler and cleaning is Cleaning.LIGHT and (options.settings or options.setup):
            raise ValueError("settings and setup cannot be made to hold with pooler=True and reset=False")

    def connect(self, attempt: Attempt, lessons: _core.Lessons) -> _core.Session:
        """Blocks, so it belongs on a thread of its own. Raises ConnectError."""
        given = dict(self.conninfo if self.ask_conninfo is None else _within(DEFAULT_TIMEOUT, self.ask_conninfo))
        balance = given.pop("load_balance_hosts", None)
        effective = _core.effective_conninfo(os.fsencode(render(given)))
        _check_protections(effective)
        balance = balance or effective.get("load_balance_hosts") or os.environ.get("PGLOADBALANCEHOSTS")
        timeout = self._timeout(effective)
        given |= {key: value for key, value in DEFAULTS.items() if key not in effective}
        given |= {"client_encoding": "UTF8", **self._password(timeout)}
        if "options" in effective:  # ours would replace PGOPTIONS, and not join it
            given["options"] = effective["options"]

        wanted = effective.get("target_session_attrs", "any")
        failures: dict[str, _Unreachable] = {}
        for attrs in ("standby", "any") if wanted == "prefer-standby" else (wanted,):
            for place, target in self._targets(effective, balance == "random", timeout, failures):
                try:
                    wire = self._open(given | target | {"target_session_attrs": attrs}, timeout, attempt, lessons)
                except _Unreachable as failure:
                    failures[place] = failure
                    if failure.final or attempt.abandoned:
                        raise _connect_error(failures) from failure.__cause__
                else:
                    lessons.wants_primary &= wanted != "prefer-standby"
                    return wire
        raise _connect_error(failures)

    def _timeout(self, effective: Mapping[str, str]) -> float:
        if self.options.connect_timeout != math.inf:
            return self.options.connect_timeout
        try:
            timeout = float(effective.get("connect_timeout") or 0)
        except ValueError:
            raise ConnectError("connect_timeout must be a number of seconds") from None
        return timeout if timeout > 0 else DEFAULT_TIMEOUT

    def _password(self, timeout: float) -> dict[str, str]:
        password = self.options.password
        if callable(password):
            try:
                password = _within(timeout, _call, password)
            except Exception as error:
                # Its message could hold the secret. Its type and its traceback cannot.
                raise ConnectError(f"the password function failed: {type(error).__name__}") from error
            if not isinstance(password, str) or "\0" in password:
                raise ConnectError("the password function must return a str, with no NUL in it")
        # A secret read from a file usually ends in a newline.
        return {} if password is None else {"password": password.rstrip("\r\n")}

    def _targets(
        self, effective: Mapping[str, str], shuffle: bool, timeout: float, failures: dict[str, _Unreachable]
    ) -> Iterator[tuple[str, dict[str, str]]]:
        """Each address in turn, with its description. A name is looked up only when its turn comes."""

        def ordered(items: list[T]) -> list[T]:
            return random.SystemRandom().sample(items, len(items)) if shuffle else items

        for host, hostaddr, port in ordered(_hosts(effective)):
            name = host or hostaddr or "the default socket"
            try:
                addresses = _addresses(host, hostaddr, timeout)
            except _Unreachable as failure:
                failures[f"{name} port {port or 5432}"] = failure
                continue
            for address in ordered(addresses):
                also = f" ({address})" if address not in ("", name) else ""
                yield f"{name}{also} port {port or 5432}", {"host": host, "hostaddr": address, "port": port}

    def _open(self, given: dict[str, str], timeout: float, attempt: Attempt, lessons: _core.Lessons) -> _core.Session:
        attempt.dialling_since = _core.now()
        deadline = attempt.dialling_since + timeout
        send_settings = self._startup_settings and bool(self.options.settings)
        options = f"{given.get('options', '')} {_startup_options(self.options.settings)}"
        try:
            conninfo = render(given | {"options": options} if send_settings else given)
            wire = _core.dial(os.fsencode(conninfo), deadline, attempt)
        except _core.DialFailed as failed:
            if not (send_settings and "unsupported startup parameter" in failed.args[0]):
                raise _refusal(failed) from None
            self._startup_settings = False  # PgBouncer's words
            return self._open(given, timeout, attempt, lessons)
        finally:
            attempt.dialling_since = NEVER
        try:
            _session.prepare(wire, self.options, self._cleaning, lessons, send_settings, deadline)
        except DatabaseError as error:
            wire.close()
            passing = isinstance(error, ConnectionLost | QueryTimeout)
            raise _Unreachable(f"setting up the session failed: {error}", error.sqlstate, not passing) from error
        return wire


def _call(function: Callable[[], Any]) -> Any:
    answer = function()
    return asyncio.run(answer) if inspect.iscoroutine(answer) else answer


def _connect_error(failures: Mapping[str, _Unreachable]) -> ConnectError:
    error = ConnectError("could not connect to " + "; nor to ".join(f"{at}: {why}" for at, why in failures.items()))
    error.sqlstate = next((failure.sqlstate for failure in reversed(list(failures.values()))), None)
    return error


def own_connector(conninfo: str | Conninfo, given: Mapping[str, Any]) -> Connector:
    refuse_unknown(given, ConnectKeywords.__annotations__)
    return Connector(conninfo, ConnectOptions(given), Cleaning.NONE)


async def open_own(face: type[L], connector: Connector, loop: asyncio.AbstractEventLoop | None) -> L:
    """A connection outside any pool."""
    attempt = Attempt(_core.now())
    try:
        wire = await _core.offload(connector.connect, (attempt, _core.Lessons()), NEVER, loop)
    finally:
        attempt.abandoned = True
    return face._own(wire, loop is None, connector.options.timeout, connector.options.encoders)
