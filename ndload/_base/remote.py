"""Objects behind URLs, through fsspec: with retries, and with errors that show no secret."""

from __future__ import annotations

import errno
import io
import os
import re
import sys
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, TypeGuard, TypeVar, cast
from urllib.parse import quote, unquote

from ndload._base.extras import require

Result = TypeVar("Result")
StorageOptions = Mapping[str, Any]

# The seconds to wait before each new try.
BACK_OFF = (0.2, 0.5, 1.0, 2.0, 4.0)
# The seconds for which a server may be silent. A transfer that makes progress has no limit.
SILENCE = 60.0
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_CACHES = ("simplecache", "filecache", "blockcache", "cached")
# A login, a login whose password has an unquoted slash, or a query or fragment.
_SECRETS = re.compile(r"(?<=://)[^/]*@|(?<=://)[^/:@]*:(?!\d*/|:)[^@]*@|[?#].*", re.DOTALL)


class FetchError(OSError):
    """Remote data could not be fetched or kept. No sample is to blame, so none is skipped."""


def is_url(location: object) -> TypeGuard[str]:
    """Whether `location` is for fsspec, such as "s3://..." or "simplecache::https://..."."""
    return isinstance(location, str) and bool(re.match(r"[A-Za-z][\w+.:-]+://", location))


def public_name(location: object) -> str:
    """Return a path or a URL as messages may show it: without a login, a query or a fragment."""
    return _SECRETS.sub("", location) if is_url(location) else str(location)


def fixed_folder(pattern: str) -> str:
    """Return a pattern up to and with the last slash before its wildcards."""
    return pattern[: re.split(r"[*[]", pattern)[0].rfind("/") + 1]


def local_path(location: Result) -> Result | str:
    """Return the path of a file:// URL, and anything else as it is."""
    if isinstance(location, str) and location.startswith("file://"):
        return str(require("fsspec", "url").core.url_to_fs(location)[1])
    return location


@contextmanager
def scratch_path() -> Iterator[str]:
    """Yield a path for a temporary file, which is removed afterwards."""
    import tempfile

    with tempfile.TemporaryDirectory(prefix="ndload-") as folder:
        yield os.path.join(folder, "copy")


class Remote:
    """One object behind a URL.

    A URL can be a chain of links, as "zip://a.nd::https://host/b.zip" is. The last is its origin.
    """

    def __init__(self, url: str, storage_options: StorageOptions | None = None) -> None:
        self.name = public_name(url)
        self._fsspec = require("fsspec", "url")
        *self._links, self._origin = url.split("::")
        self._protocol = self._fsspec.core.split_protocol(self._origin)[0] or "file"
        self._is_http = self._protocol in ("http", "https")
        self._is_cached = any(link.partition(":")[0] in _CACHES for link in self._links)
        # fsspec gives a link the options under its protocol's name, and the first link the rest.
        self._options = dict(storage_options or {})
        self._origin_options = dict(self._options.pop(self._protocol, {}))
        if not self._links:
            self._origin_options |= self._options
        self._secrets = _secrets_in(url, storage_options)
        if self._is_http:
            self._origin_options = _with_http_defaults(self._origin_options)
            # Only what cannot be sent is quoted, since a signature covers the URL as it is spelt.
            scheme, host, rest = re.split(r"://([^/?#]*)", self._origin, maxsplit=1)
            self._origin = f"{scheme}://{host}" + quote(rest, safe="%/:?#[]@!$&'()*+,;=")

    def call(self, action: Callable[..., Result], *arguments: object) -> Result:
        """Return `action(*arguments)`, which is tried again after a failure that may pass."""
        handled = sys.exception()
        waits = list(BACK_OFF)
        while True:
            try:
                return action(*arguments)
            except Exception as error:  # Each file system raises kinds of its own.
                failure, may_pass = self._explain(_root_cause(error, handled))
            # Raised outside the handler, it has no link to the library's error, which has the URL.
            if not (may_pass and waits):
                raise failure
            time.sleep(waits.pop(0))

    def fetch(self, action: Callable[..., Result], *arguments: object) -> Result:
        """Like `call`, but a failure is a `FetchError`."""
        try:
            return self.call(action, *arguments)
        except (OSError, ValueError) as error:
            number = getattr(error, "errno", None)
            problem = re.sub(r"^\[Errno \d+\] ", "", str(error))
            raise FetchError(number or errno.EIO, problem) from None

    def read(self, start: int, stop: int) -> bytes:
        """Return some bytes of the object, all of which it must have."""
        system, path = self._locate_origin()
        data: bytes = system.cat_file(path, start=start, end=stop)
        if len(data) != stop - start:
            raise OSError("the server does not give parts of an object; download it first")
        return data

    def is_folder(self) -> bool:
        """Whether this names a folder. To HTTP, any page would seem one."""
        system, path = self._locate_origin()
        return not self._is_http and system.info(path)["type"] == "directory"

    def entries(self) -> dict[str, bool]:
        """Return the names in this folder, and whether each is a folder."""
        system, path = self._locate_origin()
        found = {each["name"]: each["type"] == "directory" for each in system.ls(path, detail=True)}
        return {self.decoded(name.rstrip("/").rpartition("/")[2]): found[name] for name in found}

    def glob(self) -> dict[str, dict[str, object]]:
        """Return each match's path below `fixed_folder`, as its URL spells it, and its version."""
        system, path = self._locate_origin()
        system.invalidate_cache()
        found, depth = {}, fixed_folder(path).count("/")
        for link, info in system.glob(path, detail=True).items():
            name = public_name(link) if self._is_http else link  # A store's names may hold ? and #.
            if info["type"] == "file" and not name.endswith("/"):
                found[name.split("/", depth)[-1]] = _version_in(info)
        return found

    def decoded(self, name: str) -> str:
        """Return a listed name as it is stored. A link spells a space as %20."""
        return unquote(name) if self._is_http else name

    @contextmanager
    def open(self, whole: bool) -> Iterator[BinaryIO]:
        """Yield the object as a file that can seek. `whole` says that all of it will be read.

        Raises:
            OSError: It cannot be read, or it was replaced meanwhile.
        """
        parts = None if whole or self._links else self.call(self._open_parts)
        if parts is None:
            with scratch_path() as scratch, open(self.download(scratch), "rb", buffering=0) as file:
                yield file
            return
        with parts:
            try:
                yield cast(BinaryIO, parts)
            except (KeyError, ValueError):  # A mixture of two versions may look damaged.
                parts.check_unchanged()
                raise
            parts.check_unchanged()

    def download(self, path: str) -> str:
        """Copy the object to `path` and return that, or return the path of a cache's copy."""
        # One request gets one version, and a cache is meant to spare the origin.
        if self._is_cached or (self._is_http and not self._links):
            return self.call(self._download, path)
        version = self.call(self.version)
        path = self.call(self._download, path)
        if self.call(self.version) != version:
            raise self.changed()
        return path

    def upload(self, path: str) -> None:
        """Store the local file at `path` as the object."""
        # A client that follows a redirect drops the body, and takes the page it gets for success.
        options = {"allow_redirects": False, "raise_for_status": _require_success}
        system, target = self.call(self._locate)
        self.call(lambda: system.put_file(path, target, **(options if self._is_http else {})))
        self.call(self._evict, system, target)

    def version(self) -> dict[str, object]:
        """Return what the origin says of the object that would change if it were replaced."""
        system, path = self._locate_origin()
        system.invalidate_cache(path)
        return _version_in(system.info(path))

    def changed(self) -> OSError:
        """Return the error for an object that was replaced while it was read."""
        return OSError(f"{self.name} changed while it was being read; try again")

    def _locate_origin(self) -> tuple[Any, str]:
        system, path = self._fsspec.core.url_to_fs(self._origin, **self._origin_options)
        return system, path

    def _locate(self) -> tuple[Any, str]:
        if not self._links:
            return self._locate_origin()
        options = self._options | {self._protocol: dict(self._origin_options)}
        # fsspec reuses file systems. That keeps a cache, but also an archive's old directory.
        options.setdefault("skip_instance_cache", not self._is_cached)
        url = "::".join([*self._links, self._origin])
        system, path = self._fsspec.core.url_to_fs(url, **options)
        return system, path

    def _download(self, path: str) -> str:
        import shutil

        if not self._links:
            return self._download_origin(path)
        if self._is_http and not self._is_cached:
            if (parts := self._open_parts()) is None:  # An archive's reader has to seek.
                with scratch_path() as archive:
                    local = "::".join([*self._links, self._download_origin(archive)])
                    return Remote(local, self._options)._download(path)
            parts.close()
        system, source = self._locate()
        try:
            with system.open(source, "rb") as file:  # `get_file` would go round a cache.
                if type(file) is io.BufferedReader:
                    return str(file.name)
                with open(path, "wb") as copy:
                    shutil.copyfileobj(file, copy, 1 << 22)
            return path
        except BaseException as error:
            self._evict(system, source)  # A cache would later take a part for the whole.
            if isinstance(error, FileNotFoundError) and self._is_cached:
                self.version()  # A cache calls every failure that. This raises the real one.
            if isinstance(error, TypeError) and self._is_cached:
                # blockcache takes a failed request's exception for the block's bytes.
                raise ConnectionError(f"a block was not fetched: {error}") from None
            raise

    def _download_origin(self, path: str) -> str:
        system, source = self._locate_origin()
        system.get_file(source, path)
        return path

    def _evict(self, system: Any, path: str) -> None:
        if self._links and self._links[0].partition(":")[0] in _CACHES:
            system.pop_from_cache(path)
            with suppress(FileNotFoundError):  # simplecache keeps no list to pop from.
                os.unlink(os.path.join(system.storage[-1], system.hash_name(path)))

    def _open_parts(self) -> _Parts | None:
        version = self.version()
        system, path = self._locate_origin()
        # With no cache, each read is a request for just those bytes.
        file = system.open(path, "rb", cache_type="none")
        try:
            file.seek(1)
            file.read(1)
        except ValueError:  # The server does not give parts of a file.
            file.close()
            return None
        file.seek(0)
        return _Parts(self, file, version)

    def _explain(self, error: BaseException) -> tuple[Exception, bool]:
        """Return an error that can be shown, and whether its cause may pass."""
        text = re.sub(r"\w+://\S+", lambda url: public_name(url[0]), str(error))
        for secret in self._secrets:
            text = text.replace(secret, "***")
        status = _http_status(error)
        if status == 404 or isinstance(error, FileNotFoundError):
            return FileNotFoundError(errno.ENOENT, "Not found", self.name), False
        if status in (401, 403, 407):
            return PermissionError(errno.EACCES, f"Refused with HTTP {status}", self.name), False
        if status and status < 400:
            problem = f"the server redirected with HTTP {status}; give the URL that it leads to"
            return OSError(f"{self.name}: {problem}"), False
        if status:
            failure = OSError(f"{self.name}: the server answered HTTP {status}")
            return failure, status in _PASSING_STATUSES
        if isinstance(error, TimeoutError):
            return TimeoutError(f"{self.name}: timed out while waiting for the server"), True
        if _is_lost_connection(error):
            return ConnectionError(f"{self.name}: the connection failed ({text})"), True
        kinds = ImportError, PermissionError, TypeError, ValueError
        kind = next((kind for kind in kinds if isinstance(error, kind)), OSError)
        return kind(f"{self.name}: {text or type(error).__name__}"), False


class _Parts(io.RawIOBase):
    """A remote file of which each read is a request, and so may get another version."""

    def __init__(self, remote: Remote, file: BinaryIO, version: dict[str, object]) -> None:
        self.remote, self.file, self.version = remote, file, version
        self.checksums: list[tuple[int, int, int]] = []
        # Dates count whole seconds, and a weak tag ("W/...") is shared by versions that are alike.
        self.has_tag = bool(version["etag"]) and not str(version["etag"]).startswith("W/")

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.file.seek(offset, whence)
        return self.file.tell()

    def read(self, size: int = -1) -> bytes:
        offset = self.file.tell()
        data = self.remote.call(self._read_at, offset, size)
        if not self.has_tag:
            self.checksums.append((offset, size, zlib.crc32(data)))
        return data

    def close(self) -> None:
        self.file.close()
        super().close()

    def check_unchanged(self) -> None:
        """Raise unless all reads were of one version. Without a tag, they are repeated to tell."""
        if self.remote.call(self.remote.version) != self.version or any(
            zlib.crc32(self.remote.call(self._read_at, offset, size)) != checksum
            for offset, size, checksum in self.checksums
        ):
            raise self.remote.changed() from None

    def _read_at(self, offset: int, size: int) -> bytes:
        self.file.seek(offset)
        return self.file.read(size)


def _version_in(info: Mapping[str, object]) -> dict[str, object]:
    lowered = {key.lower(): value for key, value in info.items()}
    return {key: lowered.get(key) for key in ("size", "etag", "last-modified", "mtime")}


def _with_http_defaults(options: dict[str, Any]) -> dict[str, Any]:
    """Replace aiohttp's defaults: five minutes for a transfer, no proxy, and URLs spelt anew."""
    timeout = require("aiohttp", "url").ClientTimeout(sock_connect=SILENCE, sock_read=SILENCE)
    client = {"timeout": timeout, "trust_env": True, "requote_redirect_url": False}
    client |= options.get("client_kwargs") or {}
    return {"encoded": True} | options | {"client_kwargs": client}


async def _require_success(response: Any) -> None:
    if response.status >= 300:
        kind = require("aiohttp", "url").ClientResponseError
        raise kind(response.request_info, response.history, status=response.status)


def _http_status(error: BaseException) -> int | None:
    botocore = sys.modules.get("botocore.exceptions")
    if botocore and isinstance(error, botocore.ClientError):
        return cast(int | None, error.response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
    aiohttp = sys.modules.get("aiohttp")
    return error.status if aiohttp and isinstance(error, aiohttp.ClientResponseError) else None


def _is_lost_connection(error: BaseException) -> bool:
    aiohttp = sys.modules.get("aiohttp")
    if aiohttp and isinstance(error, aiohttp.ClientConnectionError | aiohttp.ClientPayloadError):
        return True
    botocore = sys.modules.get("botocore.exceptions")
    if botocore and isinstance(error, botocore.ConnectionError | botocore.HTTPClientError):
        return True
    return isinstance(error, ConnectionError)


def _root_cause(error: BaseException, handled: BaseException | None) -> BaseException:
    """Find the network's error behind `error`, which may call it a missing or a damaged file."""
    cause: BaseException | None = error
    while cause is not None and cause is not handled:
        if _http_status(cause) or isinstance(cause, TimeoutError) or _is_lost_connection(cause):
            return cause
        cause = cause.__cause__ or cause.__context__
    return error


def _secrets_in(url: str, storage_options: StorageOptions | None) -> list[str]:
    """Return the words that a library's message must not repeat, the longest first."""
    words = re.split(r"[:@?#&=]", "&".join(_SECRETS.findall(url)))
    words += [unquote(word) for word in words]
    values: list[object] = [storage_options]
    for value in values:
        if isinstance(value, Mapping):
            values.extend(value.values())
        elif isinstance(value, str):
            words.append(value)
    # To blank shorter words, such as the 1 of "?raw=1", would garble the message.
    return sorted((word for word in words if len(word) >= 4), key=len, reverse=True)
