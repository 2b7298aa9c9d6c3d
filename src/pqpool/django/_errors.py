"""Errors that are both pqpool's and psycopg's, since Django and its users tell them apart by psycopg's classes."""

from __future__ import annotations

import functools
from typing import Any

import psycopg

import pqpool


@functools.cache
def _class_of_both(ours: type, theirs: type) -> type[pqpool.Error]:
    def __reduce__(self: pqpool.Error) -> tuple[Any, ...]:
        return _of_both, (ours, theirs, self.args, vars(self))

    members = {"__module__": ours.__module__, "__reduce__": __reduce__, "pgconn": None, "pgresult": None}
    return type(ours.__name__, (ours, theirs), members)


def _of_both(ours: type, theirs: type, args: Any, fields: dict[str, Any]) -> pqpool.Error:
    error = _class_of_both(ours, theirs)(*args)
    vars(error).update(fields)
    return error


def _psycopg_class(error: pqpool.Error) -> type[psycopg.Error]:
    family: type[psycopg.Error] = next(
        getattr(psycopg, cls.__name__) for cls in type(error).__mro__ if hasattr(psycopg, cls.__name__)
    )
    try:
        exact = psycopg.errors.lookup(error.sqlstate or "")
    except KeyError:
        return family
    # To psycopg a refused connection is an OperationalError, whatever its SQLSTATE. But it sets the role and the time
    # zone only afterwards, so a wrong one is a DataError.
    return exact if type(error).sqlstate or issubclass(exact, family | psycopg.DataError) else family


def as_psycopgs(error: pqpool.Error) -> pqpool.Error:
    """The same error, in a class that `except psycopg.errors.UniqueViolation` and the like catch as well."""
    if isinstance(error, psycopg.Error):
        return error
    both = _of_both(type(error), _psycopg_class(error), error.args, vars(error))
    return both.with_traceback(error.__traceback__)
