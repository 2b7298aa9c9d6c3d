"""The thread behind a listener. It owns a connection, keeps it listening, and replaces it when it is lost."""

from __future__ import annotations

import math
import os
import random
import secrets
import threading
from collections.abc import Callable, Generator, Iterable
from typing import Any

from pqpool._client import client
from pqpool._connect.connector import Connector
from pqpool._exceptions import ConnectError, DatabaseError, InterfaceError
from pqpool._io.io import Bell, Mailbox, clock, run
from pqpool._policy import FIRST_BACKOFF, LONGEST_BACKOFF
from pqpool._quoting import quote_identifier
from pqpool._session.session import UnheldSession
from pqpool._stats import log
from pqpool._values import Gap, Notification
from pqpool._wire.wire import Want

LONGEST_SILENCE = 5.0  # before a ping, and for its answer
MOST_UNREAD = 100_000


class Subscription:
    def __init__(self, connector: Connector, name: str, idle_check: float, channels: Iterable[str]) -> None:
        self._connector = connector
        self._name = name
        self._silence = min(LONGEST_SILENCE, idle_check)
        self._patience = max(1.0, self._silence)
        self._pid = os.getpid()
        self._lock = threading.Lock()  # protects `_channels` and `_receipts`
        self._channels = _checked(channels)
        self._receipts: list[Mailbox] = []  # of changes that the server has yet to be told of
        self._is_listening = False
        self._bell = Bell()
        self._events = Mailbox()
        self._opened = Mailbox()

    async def open(self, blocking: bool) -> None:
        """Starts the thread, and waits until it listens. Raises the error if its first connection fails."""
        threading.Thread(target=self._serve, name=f"pqpool-{self._name}-listener", daemon=True).start()
        try:
            if error := await self._opened.get(math.inf, blocking):  # connecting has deadlines of its own
                raise error
        except BaseException:
            self.close()
            raise

    async def get(self, timeout: float, blocking: bool) -> Notification | Gap | None:
        self._check_process()
        event: Notification | Gap | None = await self._events.get(clock() + timeout, blocking)
        return event

    def change(self, add: Iterable[str], remove: Iterable[str]) -> Receipt:
        self._check_process()
        if self.closed:
            raise InterfaceError("the listener is closed")
        add, remove, receipt = _checked(add), _checked(remove), Mailbox()
        with self._lock:
            self._channels = (self._channels | add) - remove
            self._receipts.append(receipt)
        self._bell.ring()
        return Receipt(receipt, clock() + 2 * self._patience)

    @property
    def channels(self) -> frozenset[str]:
        return self._channels

    @property
    def closed(self) -> bool:
        return self._events.closed

    def close(self) -> None:
        self._events.close()
        self._opened.close()
        if self._pid == os.getpid():
            self._bell.ring()

    def _check_process(self) -> None:
        if self._pid != os.getpid():
            raise InterfaceError("the listener belongs to the parent process; make a new one after a fork")

    # The thread

    def _serve(self) -> None:
        gap, backoff = None, FIRST_BACKOFF
        try:
            while not self.closed:
                try:
                    conn = run(client.connect(client.Lease, self._connector, True))
                    try:
                        self._listen_on(conn, gap)
                    finally:
                        client.close(conn)
                except DatabaseError as error:
                    if not self._opened.closed:
                        return self._opened.put(error)
                    if self._is_listening:
                        gap, backoff = Gap(str(error)), FIRST_BACKOFF
                        log.warning("pool %r: a listener is reconnecting: %s", self._name, error)
                    self._is_listening = False
                    self._pause(backoff)
                    backoff = min(2 * backoff, LONGEST_BACKOFF)
        except BaseException as error:
            if self._opened.closed:
                raise
            self._opened.put(error)
        finally:
            self._events.close()
            self._confirm(self._take_changes()[1])

    def _pause(self, backoff: float) -> None:
        """Waits before a reconnect. Meanwhile it confirms changes of channels at once, as a Gap will follow anyway."""
        until = clock() + backoff * random.uniform(0.5, 1)
        while clock() < until and not self.closed:
            self._confirm(self._take_changes()[1])
            self._bell.sleep(until)

    def _listen_on(self, conn: client.Lease, gap: Gap | None) -> None:
        def execute(sql: str) -> None:
            run(client.query(conn, sql, (), self._patience, False, Want.ALL_ROWS, None, True))

        if isinstance(client.hold_session(conn), UnheldSession):
            self._check_delivery(conn, execute)
        listening: frozenset[str] = frozenset()
        heard_at = clock()
        while not self.closed:
            wanted, receipts = self._take_changes()
            try:
                commands = [f"listen {quote_identifier(name)}" for name in wanted - listening]
                commands += [f"unlisten {quote_identifier(name)}" for name in listening - wanted]
                if commands or clock() >= heard_at + self._silence:
                    execute("; ".join(commands))
                    listening, heard_at = wanted, clock()
            finally:
                self._confirm(receipts)
            if not self._is_listening:
                self._is_listening = True
                self._opened.close()
                if gap is not None:
                    self._events.put(gap)
            while notification := run(client.next_notification(conn, 0)):
                self._deliver(notification)
            client.wait_for_input(conn, self._bell, heard_at + self._silence)

    def _check_delivery(self, conn: client.Lease, execute: Callable[[str], None]) -> None:
        """Raises unless a test notification arrives. A pooler in transaction mode drops notifications silently."""
        channel = f"pqpool_{secrets.token_hex(8)}"
        execute(f"listen {channel}")
        sender = run(client.connect(client.Lease, self._connector, True))
        try:
            run(client.query(sender, f"notify {channel}", (), self._patience, False, Want.ALL_ROWS, None))
        finally:
            client.close(sender)
        has_come = run(client.next_notification(conn, clock() + min(2.0, self._patience)))
        execute(f"unlisten {channel}")
        if not has_come:
            raise ConnectError(
                "notifications do not pass this pooler; listen on a pool that goes straight to the server"
            )

    def _deliver(self, notification: Notification) -> None:
        if len(self._events) >= MOST_UNREAD:
            self._events.clear()
            self._events.put(Gap(f"{MOST_UNREAD} notifications were left unread"))
        self._events.put(notification)

    def _take_changes(self) -> tuple[frozenset[str], list[Mailbox]]:
        with self._lock:
            receipts, self._receipts = self._receipts, []
            return self._channels, receipts

    def _confirm(self, receipts: Iterable[Mailbox]) -> None:
        for receipt in receipts:
            receipt.close()


class Receipt:
    """Lets a caller wait until a change of channels is in force, or a Gap is sure to follow."""

    def __init__(self, mailbox: Mailbox, deadline: float) -> None:
        self._mailbox = mailbox
        self._deadline = deadline

    def wait(self) -> None:
        run(self._mailbox.get(self._deadline, True))

    def __await__(self) -> Generator[Any, None, None]:
        return self._mailbox.get(self._deadline, False).__await__()


def _checked(channels: Iterable[str]) -> frozenset[str]:
    for name in channels:
        quote_identifier(name)
    return frozenset(channels)
