"""An HTTP server for the files of a folder, which counts what it sends, and data for it."""

import contextlib
import io
import tarfile
import threading
from collections import Counter
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np


class Handler(SimpleHTTPRequestHandler):
    """`server.meddle(handler)` may answer instead, and then returns True."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def answer(self, status, body=b"", length=None, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": length or len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            with self.server.lock:
                self.server.sent[self.client_address[0]] += len(body)
            self.wfile.write(body)
        return True

    def do_GET(self):
        path = Path(self.translate_path(self.path))
        if self.server.meddle(self):
            return None
        if not path.is_file():
            return super().do_GET() if self.command == "GET" else super().do_HEAD()
        size, tag = path.stat().st_size, f'"{path.stat().st_mtime_ns}"'
        if self.command == "HEAD":
            return self.answer(200, length=size, ETag=tag)
        first, last = map(int, self.headers.get("Range", f"bytes=0-{size}")[6:].split("-"))
        with path.open("rb") as file:
            file.seek(first)
            return self.answer(206, file.read(last + 1 - first), ETag=tag)

    do_HEAD = do_GET


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, folder, address):
        super().__init__((address, 0), lambda *given: Handler(*given, directory=folder))
        self.url = f"http://{address}:{self.server_port}"
        self.sent, self.lock = Counter(), threading.Lock()  # bytes, by the client's address
        self.meddle = lambda handler: False

    def handle_error(self, *arguments):
        """Clients are killed, and hang up."""


@contextlib.contextmanager
def serving(folder, address="127.0.0.1"):
    with Server(folder, address) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def body(number, size=2000):
    """Bytes that do not compress, and that only this sample has."""
    return np.random.default_rng(number).bytes(size)


def write_shard(path, numbers, size=2000):
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as shard:
        for number in numbers:
            for field, data in {"bin": body(number, size), "cls": b"%d" % number}.items():
                member = tarfile.TarInfo(f"{number}.{field}")
                member.size = len(data)
                shard.addfile(member, io.BytesIO(data))
