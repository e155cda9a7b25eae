"""URLs, against servers and proxies on loopback that misbehave as real ones do."""

import io
import os
import socket
import tarfile
import threading
import time
import traceback
import zipfile
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import numpy as np
import pytest

import ndload
from ndload._base import remote
from ndload.cli.main import main
from tests.files.samples import summary

ARRAYS = {"first": np.arange(3), "large": np.arange(200_000), "last": np.arange(5.0)}
OTHERS = {name: array + 1 for name, array in ARRAYS.items()}
LAST = summary({"last": ARRAYS["last"]})
SECRET = "hunter2-" + "token"


def encoded(arrays, format="ndarray"):
    ndload.save(file := io.BytesIO(), arrays, format=format)
    return file.getvalue()


class Handler(BaseHTTPRequestHandler):
    """Serves `server.files`. `server.meddle(handler)` may answer instead, and then returns True."""

    def log_message(self, *arguments):
        pass

    def answer(self, status, body=b"", length=None, **headers):
        self.send_response(status)
        self.send_header("Content-Length", len(body) if length is None else length)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.server.sent += len(body)
            self.wfile.write(body)
        return True

    def do_GET(self):
        self.server.requests.append(self)
        if self.server.meddle(self):
            return None
        data = self.server.files.get(urlsplit(self.path).path)
        if data is None:
            return self.answer(404)
        tag = {"ETag": f'"{zlib.crc32(data)}"'} if self.server.gives_tags else {}
        if self.server.gives_ranges and "Range" in self.headers:
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            return self.answer(206, data[first : last + 1], **tag)
        return self.answer(200, data, **tag)

    do_HEAD = do_GET

    def do_POST(self):
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        self.server.requests.append(self)
        if not self.server.meddle(self):
            self.server.files[urlsplit(self.path).path] = body
            self.answer(201)


@pytest.fixture
def server(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    (tmp_path / "netrc").touch()
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setattr(remote, "BACK_OFF", (0, 0))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.sent = {"/a": encoded(ARRAYS)}, [], 0
        server.gives_ranges = server.gives_tags = True
        server.meddle = lambda handler: False
        server.handle_error = lambda *_: None  # The client hangs up on a reply that is too long.
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def unused_url():
    with socket.socket() as closed:  # Bound, so that nothing else has the port, but not listening.
        closed.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{closed.getsockname()[1]}"


@pytest.mark.parametrize("format", ["ndarray", "npz", "safetensors"])
@pytest.mark.parametrize("gives_ranges", [False, True])
def test_only_what_is_needed_is_fetched_where_the_server_allows(server, format, gives_ranges):
    server.gives_ranges = gives_ranges
    url = f"{server.url}/b"
    ndload.save(url, ARRAYS, format=format)
    assert summary(ndload.load(url, names=["last"])) == LAST
    assert ndload.inspect(url) == ndload.inspect(server.files["/b"])
    assert (server.sent < 20_000) == gives_ranges
    np.testing.assert_equal(ndload.load(url), ARRAYS)


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308, 500])
def test_an_upload_that_was_not_stored_raises(server, status):
    server.meddle = lambda h: h.path == "/b" and h.answer(status, Location="/a")
    with pytest.raises(OSError, match=f"/b: .*HTTP {status}"):
        ndload.save(f"{server.url}/b", OTHERS)


def test_silence_is_limited_and_a_slow_transfer_is_not(server, monkeypatch):
    def trickle(handler):
        data = encoded([1.5])
        handler.answer(200, length=len(data))
        for start in range(0, len(data), 4):
            time.sleep(0.1)
            handler.wfile.write(data[start : start + 4])
        return True

    monkeypatch.setattr(remote, "SILENCE", 1.0)
    # A limit on the whole transfer would fail every try, and a stalled machine only some.
    monkeypatch.setattr(remote, "BACK_OFF", (0,) * 10)
    server.meddle = trickle
    assert ndload.load(f"{server.url}/a") == [1.5]
    assert remote._with_http_defaults({})["client_kwargs"]["timeout"].total is None
    monkeypatch.setattr(remote, "SILENCE", 0.05)
    monkeypatch.setattr(remote, "BACK_OFF", ())
    server.meddle = lambda handler: bool(handler.rfile.read(1)) or True
    with pytest.raises(TimeoutError, match="/a: timed out"):
        ndload.load(f"{server.url}/a")


def test_the_proxy_of_the_environment_is_used(server, unused_url, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url)
    ndload.save(f"{unused_url}/b", ARRAYS)
    assert summary(ndload.load(f"{unused_url}/b", names="last")) == LAST
    assert {request.path for request in server.requests} == {f"{unused_url}/b"}


@pytest.mark.parametrize("names", [None, "last"])
def test_a_signed_url_is_sent_as_it_is_spelt(server, names):
    signed, onward = "/old?sig=a%2Fb%3D&n=%7E", "/a?sig=c%2Fd"
    server.meddle = lambda h: h.path == signed and h.answer(302, Location=onward)
    assert "last" in ndload.load(server.url + signed, names=names)
    assert {request.path for request in server.requests} == {signed, onward}
    server.files["/a%20%C3%A9"] = server.files["/a"]
    assert "last" in ndload.load(f"{server.url}/a é", names=names)


@pytest.mark.parametrize("failure", [{"status": 503}, {"status": 200, "length": 2}])
def test_any_one_request_may_fail(server, failure):
    def use():
        ndload.save(f"{server.url}/b", [1.5])
        assert summary(ndload.load(f"{server.url}/a")) == summary(ARRAYS)
        assert summary(ndload.load(f"{server.url}/a", names="last")) == LAST

    def meddle(handler):
        has_body = handler.command == "GET" or failure["status"] != 200
        return len(server.requests) == unlucky and has_body and handler.answer(**failure)

    use()
    server.meddle = meddle
    for unlucky in range(1, len(server.requests) + 1):  # noqa: B007
        server.requests.clear()
        use()


def test_storage_options_reach_the_server(server):
    options = {"storage_options": {"headers": {"Authorization": "Bearer key"}}}
    server.meddle = lambda h: h.headers["Authorization"] != "Bearer key" and h.answer(401)
    url = f"{server.url}/net-0001.params"
    ndload.save(url, {"arg:a": 1}, **options)
    assert ndload.load(url, names="arg:a", **options) == {"arg:a": 1}
    assert len(ndload.inspect(url, **options)) == 1
    assert ndload.load_params(f"{server.url}/net", 1, **options) == ({"a": 1}, {})
    with pytest.raises(PermissionError, match="401"):
        ndload.load(url)


@pytest.mark.parametrize("gives_tags", [False, True])
@pytest.mark.parametrize("format", ["ndarray", "npz", "safetensors"])
def test_a_file_that_is_replaced_gives_one_version_or_raises(server, gives_tags, format):
    def meddle(handler):
        arrays = ARRAYS if len(server.requests) < moment else OTHERS
        server.files["/a"] = encoded(arrays, format)

    server.gives_tags, server.meddle, refused = gives_tags, meddle, 0
    for moment in range(1, 16):  # noqa: B007
        server.requests.clear()
        try:
            loaded = ndload.load(f"{server.url}/a", names=["first", "last"])
            assert loaded["first"][0] == loaded["last"][0]
        except OSError as error:
            assert "changed while" in str(error)
            refused += 1
    assert refused


def archives(arrays):
    data, zipped, tarred = encoded(arrays), io.BytesIO(), io.BytesIO()
    with zipfile.ZipFile(zipped, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.nd", data)
    with tarfile.open(fileobj=tarred, mode="w") as archive:
        member = tarfile.TarInfo("a.nd")
        member.size = len(data)
        archive.addfile(member, io.BytesIO(data))
    return {"/zip": zipped.getvalue(), "/tar": tarred.getvalue()}


@pytest.mark.parametrize("kind", ["zip", "tar"])
@pytest.mark.parametrize("gives_ranges", [False, True])
def test_members_of_archives_that_may_be_replaced(server, kind, gives_ranges, tmp_path):
    server.gives_ranges = gives_ranges
    for arrays in ARRAYS, {"new": np.ones(1000), **OTHERS}:
        server.files |= archives(arrays)
        (tmp_path / "archive").write_bytes(server.files[f"/{kind}"])
        for origin in f"{server.url}/{kind}", tmp_path / "archive":
            url = f"{kind}://a.nd::{origin}"
            assert summary(ndload.load(url)) == summary(arrays)
            np.testing.assert_equal(ndload.load(url, names="last"), {"last": arrays["last"]})
            with pytest.raises(FileNotFoundError):
                ndload.load(f"{kind}://b.nd::{origin}")


@pytest.mark.parametrize("cache", ["simplecache", "filecache", "blockcache"])
def test_caches_are_used_and_never_keep_a_part_or_what_was_saved_over(server, cache, tmp_path):
    url = f"{cache}::{server.url}/a"
    options = {"storage_options": {cache: {"cache_storage": str(tmp_path)}}}
    server.meddle = lambda h: h.answer(200, server.files["/a"][:999], len(server.files["/a"]))
    with pytest.raises(ConnectionError):
        ndload.load(url, **options)
    server.meddle = lambda handler: False
    assert summary(ndload.load(url, **options)) == summary(ARRAYS)
    server.sent = 0
    assert summary(ndload.load(url, names="last", **options)) == LAST
    assert summary(ndload.load(url, **options)) == summary(ARRAYS)
    assert server.sent == 0
    ndload.save(url, OTHERS, **options)
    assert summary(ndload.load(url, **options)) == summary(OTHERS)


@pytest.mark.parametrize("chain", ["", "zip://a.nd::"])
def test_a_lost_connection_is_not_called_damage(server, chain):
    def meddle(handler):
        is_probe = handler.command == "HEAD" or handler.headers["Range"] in (
            "bytes=1-1",
            "bytes=0-63",
        )
        return not is_probe and handler.answer(206, b"x", 10)

    server.files["/zip"], server.meddle = archives(ARRAYS)["/zip"], meddle
    with pytest.raises(ConnectionError, match="/zip: the connection failed"):
        ndload.load(f"{chain}{server.url}/zip", names="last")


@pytest.mark.parametrize("chain", ["", "simplecache::", "zip://a.nd::"])
@pytest.mark.parametrize(
    ("status", "kind"),
    [(403, PermissionError), (404, FileNotFoundError), (503, OSError), (0, ConnectionError)],
)
def test_failures_have_their_own_kind_and_show_no_secret(server, unused_url, chain, status, kind):
    server.meddle = lambda handler: handler.answer(status)
    root = server.url if status else unused_url
    url = chain + root.replace("//", f"//user:{SECRET}@") + f"/a?token={SECRET}"
    uses = [ndload.load, ndload.inspect, ndload.Graph.load]
    if not chain:
        uses.append(lambda url: ndload.save(url, ARRAYS))
    for use in uses:
        with pytest.raises(kind) as caught:
            use(url)
        assert type(caught.value) is kind and f"{root}/a" in str(caught.value)
        assert SECRET not in "".join(traceback.format_exception(caught.value))
        assert caught.value.__context__ is None


def test_other_messages_show_no_secret(server, capsys):
    url = f"{server.url}/a?token={SECRET}"
    server.files["/page"] = b"<html>"
    for use, wrong in [
        (ndload.Graph.load, url),
        (ndload.Ragged.load, url),
        (ndload.load, url.replace("/a", "/page")),
        (ndload.load, f"http://user:{SECRET}@127.0.0.1:99999/a"),
        (ndload.load, f"nosuchprotocol://user:a/{SECRET}@127.0.0.1/a"),
    ]:
        with pytest.raises(ValueError) as caught:
            use(wrong)
        assert SECRET not in "".join(traceback.format_exception(caught.value))
    assert main(["convert", url, url.replace("/a", "/b.npz")]) == 0
    assert server.files["/b.npz"].startswith(b"PK")
    assert (main(["check", url]), main(["convert", url, url])) == (0, 1)
    assert SECRET not in str(capsys.readouterr())
