"""A cache that is bounded in bytes. A bound on the number of entries is none where an entry may be of any size."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

ENTRY_BYTES = 512  # the memory charged for each entry, on top of its weight


def bounded_cache(megabytes: float, weigh: Callable[..., int]) -> Callable[[F], F]:
    """Remembers a function's results by its positional arguments, and forgets them all when they outgrow `megabytes`.

    `weigh` is given the arguments, and returns about how many bytes they and their result take.
    """

    def decorate(function: F) -> F:
        results: dict[tuple[Any, ...], Any] = {}
        used = 0

        @functools.wraps(function)
        def cached(*arguments: Any) -> Any:
            nonlocal used
            try:
                return results[arguments]
            except KeyError:
                pass
            result = function(*arguments)
            used += (weight := ENTRY_BYTES + weigh(*arguments))
            if used > megabytes * 2**20:
                used = weight
                results.clear()
            if weight <= megabytes * 2**20:
                results[arguments] = result
            return result

        return cast(F, cached)

    return decorate
