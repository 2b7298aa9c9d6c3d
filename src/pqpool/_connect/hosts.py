"""The addresses that a conninfo stands for, in the order to try them."""

from __future__ import annotations

import ipaddress
import random
import socket
from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

from pqpool._exceptions import ConnectError
from pqpool._io.io import clock, offload, run

T = TypeVar("T")


class Unreachable(Exception):
    """One address failed. `final` means that the server itself said no, so libpq would try no other."""

    def __init__(self, cause: str, sqlstate: str | None = None, final: bool = False) -> None:
        super().__init__(cause)
        self.sqlstate = sqlstate
        self.final = final


def within(timeout: float, function: Callable[..., T], *args: object) -> T:
    return run(offload(function, args, clock() + timeout, None))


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
        found = within(timeout, lambda: socket.getaddrinfo(host, None, type=socket.SOCK_STREAM))
    except TimeoutError:
        raise Unreachable("the name lookup timed out: no answer within connect_timeout") from None
    except (OSError, UnicodeError) as error:
        raise Unreachable(f"the name lookup failed: {error}") from None
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


def targets(
    effective: Mapping[str, str], shuffle: bool, timeout: float, failures: dict[str, Unreachable]
) -> Iterator[tuple[str, dict[str, str]]]:
    """Each address in turn, with its description. A name is looked up only when its turn comes."""

    def ordered(items: list[T]) -> list[T]:
        return random.SystemRandom().sample(items, len(items)) if shuffle else items

    for host, hostaddr, port in ordered(_hosts(effective)):
        name = host or hostaddr or "the default socket"
        try:
            addresses = _addresses(host, hostaddr, timeout)
        except Unreachable as failure:
            failures[f"{name} port {port or 5432}"] = failure
            continue
        for address in ordered(addresses):
            also = f" ({address})" if address not in ("", name) else ""
            yield f"{name}{also} port {port or 5432}", {"host": host, "hostaddr": address, "port": port}
