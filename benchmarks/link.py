"""A proxy on loopback that makes a server seem far away."""

import contextlib
import socket
import socketserver
import threading
import time

LATENCY = 0.03
PACKET = 1 << 18
BURST_SECONDS = (
    0.02  # A link that was idle for this long may catch up, as its buffers would let it.
)


class Link(socketserver.ThreadingTCPServer):
    """Delays each connection and each request, and shares `rate` bytes a second among replies."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, target, rate):
        super().__init__(("127.0.0.1", 0), Connection)
        self.target, self.rate = ("127.0.0.1", target), rate
        self.lock, self.free_at = threading.Lock(), 0.0

    def delay_request(self, size):
        time.sleep(LATENCY)  # A request that has no body comes in one packet.

    def delay_reply(self, size):
        if self.rate:
            with self.lock:
                now = time.monotonic()
                self.free_at = max(self.free_at, now - BURST_SECONDS) + size / self.rate
                wait = self.free_at - now
            time.sleep(max(wait, 0))


class Connection(socketserver.BaseRequestHandler):
    def handle(self):
        time.sleep(LATENCY)
        link, client = self.server, self.request
        with socket.create_connection(link.target) as server:
            replies = threading.Thread(target=relay, args=(server, client, link.delay_reply))
            replies.start()
            relay(client, server, link.delay_request)
            replies.join()


def relay(source, sink, delay):
    packet = memoryview(bytearray(PACKET))
    with contextlib.suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        while size := source.recv_into(packet):
            delay(size)
            sink.sendall(packet[:size])
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


@contextlib.contextmanager
def link_to(port, rate=None):
    """Yield a port that leads to `port`."""
    with Link(port, rate) as link:
        threading.Thread(target=link.serve_forever, daemon=True).start()
        yield link.server_address[1]
        link.shutdown()
