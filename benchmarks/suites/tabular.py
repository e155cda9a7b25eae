"""CSV, LibSVM and MNIST files

Files are in the page cache, and every library may use all cores. An "epochs" case builds the
iterator, which for ndload parses the file, and takes five unshuffled epochs in batches of 256.
MXNet parses again in every epoch. A "parse" case ends with all rows in one array, dense or
csr, which PyArrow makes with `to_tensor`. ndload's figure there is the time to build the iterator.
"""

import struct

import numpy as np

from benchmarks import tables
from benchmarks.harness import Case, Contender, cached


def epochs(iterator, arguments, library, count):
    if library == "mxnet":
        from mxnet import io
    else:
        import ndload as io

    def run():
        it = getattr(io, iterator)(**arguments, batch_size=256)
        for _ in range(count):
            for _ in it:
                pass
            it.reset()

    return run


def pyarrow_csv(arguments, block_size, **_):
    import pyarrow
    from pyarrow import csv

    names = [f"f{i}" for i in arguments.get("columns") or range(arguments["data_shape"][0])]
    read = csv.ReadOptions(autogenerate_column_names=True, block_size=block_size)
    types = dict.fromkeys(names, pyarrow.type_for_alias(arguments.get("dtype", "float32")))
    convert = csv.ConvertOptions(column_types=types, include_columns=names)

    def run():
        table = csv.read_csv(arguments["data_csv"], read, convert_options=convert)
        np.concatenate(
            [
                batch.to_tensor(null_to_nan="fill_value" in arguments).to_numpy()
                for batch in table.to_batches()
            ]
        )

    return run


def sklearn_libsvm(arguments, **_):
    from sklearn.datasets import load_svmlight_file

    path, [width] = arguments["data_libsvm"], arguments["data_shape"]

    def run():
        load_svmlight_file(path, n_features=width, dtype=np.float32, zero_based=True)

    return run


def csv_inputs(kind, width, **options):
    arguments = {"data_shape": [width]} | options
    return lambda: {"iterator": "CSVIter", "arguments": arguments | {"data_csv": tables.csv(kind)}}


def libsvm_inputs(rows, entries, width, style):
    def inputs():
        path = tables.libsvm(rows, entries, width, style)
        return {"iterator": "LibSVMIter", "arguments": {"data_libsvm": path, "data_shape": [width]}}

    return inputs


def mnist_inputs():
    def idx(name, *shape):
        header = struct.pack(f">{1 + len(shape)}I", 0x800 + len(shape), *shape)
        values = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
        return cached(name, lambda path: path.write_bytes(header + values.tobytes()))

    paths = {"image": idx("images.idx", 60_000, 28, 28), "label": idx("labels.idx", 60_000)}
    return {"iterator": "MNISTIter", "arguments": paths | {"shuffle": False, "silent": True}}


def rounds(title):
    return 25 if title.startswith("2,000") else 3  # A job of milliseconds varies a lot.


def cases():
    ours = [
        Contender("ndload", "ndload", epochs, {"library": "ndload", "count": n}) for n in (0, 5)
    ]
    mxnet = Contender("MXNet", "mxnet", epochs, {"library": "mxnet", "count": 5}, "mxnet")
    sklearn = Contender("scikit-learn", "torch", sklearn_libsvm, package="scikit-learn")
    pyarrow = [
        Contender("PyArrow", "ndload", pyarrow_csv, {"block_size": size}, "pyarrow")
        for size in (1 << 20, 1 << 22)
    ]
    csv = {
        "300,000 rows of 32 floats (90 MB)": csv_inputs("floats", 32),
        "2,000 rows of 32 floats": csv_inputs("small", 32),
        "60,000 rows of 784 pixels (110 MB)": csv_inputs("pixels", 784),
    }
    libsvm = {
        "200,000 rows of 40 entries (120 MB)": libsvm_inputs(200_000, 40, 100_000, ".6f"),
        "2,000 rows of 12 entries with 16 digits": libsvm_inputs(2000, 12, 300, ".16g"),
    }
    for title, inputs in csv.items():
        yield Case(f"CSV epochs, {title}", [ours[1], mxnet], inputs, rounds=3)
    for title, inputs in libsvm.items():
        yield Case(f"LibSVM epochs, {title}", [ours[1], mxnet], inputs, rounds=3)
    yield Case("MNIST epochs, 60,000 images", [ours[1], mxnet], mnist_inputs, rounds=3)
    csv["300,000 rows of 32 floats after quoted text"] = csv_inputs(
        "quoted", 32, columns=[*range(1, 33)]
    )
    csv["100,000 rows of 32 float64 with 17 digits"] = csv_inputs("doubles", 32, dtype="float64")
    csv["100,000 rows of 32 floats, 4% missing"] = csv_inputs(
        "missing", 32, fill_value=float("nan")
    )
    for title, inputs in csv.items():
        yield Case(f"CSV parse, {title}", [ours[0], *pyarrow], inputs, rounds=rounds(title))
    for title, inputs in libsvm.items():
        yield Case(f"LibSVM parse, {title}", [ours[0], sklearn], inputs, rounds=rounds(title))
