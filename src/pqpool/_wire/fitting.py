"""How a row's columns become the arguments of `into`."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pqpool._caching import bounded_cache
from pqpool._exceptions import ProgrammingError


class Fit(NamedTuple):
    columns: tuple[int, ...]  # the positions of the columns that are passed, in the order of the call
    keywords: tuple[str, ...]  # the names under which the last of those columns are passed
    is_plain_tuple: bool = False  # `into` is a tuple class with no custom constructor, and the columns fill it


def fit(into: Callable[..., Any], names: tuple[str, ...]) -> Fit:
    cls = typing.get_origin(into) or into
    if cls is tuple:
        return Fit(tuple(range(len(names))), (), True)
    return _fit_class(cls, names) if isinstance(cls, type) and cls is not dict else _by_keyword(names, names)


def _by_keyword(wanted: Sequence[str], names: tuple[str, ...]) -> Fit:
    positions = {name: position for position, name in enumerate(names)}
    if len(positions) < len(names) and (twice := [name for name in wanted if names.count(name) > 1]):
        raise ProgrammingError(f"into= needs distinct column names, but {twice[0]!r} stands more than once")
    return Fit(tuple(positions[name] for name in wanted), tuple(wanted))


@bounded_cache(1, lambda cls, names: 2000 + 100 * len(names))
def _fit_class(cls: Any, names: tuple[str, ...]) -> Fit:
    """Passes columns by position where it can, which is the quicker call. It skips those that `cls` does not take."""
    if hasattr(cls, "__required_keys__"):  # a TypedDict
        return _by_keyword([name for name in names if name in cls.__required_keys__ | cls.__optional_keys__], names)
    parameters = _parameters_of(cls)
    taken = [each for each in parameters if each.name in names and each.kind is not each.VAR_POSITIONAL]
    if not taken or any(each.kind is each.VAR_KEYWORD for each in parameters):
        return _by_keyword(names, names)
    columns, keywords, _ = _by_keyword([each.name for each in taken], names)
    count = sum(
        each is first and each.kind is not each.KEYWORD_ONLY for each, first in zip(taken, parameters, strict=False)
    )
    maker = next(base for base in cls.__mro__ if "__new__" in vars(base))
    is_plain_tuple = (
        issubclass(cls, tuple) and vars(maker).get("_fields") == keywords and cls.__init__ is object.__init__
    )
    return Fit(columns, keywords[count:], is_plain_tuple)


def _parameters_of(cls: Any) -> list[inspect.Parameter]:
    """The constructor's parameters; empty if they are not known.

    It reads the constructor first, since a class's `__signature__` may list less than it takes, as Pydantic's does.
    """
    own = [step for step in (type(cls).__call__, cls.__new__, cls.__init__) if inspect.isfunction(step)]
    if own:
        return list(inspect.signature(own[0], follow_wrapped=False).parameters.values())[1:] if len(own) == 1 else []
    signature = getattr(cls, "__signature__", None)
    return list(signature.parameters.values()) if isinstance(signature, inspect.Signature) else []
