"""Makes connections: one address at a time, since libpq's non-blocking connect keeps no deadline."""

from __future__ import annotations

import contextlib
import math
import os
import re
import secrets
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any, TypeAlias

from pqpool._connect import vetting
from pqpool._connect.conninfo import Conninfo, check_honoured, render
from pqpool._connect.handshake import Cleaning, Handshake
from pqpool._connect.hosts import Unreachable, targets, within
from pqpool._connect.startup import as_options, split_options
from pqpool._exceptions import ConnectError, ConnectionLost, ConninfoError, DatabaseError
from pqpool._io.io import call_either, clock
from pqpool._options import ConnectKeywords, ConnectOptions, refuse_unknown
from pqpool._policy import NEVER, Attempt
from pqpool._session.session import PoolFacts, Session
from pqpool._types.types import Conversions
from pqpool._wire.wire import DialFailed, Wire, dial, effective_conninfo

ConninfoSource: TypeAlias = "str | Conninfo | Callable[[], str | Conninfo | Awaitable[str | Conninfo]]"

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
ISOLATION = "default_transaction_isolation"


def _check_protections(effective: Mapping[str, str]) -> None:
    check_honoured(effective)  # again, as the service file may ask for one
    authorities = effective.get("sslrootcert", "")
    # libpq takes a missing file to mean that nothing is to be verified.
    if effective.get("sslmode") == "require" and authorities not in ("", "system") and not os.path.exists(authorities):
        raise ConnectError(f"the server cannot be verified: the sslrootcert file {authorities!r} does not exist")


def _refusal(failed: DialFailed) -> Unreachable:
    text, lacked_password = failed.args
    refusal = SERVER_REFUSAL.search(text)
    sqlstate = refusal[1] if refusal else None
    lines = [line.strip() for line in text.splitlines() if not line.startswith(("LOCATION:", "\t"))]
    causes = [re.sub(r"^connection to server .*? failed: ", "", line) for line in lines if line]
    final = bool(lacked_password) or sqlstate not in (None, STARTING_UP)
    return Unreachable(" ".join(dict.fromkeys(causes)), sqlstate, final)


class Connector:
    def __init__(self, conninfo: ConninfoSource, options: ConnectOptions, cleaning: Cleaning) -> None:
        self._ask_conninfo = conninfo if callable(conninfo) else None
        self.conninfo = Conninfo() if callable(conninfo) else Conninfo.parse(conninfo)  # the latest
        check_honoured(self.conninfo)
        self.options = options
        self.conversions = Conversions(options.codecs.values(), options.json_dumps)
        self._cleaning = cleaning
        self._options_are_refused = self._is_a_pooler = False
        if options.pooler and cleaning is Cleaning.LIGHT and (options.settings or options.setup):
            raise ValueError("settings and setup cannot be made to hold with pooler=True and reset=False")

    def for_listening(self) -> Connector:
        return Connector(self._ask_conninfo or self.conninfo, self.options, Cleaning.LISTENER)

    def connect(self, attempt: Attempt, facts: PoolFacts) -> Session:
        """Blocks, so it belongs on a thread of its own. Raises ConnectError."""
        given = dict(self._fresh_conninfo())
        balance = given.pop("load_balance_hosts", None)
        effective = effective_conninfo(os.fsencode(render(given)))
        _check_protections(effective)
        balance = balance or effective.get("load_balance_hosts") or os.environ.get("PGLOADBALANCEHOSTS")
        timeout = self._timeout(effective)
        given |= {key: value for key, value in DEFAULTS.items() if key not in effective}
        given |= self._password(timeout)
        if "client_encoding" in effective:
            given["client_encoding"] = effective["client_encoding"]
        if "options" in effective:  # ours would replace PGOPTIONS, and not join it
            given["options"] = effective["options"]

        wanted = effective.get("target_session_attrs", "any")
        has_choice = balance == "random" or any("," in effective.get(key, "") for key in ("host", "hostaddr"))
        facts.servers.note_hosts(has_choice and wanted not in ("primary", "read-write"))
        failures: dict[str, Unreachable] = {}
        for attrs in ("standby", "any") if wanted == "prefer-standby" else (wanted,):
            for place, target in targets(effective, balance == "random", timeout, failures):
                try:
                    session = self._open(given | target | {"target_session_attrs": attrs}, timeout, attempt, facts)
                except Unreachable as failure:
                    failures[place] = failure
                    if failure.final or attempt.abandoned:
                        raise _connect_error(failures) from failure.__cause__
                else:
                    facts.servers.note_server(session, wanted == "prefer-standby")
                    host = target.get("host") or target.get("hostaddr") or effective.get("host", "")
                    session.address = host, int(target.get("port") or 5432), effective.get("dbname", "")
                    return session
        raise _connect_error(failures)

    def _fresh_conninfo(self) -> Conninfo:
        if self._ask_conninfo is None:
            return self.conninfo
        answer = _answer_of("conninfo", self._ask_conninfo, self._timeout({}))
        try:
            self.conninfo = conninfo = Conninfo.parse(answer)
        except (ConninfoError, TypeError) as error:
            raise ConnectError(f"the conninfo function gave what cannot be read: {error}") from None
        check_honoured(conninfo)
        return conninfo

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
            password = _answer_of("password", password, timeout)
            if not isinstance(password, str) or "\0" in password:
                raise ConnectError("the password function must return a str, with no NUL in it")
        # A secret read from a file usually ends in a newline.
        return {} if password is None else {"password": password.rstrip("\r\n")}

    def _open(self, given: dict[str, str], timeout: float, attempt: Attempt, facts: PoolFacts) -> Session:
        deadline = clock() + timeout
        in_conninfo, routing = split_options(given.get("options", ""))
        encoding = given.get("client_encoding") or in_conninfo.get("client_encoding")
        given = given | {"client_encoding": "UTF8"}

        def greet(options: str, has_settings: bool) -> Handshake:
            wire = _dial(given | {"options": options} if options or in_conninfo else given, deadline, attempt)
            wire.on_notice = self.options.on_notice
            with _setting_up(wire):
                vetting.check_version(wire)
                vetting.check_encoding(wire, encoding, deadline)
                return Handshake(wire, self.options, in_conninfo, has_settings, self._cleaning, facts, deadline)

        sends_settings = self.options.pooler is not True
        # A standby's proof must not fix the snapshot of the read behind it.
        settings = self.options.settings | ({ISOLATION: "read committed"} if facts.is_a_standbys else {})
        options = f"{given.get('options', '')} {as_options(settings) * sends_settings}".strip()
        refusal = None
        if not self._options_are_refused:
            try:
                handshake = greet(options, sends_settings)
            except Unreachable as failure:
                if options == routing or not _may_be_about_options(failure):
                    raise
                refusal = failure
        if self._options_are_refused or refusal is not None:
            handshake = greet(routing, False)
            handshake.note_options_refused()
        with _setting_up(handshake.wire):
            is_in_doubt = not (self._is_a_pooler or self._options_are_refused or refusal) and handshake.may_be_a_relay()
        if is_in_doubt:
            handshake.wire.close()  # a pooler in session mode may have no second backend for us
            handshake = self._past_a_relay(lambda probe: greet(f"{options} {as_options(probe)}".strip(), True))
        with _setting_up(handshake.wire):
            session = handshake.session()
        self._options_are_refused |= refusal is not None
        return session

    def _past_a_relay(self, greet: Callable[[Mapping[str, str]], Handshake]) -> Handshake:
        """Finds out whether a proxy only relays, and returns the new connection's handshake.

        It connects with a random start-up setting. If the backend was started with that setting, the proxy gives each
        client a backend of its own, and is no pooler.
        """
        probe = {"pqpool.connection": secrets.token_hex(8)}
        try:
            handshake = greet(probe)
        except Unreachable:
            handshake = greet({})
        else:
            with _setting_up(handshake.wire):
                if handshake.was_started_with(probe):
                    return handshake
        self._is_a_pooler = True
        return handshake


def _answer_of(name: str, function: Callable[[], Any], timeout: float) -> Any:
    try:
        return within(timeout, call_either, function)
    except Exception as error:
        # Its message could hold the secret. Its type and its traceback cannot.
        failure = ConnectError(f"the {name} function failed: {type(error).__name__}")
        raise failure.with_traceback(error.__traceback__) from None


def _dial(given: Mapping[str, str], deadline: float, attempt: Attempt) -> Wire:
    attempt.dialling_since = clock()
    try:
        return dial(os.fsencode(render(given)), deadline, attempt)
    except DialFailed as failed:
        raise _refusal(failed) from None
    finally:
        attempt.dialling_since = NEVER


def _may_be_about_options(failure: Unreachable) -> bool:
    """Whether a proxy may have refused the start-up `options`.

    Each proxy has its own message and code for that, so this only rules out the errors that a server gives.
    """
    if failure.sqlstate is None or failure.__cause__ is not None or "authentication" in str(failure).lower():
        return False
    return not failure.sqlstate.startswith(("22", "28", "3D", "42", "53", "55", "57"))


@contextlib.contextmanager
def _setting_up(wire: Wire) -> Iterator[None]:
    try:
        yield
    except DatabaseError as error:
        wire.close()
        passing = isinstance(error, ConnectionLost) and not wire.is_out_of_step
        cause = f"{error}. Most likely {vetting.ANSWERS_BY_ITSELF}" if wire.is_out_of_step else error
        raise Unreachable(f"setting up the session failed: {cause}", error.sqlstate, not passing) from error


def _connect_error(failures: Mapping[str, Unreachable]) -> ConnectError:
    error = ConnectError("could not connect to " + "; nor to ".join(f"{at}: {why}" for at, why in failures.items()))
    error.sqlstate = next((failure.sqlstate for failure in reversed(list(failures.values()))), None)
    return error


def own_connector(conninfo: ConninfoSource, given: Mapping[str, Any]) -> Connector:
    refuse_unknown(given, ConnectKeywords.__annotations__)
    return Connector(conninfo, ConnectOptions(given), Cleaning.NONE)
