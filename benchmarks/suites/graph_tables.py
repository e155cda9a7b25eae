"""Graphs from tables

A typed graph with times, ready to sample, from a file of two million ratings by 100,000 users of
20,000 films. PyG's way is that of its tutorial, with pandas at its fastest: the PyArrow parser
and `factorize`. Then it sorts the edges by target and time, as its loaders do when they start.
"""

import numpy as np

from benchmarks.harness import Case, Contender, cached

RATES = ("user", "rates", "film")
COLUMNS = ["userId", "movieId", "timestamp"]


def ratings(suffix):
    def write(path):
        import pyarrow as pa
        from pyarrow import csv, parquet

        rng = np.random.default_rng(0)
        columns = [rng.integers(limit, size=2_000_000) for limit in (100_000, 20_000, 10**9)]
        (csv.write_csv if suffix == "csv" else parquet.write_table)(
            pa.table(columns, COLUMNS), path
        )

    return lambda: {"path": cached(f"ratings.{suffix}", write)}


def with_ndload(path):
    import ndload

    def run():
        ndload.HeteroGraph.from_tables({RATES: (path, *COLUMNS[:2])}, times={RATES: COLUMNS[2]})
        return 1

    return run


def with_pyg(path):
    import pandas as pd
    import torch
    from torch_geometric.data import HeteroData
    from torch_geometric.sampler.utils import to_hetero_csc

    def run():
        is_text = str(path).endswith("csv")
        frame = pd.read_csv(path, engine="pyarrow") if is_text else pd.read_parquet(path)
        data, ends = HeteroData(), []
        for kind, column in zip(RATES[::2], COLUMNS, strict=False):
            numbers, ids = pd.factorize(frame[column])
            data[kind].num_nodes = len(ids)
            ends.append(torch.from_numpy(numbers))
        data[RATES].edge_index = torch.stack(ends)
        data[RATES].time = torch.tensor(frame[COLUMNS[2]].to_numpy())
        to_hetero_csc(data, edge_time_dict={RATES: data[RATES].time})
        return 1

    return run


def cases():
    contenders = [
        Contender("ndload", "ndload", with_ndload),
        Contender("pandas and PyG", "ndload", with_pyg, package="torch_geometric"),
    ]
    for name in "CSV", "Parquet":
        yield Case(f"Ratings, {name}", contenders, ratings(name.lower()), rounds=9)
