"""What a server's backends use, as Linux's /proc tells it. Elsewhere it is not a number."""

import contextlib
import math
import os
import re
import sys
from pathlib import Path


def proc(pid, name):
    return Path(f"/proc/{pid}/{name}").read_text()


def stat(pid):
    """The fields after the name, which may hold spaces."""
    return proc(pid, "stat").rpartition(")")[2].split()


def children(parent):
    found = set()
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if stat(pid)[1] == parent:
                found.add(int(pid))
    return found


class Backends:
    def __init__(self, server, admin):
        self.admin = admin
        self.postmaster = (server.folder / "data/postmaster.pid").read_text().split()[0]
        helpers = admin.query("select pid from pg_stat_activity where backend_type <> 'client backend'")
        self.helpers = {row[0] for row in helpers}

    def cpu_of_ended(self):
        """It passes to the postmaster, which tells it only in clock ticks."""
        return sum(map(int, stat(self.postmaster)[13:15])) / os.sysconf("SC_CLK_TCK")

    def cpu(self):
        """Seconds so far, of the living and the ended."""
        if sys.platform != "linux":
            return math.nan
        while True:  # one that ends meanwhile would count twice, or not at all
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                ended, pids = self.cpu_of_ended(), children(self.postmaster) - self.helpers
                living = sum(int(proc(pid, "schedstat").split()[0]) for pid in pids) / 1e9
                if ended == self.cpu_of_ended():
                    return ended + living

    def megabytes(self, application):
        """The private memory of its largest backend, as a pool may leave the others unused."""
        if sys.platform != "linux":
            return math.nan
        pids = self.admin.query("select pid from pg_stat_activity where application_name = $1", [application])
        return max(int(re.search(r"RssAnon:\s*(\d+)", proc(row[0], "status"))[1]) for row in pids) / 1024
