"""Array files.

Every figure is the first call in a fresh process, with imports done and the file in the page
cache. Each library reads the same arrays in its own format, into memory that the caller owns:
MXNet until `waitall` returns, and safetensors into NumPy arrays, with the faster of its two back
ends. (Its PyTorch loader maps the file and defers the reading; compare that with `mmap=True`.)
The npy and npz rows repeat the call in one process.
Memory is the growth of the peak resident set during the call.

A virtual machine may hand idle memory back to its host, and then pays to fetch it again, most of
all for the huge pages that ndload uses. So just before each call, every library's process fills
and frees 768 MiB, and before a large save as much page cache.
The row "into idle memory" leaves that out, as a user's first load does, and varies widely between
runs: from 1 to 4 times MXNet's speed. The row "from the disk" drops the file from the page cache.

A save to a new file ends in the page cache for all three, where one kernel copy bounds them all.
Over an old file the work differs, and the peers have no setting for it: ndload waits until the
new file is on the disk (`fsync`) before it gives up the old one. MXNet overwrites in place, and
safetensors renames without that wait.
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import Case, Contender, cached


def resnet50_shapes():
    shapes, width = [(64, 3, 7, 7), (1000, 2048), (1000,)], 64
    for inner, blocks in (64, 3), (128, 4), (256, 6), (512, 3):
        shapes.append((4 * inner, width, 1, 1))
        for _ in range(blocks):
            shapes += [(inner, width, 1, 1), (inner, inner, 3, 3), (4 * inner, inner, 1, 1)]
            shapes += [(inner,)] * 8 + [(4 * inner,)] * 4
            width = 4 * inner
    return shapes


MODELS = {
    "large": ("512 MiB in 128 arrays", [(1024, 1024)] * 128),
    "tiny": ("20,000 tiny arrays", [(4, 4)] * 20_000),
    "middling": ("4,000 arrays of 32 KiB", [(64, 128)] * 4000),
    "resnet": ("the shapes of ResNet-50, 98 MiB", resnet50_shapes()),
}


def make_arrays(model):
    shapes = MODELS[model][1]
    return {f"layer{i}.weight": np.full(shape, i, np.float32) for i, shape in enumerate(shapes)}


def files(model):
    from safetensors.numpy import save_file

    import ndload

    paths = {
        "params": cached(f"{model}.params", lambda p: ndload.save(p, make_arrays(model))),
        "tensors": cached(f"{model}.safetensors", lambda p: save_file(make_arrays(model), p)),
    }
    return {"model": model, **paths}


def huge_file():
    import ndload
    from tests.files.holes import FileWithHoles

    arrays = {f"part{i}": np.broadcast_to(np.float32(0), (2**13, 2**13)) for i in range(20)}

    def write(path):
        with FileWithHoles(path) as file:
            ndload.save(file, arrays)

    return {"params": cached("5GiB.params", write)}


def resident(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def measured(call, measure, path=None):
    results = []  # kept, so that freeing them is not timed

    def seconds():
        if measure == "disk":
            with open(path, "rb") as file:
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        if measure != "idle":
            filler = np.ones(768 << 20, np.uint8)
            if measure == "save":  # The page cache draws on other free lists than arrays do.
                with tempfile.TemporaryFile(dir=Path(path).parent) as file:
                    file.write(filler)
            del filler
        start = time.perf_counter()
        results.append(call())
        return time.perf_counter() - start

    def growth():
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = resident("VmRSS")
        call()
        return max(resident("VmHWM") - before, 1) / 2**20

    return growth if measure == "memory" else seconds


def load_ndload(params, buffer=False, measure="time", **_):
    from ndload import load, load_frombuffer

    data = Path(params).read_bytes() if buffer else None
    return measured(lambda: load_frombuffer(data) if buffer else load(params), measure, params)


def load_mxnet(params, buffer=False, measure="time", **_):
    from mxnet import nd

    data = Path(params).read_bytes() if buffer else None
    nd.zeros(1).wait_to_read()  # starts the engine
    return measured(
        lambda: (nd.load_frombuffer(data) if buffer else nd.load(params), nd.waitall()),
        measure,
        params,
    )


def load_safetensors(tensors, backend, buffer=False, measure="time", **_):
    from safetensors.numpy import load, load_file

    data = Path(tensors).read_bytes() if buffer else None
    return measured(
        lambda: load(data) if buffer else load_file(tensors, backend=backend), measure, tensors
    )


def saving(save, arrays, beside, measure):
    import atexit

    path = f"{beside}.{os.getpid()}"
    atexit.register(os.unlink, path)
    if measure == "replace":
        Path(path).write_bytes(b"old")
        measure = "save"
    return measured(lambda: save(path, arrays), measure, path)


def save_ndload(model, params, measure="time", **_):
    from ndload import save

    return saving(save, make_arrays(model), params, measure)


def save_mxnet(model, params, measure="time", **_):
    from mxnet import nd

    arrays = {name: nd.array(array) for name, array in make_arrays(model).items()}
    nd.waitall()
    return saving(nd.save, arrays, params, measure)


def save_safetensors(model, params, measure="time", **_):
    from safetensors.numpy import save_file

    return saving(lambda path, arrays: save_file(arrays, path), make_arrays(model), params, measure)


def open_lazily(params, call, **_):
    from ndload import inspect, load

    return measured(
        lambda: inspect(params) if call == "inspect" else load(params, mmap=True), "idle"
    )


def numpy_file(model, how):
    def write(path):
        rng = np.random.default_rng(0)
        shapes = {"one": [(4, 4)], "many": [(4, 4)] * 2000, "layers": [(256, 1024)] * 32}[model]
        arrays = [rng.integers(256, size=shape).astype(np.float32) for shape in shapes]
        with open(path, "wb") as file:
            getattr(np, how)(file, *arrays)

    return {"path": cached(f"{model}.{how}", write)}


def load_numpy_file(path, library):
    import ndload

    def with_numpy():
        arrays = np.load(path)
        return arrays if isinstance(arrays, np.ndarray) else dict(arrays)

    def run():
        for _ in range(repeats):
            ndload.load(path) if library == "ndload" else with_numpy()
        return repeats

    repeats = 200 if os.path.getsize(path) < 1000 else 1
    return run


def importing(statement):
    code = f"import time; start = time.perf_counter(); {statement}"
    code += "; print(time.perf_counter() - start)"
    return lambda: float(subprocess.check_output([sys.executable, "-c", code]))


def loaders(buffer=False, measure="time"):
    settings = {"buffer": buffer, "measure": measure}
    return [
        Contender("ndload", "ndload", load_ndload, settings),
        Contender("MXNet", "mxnet", load_mxnet, settings, "mxnet"),
        *(
            Contender(
                "safetensors", "ndload", load_safetensors, settings | {"backend": b}, "safetensors"
            )
            for b in (["mmap"] if buffer else ["mmap", "pread"])
        ),
    ]


def savers(measure="time"):
    settings = {"measure": measure}
    return [
        Contender("ndload", "ndload", save_ndload, settings),
        Contender("MXNet", "mxnet", save_mxnet, settings, "mxnet"),
        Contender("safetensors", "ndload", save_safetensors, settings, "safetensors"),
    ]


def cases():
    def case(verb, model, contenders, **options):
        title = verb.format(MODELS[model][0])
        return Case(title, contenders, lambda: files(model), fresh=True, timed=False, **options)

    yield case("load {}", "large", loaders(), rounds=3)
    yield case("load {}, into idle memory", "large", loaders(measure="idle"), rounds=3)
    yield case("load {}, from the disk", "large", loaders(measure="disk"), rounds=3)
    yield case("load {} from a buffer", "large", loaders(buffer=True), rounds=3)
    yield case("load {}", "tiny", loaders())
    yield case("load {}", "middling", loaders(), rounds=3)
    yield case("load {}", "resnet", loaders(), rounds=3)
    yield case("save {}", "large", savers("save"), rounds=5)
    yield case("save {} over an old file", "large", savers("replace"), rounds=1)
    yield case("save {}", "tiny", savers(), rounds=3)
    against_numpy = [
        Contender("ndload", "ndload", load_numpy_file, {"library": "ndload"}),
        Contender("NumPy", "ndload", load_numpy_file, {"library": "numpy"}, "numpy"),
    ]
    for title, model, how in [
        ("an npy of one tiny array", "one", "save"),
        ("an npz of 32 MiB in 32 arrays", "layers", "savez"),
        ("the same npz, deflated", "layers", "savez_compressed"),
        ("a deflated npz of 2,000 tiny arrays", "many", "savez_compressed"),
    ]:
        yield Case(f"load {title}", against_numpy, partial(numpy_file, model, how), rounds=3)
    memory = {"unit": "MiB", "rounds": 1}
    yield case("peak memory to load {}", "large", loaders(measure="memory"), **memory)
    yield case("extra memory to save {}", "large", savers(measure="memory")[:1], **memory)
    for call in "inspect", "mmap=True":
        lazy = [Contender("ndload", "ndload", open_lazily, {"call": call})]
        yield case(f"`{call}`, {{}}", "large", lazy)
        yield Case(f"`{call}`, 5 GiB in 20 arrays", lazy, huge_file, fresh=True, timed=False)
    imports = [
        Contender("ndload", "ndload", importing, {"statement": "from ndload import load"}),
        Contender("NumPy", "ndload", importing, {"statement": "import numpy"}, "numpy"),
    ]
    yield Case("`import`", imports, rounds=9, timed=False)
