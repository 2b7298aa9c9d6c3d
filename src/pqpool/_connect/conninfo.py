"""Connection strings. libpq parses them; this tidies what people paste, and explains a refusal.

No message here may quote the text: a password with one stray character can end up in any part of it.
"""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from pqpool._exceptions import ConninfoError
from pqpool._options import OTHER_NAMES
from pqpool._wire.wire import libpq_version, parse_conninfo

LONGEST = 65536
SECRETS = ("password", "sslpassword", "oauth_client_secret", "scram_client_key", "scram_server_key")
SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")  # weakest first
SSL_SWITCH = {"true": "require", "1": "require", "on": "require", "false": "disable", "0": "disable", "off": "disable"}
# The keys that libpq never sees. We apply load_balance_hosts ourselves, so that it works with any libpq. The others are
# other drivers' spellings.
OWN_KEYS = ("load_balance_hosts", "ssl", "pgbouncer")
COMMON_KEYS = (
    *("host", "hostaddr", "port", "dbname", "user", "password", "passfile", "service", "options"),
    *("sslmode", "sslcert", "sslkey", "sslrootcert", "application_name", "connect_timeout"),
    *("target_session_attrs", "load_balance_hosts", "channel_binding"),
)
# Security options that are newer than libpq 14. Each has its first version, its environment variable, and the value
# that asks for nothing.
NEWER_KEYS = {
    "require_auth": (16, "PGREQUIREAUTH", ""),
    "sslcertmode": (16, "PGSSLCERTMODE", "allow"),
    "sslnegotiation": (17, "PGSSLNEGOTIATION", "postgres"),
    "min_protocol_version": (18, "PGMINPROTOCOLVERSION", "3.0"),
}

SCHEME = re.compile(r"(?:jdbc:)?postgres(?:ql)?(?:\+\w+)?://", re.IGNORECASE)
URL = re.compile(r"(?:(?P<user>[^@/]*)@)?(?P<place>[^?]*)(?:\?(?P<query>.*))?", re.DOTALL)
HOSTS = re.compile(r"(?:\[[^\]]+\](?::[^,]*)?|(?!\[)[^,]*)(?:,(?:\[[^\]]+\](?::[^,]*)?|(?!\[)[^,]*))*")
NAMES_A_SECRET = re.compile("|".join(SECRETS))
PAIR = re.compile(r"\s*([^\s=]+)\s*=\s*('(?:\\.|[^'\\])*'|(?!')(?:\\.|[^\s\\])*)", re.DOTALL | re.ASCII)
PERCENT_ENCODE = (
    "percent-encode any special character in the user name or password"
    " (@ as %40, / as %2F, % as %25, & as %26, a space as %20)"
)
QUOTE_VALUES = "write key=value pairs, with 'single quotes' around a value that has spaces, or a postgres:// URL"


def render(values: Mapping[str, str]) -> str:
    def quoted(value: str) -> str:
        bare = re.fullmatch(r"[^\s'\\]+", value)
        return value if bare else "'" + value.replace("\\", "\\\\").replace("'", "\\'") + "'"

    return " ".join(f"{key}={quoted(value)}" for key, value in values.items())


def _libpq_reads(text: str) -> dict[str, str] | None:
    return parse_conninfo(os.fsencode(text))


def _is_key(key: str) -> bool:
    return key in OWN_KEYS or (key.isidentifier() and _libpq_reads(f"{key}=x") is not None)


def _needs_libpq(what: str, major: int) -> ConninfoError:
    return ConninfoError(f"{what} needs libpq {major} or later, and this is libpq {libpq_version() // 10000}")


def check_honoured(values: Mapping[str, str]) -> None:
    """Refuses a security option that this version of libpq would silently ignore."""
    in_use = libpq_version() // 10000
    if in_use < 16 and values.get("sslrootcert", os.environ.get("PGSSLROOTCERT")) == "system":
        raise _needs_libpq("sslrootcert=system", 16)
    for major, variable, default in NEWER_KEYS.values():
        if in_use < major and os.environ.get(variable, "") not in ("", default):
            raise _needs_libpq(f"the variable {variable}", major)


def _unknown_key(key: str, may_be_secret: bool, advice: str) -> ConninfoError:
    if key in NEWER_KEYS:
        return _needs_libpq(key, NEWER_KEYS[key][0])
    close = [OTHER_NAMES[key]] if key in OTHER_NAMES else difflib.get_close_matches(key, COMMON_KEYS, 1, 0.75)
    hint = f"; did you mean {close[0]!r}?" if close else ""
    if may_be_secret:
        return ConninfoError(f"an unknown key follows the password, and may be a part of it: {advice}{hint}")
    return ConninfoError(f"unknown connection key {key!r}{hint}")


def check_lone_user(user: str) -> None:
    """Refuses a user name that seems to hold the password, as after a mistyped colon. Errors would show that name."""
    if re.search(r"[:;\s\N{FULLWIDTH COLON}]|%3A", user, re.IGNORECASE):
        raise ConninfoError(
            "the URL's user name seems to hold the password: part the two with a plain :, and not %3A."
            " If that is really the name, give it as ?user=..."
        )


def _read_url(rest: str) -> dict[str, str]:
    parts = URL.fullmatch(rest)
    assert parts is not None
    ambiguous = ConninfoError(f"the URL cannot be read: {PERCENT_ENCODE}")
    # libpq would take part of such a password for the host or database, which errors then print.
    if "@" in parts["place"]:
        raise ambiguous
    user, colon, _ = (parts["user"] or "").partition(":")
    if not colon:
        check_lone_user(unquote(user))
    # With a password in it, any flaw may come from a special character there.
    may_have_password = bool(colon) or "@" in (parts["query"] or "") or bool(NAMES_A_SECRET.search(unquote(rest)))

    def flawed(cause: str) -> ConninfoError:
        advice = f"; or else {PERCENT_ENCODE}" if may_have_password else ""
        return ConninfoError(f"the URL cannot be read: {cause}{advice}")

    if not HOSTS.fullmatch(parts["place"].partition("/")[0]):
        raise flawed("an IPv6 address stands between [ and ], with only :port after it")
    if re.search("%(?![0-9A-Fa-f]{2})|%00", rest):
        raise flawed("each % begins two hex digits other than 00, so write a % itself as %25")
    query = parts["query"] or ""
    own, kept, after_secret = {}, [], False
    for item in filter(None, query.split("&")):
        key, equals, value = item.partition("=")
        key = unquote(key)
        if not _is_key(key):
            if "@" in query:
                raise ambiguous
            if not equals:
                raise flawed("each part of its query, after the ?, must be key=value")
            raise _unknown_key(key, after_secret, PERCENT_ENCODE)
        if item.count("=") != 1 and not after_secret and key not in SECRETS and "@" not in query:
            raise ConninfoError(f"in the URL, write {key}=value, with any = in the value as %3D")
        after_secret |= key in SECRETS
        if key in OWN_KEYS:
            own[key] = unquote(value)
        else:
            kept.append(item)
    start = rest[: parts.end("place")]
    # Without a path, libpq would look for the end of the user's name in the query.
    if re.search(r"^[^:]*\?|\?\w+=", parts["user"] or ""):
        raise ambiguous
    values = _libpq_reads(f"postgresql://{start}{'?' if kept else ''}{'&'.join(kept)}")
    if values is None:
        raise ambiguous if may_have_password else flawed("write a space as %20, and give each key a value")
    return values | own


def _read_pairs(text: str) -> dict[str, str]:
    unreadable = ConninfoError(f"the connection string cannot be read: {QUOTE_VALUES}")
    own, kept, after_bare_secret, position = {}, [], False, 0
    while position < len(text):
        pair = PAIR.match(text, position)
        if pair is None:
            raise unreadable
        key, value = pair.groups()
        if not _is_key(key):
            if not key.replace("-", "_").isidentifier():
                raise unreadable
            raise _unknown_key(key, after_bare_secret, QUOTE_VALUES)
        if SCHEME.match(value.strip("'")) and key not in SECRETS:
            raise ConninfoError(f"{key} is set to a URL; pass the URL itself as the connection string")
        touches_next = not text[pair.end() : pair.end() + 1].isspace()
        after_bare_secret = key in SECRETS and (touches_next or not value.startswith("'"))
        if key in OWN_KEYS:
            own[key] = value.strip("'")
        else:
            kept.append(pair[0])
        position = pair.end()
    values = _libpq_reads(" ".join(kept))
    if values is None:
        raise unreadable
    return values | own


def _normalised(values: dict[str, str]) -> dict[str, str]:
    values.pop("pgbouncer", None)  # a pooler is recognised without being named
    for key, value in values.items():
        if key not in (*SECRETS, "options") and re.search(r"(password|pwd)\s*=", value, re.IGNORECASE):
            raise ConninfoError(f"{key} holds another key: part pairs with spaces, and begin a URL's query with ?")
    if any("@" in host[1:] and host[0] != "/" for host in values.get("host", "").split(",")):
        raise ConninfoError(f"host holds an @: in a URL, {PERCENT_ENCODE}")
    if any(re.fullmatch("[^/@:][^:]*:[^:]*", host) for host in values.get("host", "").split(",")):
        raise ConninfoError("host holds a : but is no IPv6 address; in a URL, do not encode the : before a port")
    if re.search(":.*@", values.get("dbname", "")):
        raise ConninfoError("dbname seems to hold a user, password and host; a URL begins with just two slashes")
    if "ssl" in values:
        switch = values.pop("ssl").lower()
        modes = [SSL_SWITCH.get(switch, switch), *filter(None, [values.get("sslmode")])]
        if modes[0] not in SSL_MODES:
            raise ConninfoError(f"ssl must be true, false or one of {', '.join(SSL_MODES)}")
        # If ssl and sslmode disagree, the stricter wins. An invalid sslmode is kept, for libpq to refuse.
        values["sslmode"] = max(modes, key=lambda mode: (*SSL_MODES, mode).index(mode))
    if not re.fullmatch(r"[\d,\s]*", values.get("port", ""), re.ASCII):
        raise ConninfoError(f"port must be a number; in a URL, {PERCENT_ENCODE}")
    if values.get("load_balance_hosts", "random") not in ("disable", "random"):
        raise ConninfoError("load_balance_hosts must be disable or random")
    return dict(sorted(values.items()))


class Conninfo(Mapping[str, str]):
    """Where and how to connect: an immutable mapping of libpq's keywords. `str` and `repr` hide its secrets."""

    __slots__ = ("_values",)
    __module__ = "pqpool"
    _values: dict[str, str]

    def __init__(self) -> None:
        """The empty one, which leaves everything to the environment. See `parse` and `replace`."""
        object.__setattr__(self, "_values", {})

    @classmethod
    def _of(cls, values: dict[str, str]) -> Conninfo:
        made = cls()
        made._values.update(_normalised(values))
        return made

    @classmethod
    def parse(cls, text: str | Conninfo) -> Conninfo:
        """Reads a connection string.

        Args:
            text: A URL or a `key=value` string.

        Returns:
            The `Conninfo`.

        Raises:
            ConninfoError: It cannot be read. The message never holds a piece of the password.
        """
        if isinstance(text, Conninfo):
            return text
        if not isinstance(text, str):
            raise TypeError(f"conninfo must be a str or a Conninfo, not {type(text).__name__}")
        _check_text("the connection string", text)
        text = text.strip().removeprefix("\N{BYTE ORDER MARK}").strip()
        if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":  # as copied from a shell or an env file
            text = text[1:-1].strip()
        scheme = SCHEME.match(text)
        if scheme and re.search(r"[\r\n]", text):
            raise ConninfoError("the URL is broken over several lines")
        if scheme:
            return cls._of(_read_url(text[scheme.end() :]))
        if re.match(r"[\w+.:-]+://", text):
            raise ConninfoError("a URL must begin with postgres:// or postgresql://")
        if re.match(r"[A-Z_]+\s*=\s*['\"]?postgres[\w+]*://", text.removeprefix("export ")):
            raise ConninfoError("the connection string begins with a variable's name; pass only the URL")
        return cls._of(_read_pairs(text))

    def replace(self, **changes: str | int | os.PathLike[str] | None) -> Conninfo:
        """Makes a changed copy.

        Args:
            **changes: New values for libpq's keys. None removes a key.

        Returns:
            The copy.

        Raises:
            ConninfoError: A key is unknown, or a value cannot be right.
        """
        values = dict(self._values)
        for key, value in changes.items():
            if not _is_key(key):
                raise _unknown_key(key, False, "")
            if value is None:
                values.pop(key, None)
            else:
                values[key] = _check_text(key, str(int(value) if isinstance(value, bool) else value))
        return self._of(values)

    def __getitem__(self, key: str) -> str:
        return self._values[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __hash__(self) -> int:
        return hash(tuple(self._values.items()))

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("a Conninfo cannot be changed; use replace()")

    def __reduce__(self) -> tuple[Any, ...]:
        return Conninfo._of, (dict(self._values),)

    def __str__(self) -> str:
        return render({key: "***" if key in SECRETS else value for key, value in self._values.items()})

    def __repr__(self) -> str:
        return f"Conninfo({str(self)!r})"


def _check_text(what: str, text: str) -> str:
    if len(text) > LONGEST:
        raise ConninfoError(f"{what} is longer than {LONGEST} characters")
    if re.search("[\0\ud800-\udc7f\udd00-\udfff]", text):
        raise ConninfoError(f"{what} holds a NUL or a lone surrogate")
    return text
