"""Text inputs: CSV, LibSVM and edge lists. Each is a random block of lines, repeated."""

import re

import numpy as np

from benchmarks.harness import cached


def _repeated(name, lines, repeats):
    def write(path):
        block = "".join(lines(np.random.default_rng(0))).encode()
        with open(path, "wb") as file:
            for _ in range(repeats):
                file.write(block)

    return cached(name, write)


def csv(kind):
    """`floats` is 90 MB; `quoted` has a quoted text column before the numbers;
    `doubles` has all 17 digits; `missing` has NA in one field of 25.
    """

    def floats(rng, rows=10_000, prefix="", style=".6f"):
        for row in rng.normal(size=(rows, 32)).tolist():
            yield prefix + ",".join(f"{value:{style}}" for value in row) + "\n"

    def pixels(rng):
        for row in (rng.integers(256, size=(2000, 784)) * (rng.random((2000, 784)) < 0.2)).tolist():
            yield ",".join(map(str, row)) + "\n"

    lines, repeats = {
        "floats": (floats, 30),
        "small": (lambda rng: floats(rng, 2000), 1),
        "pixels": (pixels, 30),
        "doubles": (lambda rng: floats(rng, style=""), 10),
        "missing": (lambda rng: (re.sub(r",0\.1\d*", ",NA", row) for row in floats(rng)), 10),
        "quoted": (lambda rng: floats(rng, prefix='"7, or so",'), 30),
    }[kind]
    return _repeated(f"{kind}.csv", lines, repeats)


def libsvm(rows, entries, width, style):
    def lines(rng):
        for _ in range(min(rows, 10_000)):
            indices = np.sort(rng.choice(width, entries, replace=False)).tolist()
            items = zip(indices, rng.random(entries).tolist(), strict=True)
            yield f"{rng.integers(2)} {' '.join(f'{i}:{value:{style}}' for i, value in items)}\n"

    return _repeated(f"{rows}x{entries}{style}.libsvm", lines, max(1, rows // 10_000))


def edge_list(kind, edges):
    """Ids are `dense` (0 to n - 1), `sparse` (12 digits) or `words`."""

    def lines(rng):
        block = min(edges, 2_000_000)
        nodes = min(edges // 10, 400_000)
        ids = np.arange(nodes) if kind == "dense" else rng.integers(10**11, 10**12, nodes)
        names = [f"user_{each:x}" if kind == "words" else str(each) for each in ids.tolist()]
        for source, target in rng.integers(nodes, size=(block, 2)).tolist():
            yield f"{names[source]}\t{names[target]}\n"

    return _repeated(f"{kind}-{edges}.edges", lines, max(1, edges // 2_000_000))
