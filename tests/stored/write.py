"""Write `files/`, which later versions of ndload must still read.

It was run once, with commit 78e312a (version 0.1.0) built and first on PYTHONPATH:
`python tests/stored/write.py`. Running it with newer code would make the tests compare that code
with itself. For a new version of a format, add files and keep these.
"""

import gzip
import json
import struct

import cases
import numpy as np
from cases import COUNT, FILES

import ndload
from ndload import recordio


def write_files():
    for name in cases.GRAPHS:
        cases.graph(name).save(FILES / f"{name}.graph")
    for name in cases.TYPED_GRAPHS:
        cases.typed_graph(name).save(FILES / f"{name}.graph")
    for name, sequences in cases.RAGGED.items():
        ndload.Ragged.from_list(sequences).save(FILES / f"{name}.ragged")
    ndload.save(FILES / "named.nd", cases.ARRAYS)
    ndload.save(FILES / "list.nd", list(cases.ARRAYS.values()))
    with recordio.MXIndexedRecordIO(FILES / "plain.idx", FILES / "plain.rec", "w") as writer:
        for key, record in cases.RECORDS.items():
            writer.write_idx(key, record)
    with recordio.MXIndexedRecordIO(FILES / "images.idx", FILES / "images.rec", "w") as writer:
        for key in range(COUNT):
            header, image = recordio.IRHeader(0, key % 3, key, 0), np.full((6, 6, 3), key, np.uint8)
            writer.write_idx(key, recordio.pack_img(header, image, 3, ".png"))


def write_tables():
    (FILES / "rows.csv").write_text("".join(f"{a:g},{b:g}\n" for a, b in cases.ROWS))
    (FILES / "rows.libsvm").write_text("".join(f"1 0:{a:g} 1:{b:g}\n" for a, b in cases.ROWS))
    digits = struct.pack(">4I", 0x803, COUNT, 2, 2) + bytes(range(4 * COUNT))
    (FILES / "digits.ubyte").write_bytes(digits)
    (FILES / "labels.ubyte").write_bytes(struct.pack(">2I", 0x801, COUNT) + bytes(COUNT))


def states_of(name):
    """Yield where a state was saved, the state, and the numbers of ranks to load it on."""
    it = cases.make(name, 1, 0)
    yield "at the start", it.state_dict(), [1]
    list(it)
    yield "after the loop", it.state_dict(), [1, 2]
    for step, _ in enumerate(it, 1):
        if step == 2:
            yield "in the second epoch", it.state_dict(), [1, 2]
        last = it.state_dict()
    yield "at the last batch", last, [1]

    state = None
    for num_parts, saved in [(2, "on 2 ranks"), (3, "on 2 ranks, then 3")]:
        it = cases.make(name, num_parts, 0)
        if state is not None:
            it.load_state_dict(state)
        next(it)
        state = it.state_dict()
        yield saved, state, [1, num_parts]
    it.set_epoch(1)
    next(it)
    yield "an epoch after a change of ranks", it.state_dict(), [2, 3]


def write_states():
    kept = {}
    for name in cases.ITERATORS | cases.FRAMEWORK_ITERATORS:
        kept[name] = []
        for saved, state, rank_counts in states_of(name):
            state = json.loads(json.dumps(state))
            for num_parts in rank_counts:
                served = cases.served(name, state, num_parts)
                case = {"saved": saved, "state": state, "num_parts": num_parts, "served": served}
                kept[name].append(case)
    (FILES / "states.json.gz").write_bytes(gzip.compress(json.dumps(kept).encode(), mtime=0))


if __name__ == "__main__":
    FILES.mkdir(exist_ok=True)
    write_files()
    write_tables()
    write_states()
