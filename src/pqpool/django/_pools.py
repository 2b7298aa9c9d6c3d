"""The pools behind Django's connections, shared by the threads of a process.

Each variant of a database's settings needs a pool of its own, and some projects make up variants as they run: an alias
for each job, or a NAME for each tenant. So a pool counts as *passing* until it has been in use for a while, and again
once its alias has moved on to other settings. A passing pool keeps its connections only briefly.
"""

from __future__ import annotations

import itertools
import os
import threading
import time

import pqpool
from pqpool import _adapting
from pqpool.django import _observing
from pqpool.django._source import Recipe, Source

LINGER = 2.0  # seconds that a passing pool keeps unused connections; DROP DATABASE waits for up to five
MOST_PASSING = 8  # that keep unused connections
MOST_POOLS = 64  # beyond this, those that have no connection are dropped, with what they have learnt


class _Registry:
    def __init__(self) -> None:
        self._sources: list[Source] = []  # replaced and never changed, so that reading needs no lock
        self._latest: dict[str, Source] = {}  # by alias
        self._make_locks()
        os.register_at_fork(after_in_child=self._make_locks)  # another thread may have held one

    def _make_locks(self) -> None:
        self._lock = threading.RLock()
        self._opening: dict[int, threading.Lock] = {}
        self._is_tending = False

    def source_for(self, recipe: Recipe, password: str | None) -> Source:
        source = self._latest.get(recipe.alias)
        if source is None or source.recipe != recipe or source.pool.closed or source.is_resting:
            source = self._find(recipe) or self._open(recipe, password)
            self._switch_to(source)
        source.admit(password)
        return source

    def _find(self, recipe: Recipe) -> Source | None:
        return next((it for it in self._sources if it.recipe == recipe and not it.pool.closed), None)

    def _open(self, recipe: Recipe, password: str | None) -> Source:
        """Threads that come meanwhile wait for this one."""
        key = hash((recipe.alias, recipe.params.get("dbname"))) % 1024
        made, lock = Source(recipe, password), self._opening.setdefault(key, threading.Lock())
        if not lock.acquire(timeout=min(_adapting.options_of(made.pool).wait, threading.TIMEOUT_MAX)):
            raise pqpool.PoolTimeout(f"pool {made.pool.name!r} is still making its first connection")
        try:
            if source := self._find(recipe):
                return source
            taken = {it.pool.name for it in self._sources if not it.pool.closed}
            names = itertools.chain([made.pool.name], (f"{made.pool.name}-{n}" for n in itertools.count(2)))
            made = Source(recipe, password, next(name for name in names if name not in taken))
            made.open()
            self._add(made)
        finally:
            lock.release()
        _observing.note_pool(made.pool)
        return made

    def _add(self, made: Source) -> None:
        """A closed pool that has observers goes on as the new one of its name, so that they stay."""
        with self._lock:
            kept = [it for it in self._sources if not it.pool.closed or _adapting.observers_of(it.pool)]
            if earlier := next((it for it in kept if it.pool.closed and it.pool.name == made.pool.name), None):
                self._sources = kept = [it for it in kept if it is not earlier]
                self._latest.pop(earlier.recipe.alias, None)
                _adapting.renew_pool(earlier.pool, made.pool)
                made.pool = earlier.pool
            unused = sorted((it for it in kept if it.is_resting or it.pool.closed), key=lambda it: it.used_at)
            for source in unused[: max(0, len(kept) + 1 - MOST_POOLS)]:
                source.pool.close()
                kept.remove(source)
            self._latest = {alias: it for alias, it in self._latest.items() if it in kept}
            self._sources = [*kept, made]

    def _switch_to(self, source: Source) -> None:
        with self._lock:
            self._latest[source.recipe.alias] = source
            source.wake()
            awake = [it for it in self._passing() if not it.is_resting]
            for other in sorted(awake, key=lambda it: it.used_at)[:-MOST_PASSING]:
                other.rest()
            if awake and not self._is_tending:
                self._is_tending = True
                threading.Thread(target=self._tend, name="pqpool-django", daemon=True).start()

    def _passing(self) -> list[Source]:
        def is_settled(source: Source) -> bool:
            return self._latest.get(source.recipe.alias) is source and source.used_at > source.opened_at + LINGER

        return [it for it in self._sources if not it.pool.closed and not is_settled(it)]

    def _tend(self) -> None:
        while True:
            time.sleep(LINGER / 4)
            with self._lock:
                for source in self._passing():
                    if source.idle_time() > LINGER and not source.is_resting:
                        source.rest()
                if all(it.is_resting for it in self._passing()):
                    self._is_tending = False
                    return

    def rest(self, sql: str) -> None:
        """Closes the connections to the databases that a statement such as DROP DATABASE may name."""
        with self._lock:
            for source in self._sources:
                if (source.conninfo.get("dbname") or "").lower() in sql.lower():
                    source.rest()

    def close(self, database: str | None) -> None:
        """Under every alias, since one connection that is left would keep the database from being dropped."""
        for source in self._sources:
            if source.recipe.params.get("dbname") == database:
                source.pool.close()


registry = _Registry()
