"""An engine's `connect_args`, which an application may have written for asyncpg or psycopg."""

from __future__ import annotations

import ssl
from typing import Any

from sqlalchemy import exc

CACHE_SIZES = ("statement_cache_size", "prepared_statement_cache_size")


def in_our_words(given: dict[str, Any]) -> dict[str, Any]:
    """The arguments, with each of another driver's keywords replaced by pqpool's option or libpq's key."""
    keywords = dict(given)

    def rename(theirs: str, ours: str) -> None:
        if theirs in keywords and ours in keywords:
            raise exc.ArgumentError(f"connect_args has both {theirs!r} and {ours!r}, which mean the same")
        if theirs in keywords:
            keywords[ours] = keywords.pop(theirs)

    if "command_timeout" in keywords:  # so the arguments are asyncpg's, whose `timeout` is for connecting
        rename("timeout", "connect_timeout")
        rename("command_timeout", "timeout")
    rename("server_settings", "settings")
    if "database" in keywords:  # which overrides the URL's, as `dbname` would
        keywords["dbname"] = keywords.pop("database")
    sizes = [int(size) for name in CACHE_SIZES if (size := keywords.pop(name, None)) is not None]
    if keywords.pop("prepare_threshold", 0) is None:  # None is psycopg's "never prepare"; any number is ignored
        sizes.append(0)
    if sizes:
        keywords.setdefault("statement_cache", min(sizes))
    keywords.pop("prepared_statement_name_func", None)  # it keeps names apart behind a pooler, as we do anyway
    if isinstance(keywords.get("ssl"), ssl.SSLContext):
        raise exc.ArgumentError(
            "libpq cannot use an SSLContext; pass sslmode='verify-full' and sslrootcert, and any sslcert and sslkey"
        )
    return keywords
