"""Spreading the work of reading a file over threads."""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TypeVar

from ndload._base.cores import usable_cores

Task = TypeVar("Task")
Result = TypeVar("Result")


def most_threads() -> int:
    """Past eight, memory bandwidth is the limit, or else the thread that feeds the others."""
    return min(usable_cores(), 8)


def run_all(work: Callable[[Task], object], tasks: Iterable[Task], threads: int) -> None:
    """Call `work` on each task, in at most `threads` threads, of which the caller is one."""
    queue = deque(tasks)
    errors: list[BaseException] = []

    def drain() -> None:
        while not errors:
            try:
                task = queue.popleft()
            except IndexError:
                return
            try:
                work(task)
            except BaseException as error:
                errors.append(error)

    count = min(threads, most_threads(), len(queue))
    helpers = []
    try:
        with suppress(RuntimeError):  # No thread starts at exit, or past a limit of the process.
            for _ in range(count - 1):
                helper = threading.Thread(target=drain, name="ndload-read")
                helper.start()
                helpers.append(helper)
        drain()
    finally:  # Nothing may go on reading a file that the caller is about to close.
        queue.clear()
        for helper in helpers:
            helper.join()
    if errors:
        raise errors[0]


def parse_in_threads(parse: Callable[[Task], Result], chunks: Iterable[Task]) -> Iterator[Result]:
    """Yield `parse(chunk)` for each chunk in order, working a few chunks ahead."""
    chunks = iter(chunks)
    first = list(itertools.islice(chunks, 3))
    if len(first) < 3:
        yield from map(parse, first)
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    threads = most_threads()
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as executor:
        for chunk in itertools.chain(first, chunks):
            pending.append(executor.submit(parse, chunk))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
