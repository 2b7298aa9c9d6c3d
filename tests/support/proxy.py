"""A network between a client and a server on loopback, which can count round trips and fail."""

import contextlib
import ctypes
import gc
import queue
import re
import socket
import struct
import threading
import time

SO_ATTACH_FILTER = 26
CANCEL_REQUEST = struct.pack("!i", 80877102)


class Proxy:
    """`mode` says what a new connection meets: "open", "refuse" or "silent"."""

    def __init__(self, port, delay=0.0):
        self.upstream = port
        self.delay = delay
        self.mode = "open"
        self.cut_after = None  # bytes that, once the client has sent them, end its connection unanswered
        self.allowance = {}  # how many more bytes of "requests" or "answers" pass before a connection is ended
        # For each cancel request: the seconds by which it is late, "lost" or "unanswered".
        self.cancel_fate = lambda: 0
        self.hides_pid = False  # as Neon's does, it hands out a process id of its own; cancels then do not work
        self.options_refusal = None  # the words in which it refuses a start-up packet that has `options`
        self.resets = False  # whether a client's connection ends by a TCP reset
        self.sent = bytearray()  # all that clients have sent; None keeps no record
        self.links = []
        self.accepted = 0
        self.thawed = threading.Event()
        self.thawed.set()
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self.port = self.listener.getsockname()[1]
        self.conninfo = f"host=127.0.0.1 port={self.port} user=postgres dbname=postgres sslmode=disable"
        self.thread = threading.Thread(target=self._accept, daemon=True)
        self.thread.start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                self.accepted += 1
                if self.mode == "closed":
                    return client.close()
                self.links = [link for link in self.links if not link.ended] + [Link(self, client)]

    def freeze(self):
        self.thawed.clear()

    def thaw(self):
        self.thawed.set()

    def swallow(self):
        """The connections that exist go silent for good, as when a firewall forgets them."""
        for link in self.links:
            link.silent = True

    def vanish(self):
        """Not even the kernel answers for the connections that exist, as when a cable is pulled. Linux only."""
        drop_everything = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 0))
        program = struct.pack("HP", 1, ctypes.addressof(drop_everything))
        for link in self.links:
            link.sockets[0].setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER, program)

    def cut(self):
        for link in self.links:
            link.end()

    def round_trips(self, work, delay=0.15):
        """How many times `work` had to hear from the server before it could go on.

        Answers are delayed, so whatever is sent without waiting for one counts with the same trip.
        """
        time.sleep(0.1)  # for what the pool does behind the last caller's back
        self.delay = delay
        before = {link: link.depth for link in self.links}
        for link in self.links:
            link.heard = link.depth  # so that a late answer to something earlier adds nothing
        gc.disable()  # a long collection would pass for a wait
        try:
            work()
            return max(link.heard - before.get(link, 0) for link in self.links)
        finally:
            gc.enable()
            self.delay = 0.0

    def close(self):
        self.mode = "closed"
        socket.create_connection(("127.0.0.1", self.port)).close()
        self.thread.join()
        self.listener.close()
        self.cut()
        self.thaw()


class Link:
    def __init__(self, proxy, client):
        self.proxy = proxy
        self.sockets = [client]
        self.ended = self.silent = False
        self.depth = self.heard = 0
        if proxy.mode == "silent":
            return
        try:
            if proxy.mode == "refuse":
                raise ConnectionRefusedError
            server = socket.create_connection(("127.0.0.1", proxy.upstream))
        except OSError:
            self.end()
            return
        self.sockets.append(server)
        for end in self.sockets:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.answers = queue.Queue(64)
        for work in (self._send_requests, self._read_answers, self._deliver_answers):
            threading.Thread(target=work, args=(client, server), daemon=True).start()

    def _send_requests(self, client, server):
        with contextlib.suppress(OSError):
            while data := client.recv(65536):
                self.proxy.thawed.wait()
                if not self.depth and data[4:8] == CANCEL_REQUEST:
                    fate = self.proxy.cancel_fate()
                    if fate == "lost":
                        break
                    self.silent = fate == "unanswered"
                    time.sleep(0 if self.silent else fate)
                if not self.depth and self.proxy.options_refusal and b"\0options\0" in data:
                    fields = b"SFATAL\0VFATAL\0C0A000\0M%s\0\0" % self.proxy.options_refusal
                    client.sendall(b"E" + struct.pack("!i", 4 + len(fields)) + fields)
                    break
                self.depth = self.heard + 1
                if self.proxy.sent is not None:
                    self.proxy.sent += data
                cut = self.proxy.cut_after is not None and self.proxy.cut_after in data
                if cut:
                    self.proxy.cut_after = None
                allowed = self._allow("requests", data)
                cut |= allowed != data
                if not self.silent:
                    self.silent = cut
                    server.sendall(allowed)
                if cut:
                    break
        self.proxy.thawed.wait()
        self.end()

    def _read_answers(self, client, server):
        with contextlib.suppress(OSError):
            while data := server.recv(65536):
                if self.proxy.hides_pid:
                    data = re.sub(rb"K\0\0\0\x0c....", b"K\0\0\0\x0c\x7f\1\2\3", data, flags=re.DOTALL)
                self.answers.put((time.monotonic() + self.proxy.delay, self.depth, data))
        self.answers.put(None)

    def _deliver_answers(self, client, server):
        while answer := self.answers.get():
            due, depth, data = answer
            time.sleep(max(0, due - time.monotonic()))
            self.proxy.thawed.wait()
            if not self.silent:
                self.heard = max(self.heard, depth)
                allowed = self._allow("answers", data)
                with contextlib.suppress(OSError):
                    client.sendall(allowed)
                if allowed != data:
                    self.end()
        self.proxy.thawed.wait()
        if not self.silent:
            self.end()

    def _allow(self, direction, data):
        left = self.proxy.allowance.get(direction)
        if left is None or self.ended:
            return data
        if left < len(data):
            self.proxy.allowance.clear()
        else:
            self.proxy.allowance[direction] = left - len(data)
        return data[:left]

    def end(self):
        self.ended = True
        for end in self.sockets:
            with contextlib.suppress(OSError):
                resets = self.proxy.resets and end is self.sockets[0]
                if resets:
                    end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                end.shutdown(socket.SHUT_RD if resets else socket.SHUT_RDWR)
            end.close()
