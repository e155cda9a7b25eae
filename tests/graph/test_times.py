import numpy as np
import pytest

from ndload import Graph, LinkIter


def dates(*texts):
    return np.array(texts, "datetime64")


def visible(edge_times, time):
    """The edges that `sample_neighbors` sees at a time, and those that `LinkIter` sees."""
    count = len(edge_times)
    graph = Graph.from_edges([1] * count, [0] * count, num_nodes=3, edge_times=edge_times)
    batch = next(LinkIter(graph, [2], [0], [-1], 1, num_negatives=0, times=[time]))
    sample = graph.sample_neighbors([0], [-1], times=[time])
    return sample.edge_ids.tolist(), batch.subgraph.edge_ids.tolist()


@pytest.mark.parametrize(
    ("edge_times", "time", "at", "before"),
    [
        ([3, 1, 2], 2, [1, 2], [1]),
        ([3, 1, 2], 2.0, [1, 2], [1]),
        ([3, 1, 2], 2.5, [1, 2], [1, 2]),
        ([-2, -1], -1.5, [0], [0]),
        ([2**63 - 1, 0], np.inf, [1, 0], [1, 0]),
        ([-(2**63) + 1, 0], -np.inf, [], []),
        ([2**62 + 1, 2**62], 2**62, [1], []),
        (np.array([5, 2**31 - 1], np.int32), 2**40, [0, 1], [0, 1]),
        (np.array([200, 100], np.uint8), 100, [1], []),
        ([0.5, -0.25, -3.0, 0.0], -0.0, [2, 1, 3], [2, 1]),
        ([0.5, 1.0, np.inf, -np.inf], 1, [3, 0, 1], [3, 0]),
        ([2.0**62, 0.0], 2**62 - 1, [1], [1]),
        (np.array([0.5, 0.25], np.float16), 0.25, [1], []),
        (dates("2020-01-02", "2020-01-01"), dates("2020-01-01")[0], [1], []),
        (dates("2020-01-02", "2020-01-01"), dates("2020-01-01T23:59")[0], [1], [1]),
        (dates("1960-01-01T00:01", "1960-01-01T00:00"), dates("1960-01-01")[0], [1], []),
        (dates("1960-01-02", "1960-01-01"), dates("1960-01-01T23:59")[0], [1], [1]),
        (dates("2020-02-01", "2020-02-02"), dates("2020-02")[0], [0], []),
    ],
)
def test_times_compare_exactly_across_types(edge_times, time, at, before):
    assert visible(edge_times, time) == (at, before)


def test_a_deeper_hop_uses_the_seeds_time():
    graph = Graph.from_edges([1, 2, 3], [0, 1, 1], edge_times=[1, 4, 6])
    sample = graph.sample_neighbors([0, 0], [-1, -1], times=[5, 3])
    assert (sample.nodes.tolist(), sample.batch.tolist()) == ([0, 0, 1, 1, 2], [0, 1, 0, 1, 0])


def test_unsorted_rows_are_sorted_without_touching_the_input():
    indices, times = np.array([0, 1, 2, 1]), np.array([7, 5, 5, 1])
    graph = Graph([0, 3, 3, 4], indices, edge_times=times, weights=[1, 2, 3, 4])
    assert (indices.tolist(), times.tolist()) == ([0, 1, 2, 1], [7, 5, 5, 1])
    assert graph.edge_ids.tolist() == [1, 2, 0, 3]
    assert (graph.edge_times.tolist(), graph.weights.tolist()) == ([5, 5, 7, 1], [2, 3, 1, 4])
    assert graph.sample_neighbors([0], [1], times=6, strategy="last").nodes.tolist() == [0, 2]


@pytest.mark.parametrize(
    ("edge_times", "options", "error", "message"),
    [
        ([1], {}, ValueError, "each seed needs one"),
        ([1], {"times": [1, 2]}, ValueError, r"times must have shape \(1,\)"),
        ([1], {"times": np.nan}, ValueError, r"times\[0\] is nan"),
        ([np.nan], {}, ValueError, r"edge_times\[0\] is nan"),
        (["soon"], {}, TypeError, "numbers or datetime64"),
        (dates("2020-01-01"), {"times": 5}, TypeError, "cannot be compared"),
        (
            np.array([0], "datetime64[ns]"),
            {"times": dates("9999-01-01")},
            ValueError,
            "cannot hold",
        ),
        ([1], {"times": 1, "strategy": "last", "replace": True}, ValueError, "replace must be"),
    ],
)
def test_bad_times(edge_times, options, error, message):
    with pytest.raises(error, match=message):
        Graph.from_edges([1], [0], edge_times=edge_times).sample_neighbors([0], [1], **options)


def test_integer_times_are_not_rounded_to_fit_float_ones():
    late = 1_700_000_000_000_000_001
    with pytest.raises(ValueError, match=rf"edge_times\[0\] is {late}, which float64 cannot"):
        Graph.from_edges([1], [0], edge_times=[late], node_times=[0.0, -np.inf])


def test_later_changes_to_weights_and_times_do_not_show():
    arrays = {
        "weights": np.array([1.0, 0, 1]),
        "edge_times": np.array([1, 2, 9]),
    }
    for extra in {}, {"node_times": np.zeros(4, np.int64)}:
        given = {name: array.copy() for name, array in (arrays | extra).items()}
        graph = Graph([0, 3, 3, 3, 3], [1, 2, 3], **given)
        for name, array in given.items():
            array[:] = 3
            assert np.array_equal(getattr(graph, name), (arrays | extra)[name])
            with pytest.raises(ValueError, match="read-only"):
                getattr(graph, name)[0] = 3
        assert graph.sample_neighbors([0], [-1], times=5).nodes.tolist() == [0, 1]
