"""Finds the objects that URLs name."""

from __future__ import annotations

import errno
from collections.abc import Iterator, Sequence
from contextlib import suppress
from urllib.parse import urlsplit

from ndload._base.remote import Remote, fixed_folder, is_url, public_name
from ndload._base.threads import map_requests
from ndload.datasets.remote.objects import Fetcher, RemoteFile
from ndload.datasets.storage import (
    HIDDEN,
    File,
    Storage,
    has_part,
    in_order,
    is_data,
    without_braces,
)


class Store(Storage):
    """Objects and folders, known by names that show no secret.

    Attributes:
        paths: The names of those that `urls` stand for, in order.
    """

    map = staticmethod(map_requests)

    def __init__(self, urls: Sequence[object], fetcher: Fetcher) -> None:
        self._fetcher, self._urls = fetcher, []
        for url in urls:
            if not is_url(url) or "::" in url.partition("://")[0]:
                raise ValueError(
                    f"{public_name(url)} is not a plain URL, and all must be if one is"
                )
            self._urls += without_braces(url)
        self._files: dict[str, File] = {}
        self._folders: dict[str, list[str]] = {}
        self._spelt: dict[str, str] = {}  # listed names, as their URLs spell them
        self.paths = [path for paths in map_requests(self._find, self._urls) for path in paths]

    def at(self, path: str) -> File:
        if path not in self._files:
            url = self._url_of(path)
            remote = Remote(url, self._fetcher.options)
            self._add(path, url, remote.call(remote.version))
        return self._files[path]

    def is_file(self, path: str) -> bool:
        with suppress(FileNotFoundError, PermissionError):  # A signature covers just one object.
            self.at(path)
        return path in self._files

    def is_folder(self, path: str) -> bool:
        return path in self._folders

    def entries(self, folder: str) -> dict[str, bool]:
        remote = Remote(self._url_of(folder + "/"), self._fetcher.options)
        found = sorted(remote.call(remote.entries).items())
        return {name: is_folder for name, is_folder in found if not name.startswith(HIDDEN)}

    def files_below(self, folder: str, parents: frozenset[str] = frozenset()) -> Iterator[str]:
        return iter(sorted(self._folders[folder], key=lambda path: path.split("/")))

    def _find(self, url: str) -> list[str]:
        name, remote = public_name(url), Remote(url, self._fetcher.options)
        if "*" in name or "[" in urlsplit(name).path:
            if not (found := list(filter(is_data, self._matches(name)))):
                raise FileNotFoundError(errno.ENOENT, "Nothing matches", name)
            return found
        if not name.endswith("/") and not remote.call(remote.is_folder):
            self._add(name, url, remote.call(remote.version))
            return [name]
        name = name.rstrip("/")
        self._folders[name] = self._matches(f"{name}/**")
        return [name]

    def _matches(self, pattern: str) -> list[str]:
        if "?" in (url := self._url_of(pattern)):
            raise ValueError(
                f"{pattern} cannot be listed with a query or a ?; use braces or a list"
            )
        remote = Remote(url, self._fetcher.options)
        folder, paths = fixed_folder(pattern), []
        for spelt, version in remote.call(remote.glob).items():
            if not has_part(name := remote.decoded(spelt), HIDDEN):
                paths.append(path := folder + name)
                self._spelt[path] = folder + spelt
                if version["etag"]:  # Otherwise the listing says too little, and each one is asked.
                    self._add(path, self._url_of(path), version)
        return in_order({file.path for file in map_requests(self.at, paths)})

    def _add(self, path: str, url: str, version: dict[str, object]) -> None:
        if version["size"] is None:
            raise OSError(f"{path}: the server does not say its size; download it first")
        file = RemoteFile.of(path, url, version, self._fetcher)
        if self._files.setdefault(path, file) != file:
            raise ValueError(f"several objects are named {path}; their URLs' paths must differ")

    def _url_of(self, path: str) -> str:
        """Give a name the login and the query of the first URL, if it is on the same host."""
        path = self._spelt.get(path, path)
        first, _, query = self._urls[0].partition("?")
        origin = "/".join(first.split("/")[:3]) + "/"
        if not path.startswith(shown := public_name(origin)):
            return path
        return origin + path.removeprefix(shown) + (f"?{query}" if query else "")
