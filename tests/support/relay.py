"""A proxy that understands the protocol's messages, and can alter them as a faulty or meddling one would."""

import contextlib
import socket
import struct
import threading

CANCEL_REQUEST = struct.pack("!i", 80877102)
READY = b"Z\0\0\0\5"


def message(kind, body):
    return kind + struct.pack("!i", 4 + len(body)) + body


def sql_of(request):
    """The text of a Parse or a Query; None for any other message."""
    if request[:1] == b"Q":
        return request[5:-1]
    return request[5:].split(b"\0")[1] if request[:1] == b"P" else None


def with_sql(request, old, new):
    return message(request[:1], request[5:].replace(old, new)) if sql_of(request) is not None else request


def batches(source):
    """The whole messages of each read."""
    data = b""
    while more := source.recv(65536):
        data += more
        batch, at = [], 0
        while len(data) - at >= 5 and len(data) - at > (size := struct.unpack_from("!i", data, at + 1)[0]):
            batch.append(data[at : at + 1 + size])
            at += 1 + size
        data = data[at:]
        yield batch


class Link:
    """One client's connection. `request` and `answer` give the messages to pass on in place of one."""

    hides_pid = False

    def __init__(self, relay, client):
        self.relay, self.client, self.servers = relay, client, []

    def request(self, request):
        return [request]

    def answer(self, answer):
        return [answer]

    def open(self, start_up):
        self.server = self.dial(self.relay.upstream, start_up)
        self.pass_answers_of(self.server)

    def dial(self, port, start_up):
        self.servers.append(server := socket.create_connection(("127.0.0.1", port)))
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server.sendall(start_up)
        return server

    def serve(self):
        with contextlib.suppress(OSError, struct.error):
            self.client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            header = self.client.recv(4, socket.MSG_WAITALL)
            start_up = header + self.client.recv(struct.unpack("!i", header)[0] - 4, socket.MSG_WAITALL)
            if start_up[4:8] == CANCEL_REQUEST:
                self.dial(self.relay.upstream, start_up).recv(1)
            else:
                self.open(start_up)
                for batch in batches(self.client):
                    passed = [passed for request in batch for passed in self.request(request)]
                    self.server.sendall(b"".join(passed))
        self.end()

    def pass_answers_of(self, server):
        def work():
            with contextlib.suppress(OSError):
                for batch in batches(server):
                    batch = [a[:5] + b"\x7f\1\2\3" + a[9:] if self.hides_pid and a[:1] == b"K" else a for a in batch]
                    self.client.sendall(b"".join([passed for answer in batch for passed in self.answer(answer)]))
            self.end()

        threading.Thread(target=work, daemon=True).start()

    def end(self):
        for end in (self.client, *self.servers):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()


@contextlib.contextmanager
def relay(port, link_type):
    """The conninfo of a relay to that port, which serves each client by a `link_type`."""

    def accept():
        while True:
            client, _ = listener.accept()
            if made.is_closed:
                return client.close()
            links[:] = [link for link in links if link.client.fileno() >= 0] + [link_type(made, client)]
            threading.Thread(target=links[-1].serve, daemon=True).start()

    links = []
    with socket.create_server(("127.0.0.1", 0)) as listener:
        made = Relay(f"host=127.0.0.1 port={listener.getsockname()[1]} user=postgres dbname=postgres sslmode=disable")
        made.upstream, made.is_closed = port, False
        thread = threading.Thread(target=accept, daemon=True)
        thread.start()
        try:
            yield made
        finally:
            made.is_closed = True
            socket.create_connection(listener.getsockname()).close()
            thread.join()
            for link in links:
                link.end()


class Relay(str):
    pass
