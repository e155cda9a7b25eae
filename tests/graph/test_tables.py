"""Graphs from tables, against pandas and `from_edges`."""

import gzip
import os
import pickle
import subprocess
import sys
import uuid
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import ndload
from ndload import FormatError, Graph, HeteroGraph

RATES, RATED = ("user", "rates", "film"), ("film", "rev_rates", "user")


def events(count=3000, nodes=200, seed=0):
    rng = np.random.default_rng(seed)
    ids = rng.integers(-(2**62), 2**62, nodes)
    a, b = rng.choice(ids, (2, count))
    return pd.DataFrame(
        {"w": rng.integers(1, 3, count) / 2, "a": a, "b": b, "t": rng.integers(3, size=count)}
    )


def pairs(graph):
    edges = graph.edge_list()
    return list(zip(graph.node_ids[edges.src], graph.node_ids[edges.dst], strict=True))


def assert_same(graph, other):
    """Their files hold the same, apart from what tells of the table."""
    for key, edges in other._relations.items():
        for name, array in edges.arrays().items():
            np.testing.assert_array_equal(graph._relations[key].arrays()[name], array, name)


@pytest.fixture
def read(tmp_path):
    def read(text, source="a", target="b", **options):
        (tmp_path / "t.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        return Graph.from_table(tmp_path / "t.csv", source, target, **options)

    return read


@pytest.mark.parametrize("words", [False, True])
def test_every_kind_of_table_gives_the_same_graph(tmp_path, monkeypatch, words):
    monkeypatch.setattr("ndload.graph.tables.columns.PIECE_ROWS", 701)
    monkeypatch.setattr("ndload.text.chunks.CHUNK_BYTES", 20_000)
    frame = events()
    if words:
        frame[["a", "b"]] = "é, " + frame[["a", "b"]].astype(str)
    ids, numbers = np.unique(frame[["a", "b"]].to_numpy().ravel(), return_inverse=True)
    expected = Graph.from_edges(*numbers.reshape(-1, 2).T, weights=frame.w, edge_times=frame.t)
    arrow = pa.table(frame)
    frame.to_csv(tmp_path / "whole.csv.gz")
    pyarrow.feather.write_feather(arrow, tmp_path / "whole.arrow", compression="uncompressed")
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / "README.md").write_text("Not a table.")
    for i in range(12):
        frame[250 * i : 250 * (i + 1)].to_csv(tmp_path / f"part{i}.tsv", sep="\t", index=False)
        pq.write_table(arrow.slice(250 * i, 250), tmp_path / "parts" / f"{i}.parquet")
    frames = [
        frame,
        arrow,
        pl.DataFrame(arrow),
        frame.to_dict("list"),
        frame.astype({"a": "category"}),
    ]
    files = [tmp_path / name for name in ("whole.csv.gz", "whole.arrow", "part*.tsv", "parts")]
    for table in *frames, *files, ndload.open_dataset(tmp_path / "parts"):
        graph = Graph.from_table(table, "a", "b", weights="w", times="t")
        assert graph.node_ids.tolist() == ids.tolist()
        assert_same(graph, expected)


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1,2\n3,1\n",
        "\ufeffA;B\r\n1;2\r\n;\r\n\r\n3;1",
        "a\tb\r1\t2\r\t\r3\t1\r",
        'Links, as of May\n\nnote,a,b,\nx,1,2,\n"two\nlines",3,1,\n',
        "# a graph\n# A\tB\n1\t2\n# more\n3\t1\n",
        "a   b\n  1 \t2 \n3  1\n",
        'a, b\n1.0, 2\n"3",1\n',
        '"a","b"\n"x",1,2\n"y",3,1\n',
        'a,b,note\n1,2,"two\n# lines"\n3,1,"x"\n\n \n',
        "a,b\n1,2\na,b\n3,1\n",
        gzip.compress(b"b|a\n2|1\n1|3\n"),
    ],
)
def test_files_as_people_save_them(read, text):
    assert pairs(read(text)) == [(1, 2), (3, 1)]


def test_columns_by_position(read):
    assert (
        pairs(read("5 7\n7 9\n", 1, 0)) == pairs(read("x,y\n7,5\n9,7\n", 0, 1)) == [(7, 5), (9, 7)]
    )
    assert pairs(read("#x,#y\n#y,#z\n", 0, 1, header=False)) == [("#x", "#y"), ("#y", "#z")]
    assert pairs(read("1::2\n", 0, 2, delimiter=":")) == [(1, 2)]


@pytest.mark.parametrize("odd", ["007", "12X", "9999999999999999999", "1.5"])
def test_one_odd_id_makes_all_words(read, odd):
    graph = read(f"a,b\n7,{odd}\n")
    assert pairs(graph) == [("7", odd)]
    assert graph.node_ids[graph.find_nodes([7])].tolist() == ["7"]


def test_ids_of_other_kinds():
    one, two = uuid.UUID(int=1), uuid.UUID(int=2)
    assert pairs(Graph.from_table({"a": [one], "b": [two]}, 0, 1)) == [(str(one), str(two))]
    assert pairs(Graph.from_table({"a": [b"\xff"], "b": [b"\0"]}, 0, 1)) == [("ff", "00")]
    large = np.array([2**64 - 1], np.uint64)
    assert pairs(Graph.from_table({"a": large, "b": [3.0]}, 0, 1)) == [(str(2**64 - 1), "3")]
    assert pairs(Graph.from_table({"a": ["NA"], "b": ["ZA"]}, 0, 1)) == [("NA", "ZA")]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a,c\n1,2\n", {}, "no columns are named 'b'"),
        ("a,b\n1,2\n\n3,\n", {}, r"t\.csv, line 4, column 'b': the id is missing"),
        ("a,b\n1,2\n3,NA\n", {}, "an id is 'NA'"),
        ("a,b\n1,2\n3,4,5\n6,7\n", {}, "line 3: 3 fields"),
        ("a,b\n", {}, "no rows"),
        (b"a,b\n\xff,1\n", {}, "UTF-8"),
        ("a,b,w\n1,2,1\n1,3,-1\n", {"weights": "w"}, "line 3, column 'w': a weight must"),
        ("a;b;w\n1;2;1\n1;3;4,5\n", {"weights": "w"}, "line 3, column 'w': '4,5' is not"),
        ("a,b,t\n1,2,01/02/2024\n", {"times": "t"}, "line 2, column 't': '01/02/2024' is not"),
        ("a,b,t\n1,2,5\n1,2,\n", {"times": "t"}, "line 3, column 't': the value is missing"),
        ("%%MatrixMarket matrix coordinate\n2 2 1\n1 2 1\n", {}, "read_edge_list"),
    ],
)
def test_what_is_wrong_is_named(read, text, options, message):
    with pytest.raises(FormatError, match=message):
        read(text, **options)


def test_dates_and_late_fractions(read, monkeypatch):
    graph = read("a,b,t\n1,2,2024-03-01T12:00:00+02:00\n3,2,2024-01-01T00:00:00Z\n", times="t")
    assert graph.edge_list().times.astype(str).tolist() == [
        "2024-03-01T10:00:00.000000",
        "2024-01-01T00:00:00.000000",
    ]
    monkeypatch.setattr("ndload.text.chunks.CHUNK_BYTES", 200)
    monkeypatch.setattr("ndload.graph.tables.spool.WIDENED_AT_ONCE", 7)
    times = [*range(100), 0.5]
    graph = read("a,b,t\n" + "".join(f"1,2,{time}\n" for time in times), times="t")
    assert graph.edge_list().times.tolist() == times


@pytest.mark.parametrize("extras", [{}, {"weights": "w", "times": "t"}])
def test_undirected_is_as_in_from_edges(extras):
    frame = events(nodes=40)
    graph = Graph.from_table(frame, "a", "b", undirected=True, **extras)
    values = {"weights": frame.w, "edge_times": frame.t} if extras else {}
    ends = graph.find_nodes(frame.a), graph.find_nodes(frame.b)
    assert_same(graph, Graph.from_edges(*ends, undirected=True, **values))


@pytest.mark.parametrize("undirected", [False, True])
@pytest.mark.parametrize("times", [None, "t"])
def test_the_first_of_duplicates_stays_and_keeps_its_row(undirected, times):
    frame = events(nodes=20)
    options = {"drop_duplicates": True, "drop_self_loops": True, "undirected": undirected}
    graph = Graph.from_table(frame, "a", "b", weights="w", times=times, **options)
    ends = np.sort(frame[["a", "b"]]) if undirected else frame[["a", "b"]].to_numpy()
    keys = pd.DataFrame(ends).assign(t=frame.t if times else 0)
    kept = frame[~keys.duplicated() & (frame.a != frame.b)]
    edges = graph.edge_list()
    assert edges.ids.tolist() == kept.index.repeat(2 if undirected else 1).tolist()
    assert (edges.weights == frame.w.to_numpy()[edges.ids]).all()
    seen = {"times": 5} if times else {}
    batch = next(ndload.NeighborIter(graph, [0], [-1], 1, edge_features=frame.index, **seen))
    assert (batch.data[0] == batch.subgraph.edge_ids).all()


def test_types_are_numbered_apart_and_over_all_tables(read):
    ratings = {"u": [1, 1, 2], "f": [1, 30, 1], "t": [5, 6, 7]}
    follows = {"x": ["2", "9", "9"], "y": ["1", "2", "9"]}
    tables = {RATES: (ratings, "u", "f"), ("user", "follows", "user"): (follows, "x", "y")}
    options = {"times": {"rates": "t"}, "reverses": {"rates": "rev_rates"}, "drop_self_loops": True}
    graph = HeteroGraph.from_tables(tables, **options)
    assert {k: v.tolist() for k, v in graph.node_ids.items()} == {
        "user": [1, 2, 9],
        "film": [1, 30],
    }
    forth, back = graph.edge_list(RATES), graph.edge_list(RATED)
    assert forth.src.tolist() == back.dst.tolist() == [0, 0, 1]
    assert forth.dst.tolist() == back.src.tolist() == [0, 1, 0]
    assert back.times.tolist() == [5, 6, 7] and graph.edge_list("follows").ids.tolist() == [0, 1]
    tables[RATED] = ratings, "f", "u"
    with pytest.raises(ValueError, match="is taken"):
        HeteroGraph.from_tables(tables, **options)
    with pytest.raises(ValueError, match="show the future"):
        HeteroGraph.from_tables(tables, times={"rates": "t"})


@pytest.mark.parametrize("ids", [[10, 5], ["é\0", 'a"\n']])
def test_ids_are_kept_in_files_and_pickles(tmp_path, ids):
    graph = Graph.from_table({"a": ids[:1], "b": ids[1:]}, "a", "b")
    graph.save(tmp_path / "graph")
    loaded = [Graph.load(tmp_path / "graph", mmap=mmap) for mmap in (False, True)]
    for each in *loaded, pickle.loads(pickle.dumps(loaded[1])), pickle.loads(pickle.dumps(graph)):
        assert each.node_ids.tolist() == ids[::-1] and each.find_nodes(ids).tolist() == [1, 0]
    arrays = ndload.load(tmp_path / "graph")
    ndload.save(tmp_path / "graph", arrays | {"node_ids": arrays["node_ids"][:-1]})
    with pytest.raises(FormatError, match="node_ids are damaged"):
        Graph.load(tmp_path / "graph").find_nodes(ids)
    with pytest.raises(ValueError, match="no node has the id '6'"):
        graph.find_nodes([6])
    with pytest.raises(TypeError, match="must be a list"):
        graph.find_nodes("10")
    assert Graph.from_edges([0], [1]).node_ids is None


def test_features_are_lined_up_by_id(tmp_path):
    graph = Graph.from_table({"a": [30, 10], "b": [20, 20]}, "a", "b")
    path = tmp_path / "nodes.csv"
    path.write_text('id,name,x,y\n20,"b, c",2,0.5\nx9,z,junk,\n30,d,3,NA\n10,a,1,1.5\n')
    assert graph.read_features(path, "id", "name").tolist() == ["a", "b, c", "d"]
    assert graph.read_features(path, "id", "x").dtype == np.int64
    matrix = graph.read_features(path, "id", ["y", "x"], fill=-1)
    assert matrix.dtype == np.float32 and matrix.tolist() == [[1.5, 1], [0.5, 2], [-1, 3]]
    lists = {"id": [30, 10], "v": [[3, 4], [1, 2]]}
    assert graph.read_features(lists, "id", "v", fill=0).tolist() == [[1, 2], [0, 0], [3, 4]]
    for table, columns, message in [
        (path, "y", "no value for 1 of the 3 nodes, such as the id '30'"),
        (path, ["name"], "id '20', column 'name'"),
        ({"id": [10, 10], "x": [1, 2]}, "x", "2 rows have the id '10'"),
        ({"id": [1], "x": [1]}, "x", "none of the ids"),
    ]:
        with pytest.raises(ValueError, match=message):
            graph.read_features(table, "id", columns)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weights": "w", "times": "t", "undirected": True},
        {"times": "day", "drop_duplicates": True, "drop_self_loops": True},
    ],
)
def test_building_to_a_file_in_blocks_gives_the_same_graph(tmp_path, options):
    frame = events(40_000, 300)
    frame["day"] = frame.t.to_numpy().astype("datetime64[D]")
    path = tmp_path / "graph.nd"
    graph = Graph.from_table(frame, "a", "b", path=path, memory_limit=1 << 20, **options)
    expected = Graph.from_table(frame, "a", "b", **options)
    for each in graph, Graph.load(path):
        assert_same(each, expected)
        assert (each.node_ids == expected.node_ids).all()
    assert list(tmp_path.iterdir()) == [path]


def test_a_typed_graph_in_blocks(tmp_path):
    frame = events(30_000, 20_000)
    tables = {RATES: (frame, "a", "b"), ("user", "likes", "film"): (frame[:50], "a", "b")}
    options = {"times": {"rates": "t", "likes": "w"}, "reverses": True}
    graph = HeteroGraph.from_tables(tables, path=tmp_path / "g", memory_limit=1 << 20, **options)
    assert_same(graph, HeteroGraph.from_tables(tables, **options))


def test_a_failed_build_leaves_the_old_file(tmp_path):
    path, star = tmp_path / "graph.nd", {"a": range(20_000), "b": [0] * 20_000}
    path.write_text("old")
    with pytest.raises(ValueError, match=r"one node has 20,000 edges.*at least 2_400_000"):
        Graph.from_table(star, "a", "b", path=path, memory_limit=1 << 20)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"
    assert Graph.from_table(star, "a", "b", path=path, memory_limit=2_400_000).num_edges == 20_000


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.skipif("NDLOAD_SANITIZED" in os.environ, reason="AddressSanitizer needs more memory")
def test_building_to_a_file_keeps_to_the_limit(tmp_path):
    ends = np.random.default_rng(0).integers(20_000, size=(2, 6_000_000), dtype=np.int32)
    pq.write_table(pa.table(list(ends), ["a", "b"]), tmp_path / "large.parquet")
    pq.write_table(pa.table(list(ends[:, :300_000]), ["a", "b"]), tmp_path / "small.parquet")
    script = """if True:
        import re, ndload
        for name in "small", "large":  # The first loads the libraries.
            ndload.Graph.from_table(name + ".parquet", 0, 1, path="g", memory_limit=20_000_000)
            print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
    """
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    before, after = map(int, output.split())
    assert (after - before) * 1024 < 20_000_000  # The graph itself takes 48 MB.


def test_movielens_files_have_two_colons_between_fields(tmp_path):
    (tmp_path / "ratings.dat").write_text("1::20::5::900\n2::10::3::800\n")
    (tmp_path / "movies.dat").write_text("10::Up: A, B::1\n20::It::2\n1::a::3\n2::b::4\n")
    graph = Graph.from_table(tmp_path / "ratings.dat", 0, 1, times=3)
    assert graph.node_ids.tolist() == [1, 2, 10, 20]
    titles = graph.read_features(tmp_path / "movies.dat", 0, 1, delimiter="::")
    assert titles.tolist() == ["a", "b", "Up: A, B", "It"]


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_stray_quote_does_not_swallow_rows(tmp_path, end):
    sound = ["a\tb\ttitle", '1\t2\t"Weird" Al', '1\t3\t7" disk', '1\t4\t"two', '""lines"""']
    (tmp_path / "t").write_text(end.join(sound), newline="")
    assert Graph.from_table(tmp_path / "t", "a", "b").num_edges == 3
    stray = ['1\t5\t"Heroes', "1\t6\tx", '1\t7\t"Low']
    (tmp_path / "t").write_text(end.join(sound + stray), newline="")
    with pytest.raises(FormatError, match="line 6: a quote is opened"):
        Graph.from_table(tmp_path / "t", "a", "b")


def test_an_edge_that_looks_like_the_header_is_kept(read):
    assert pairs(read("a,b\nb,c\na,b\n")) == [("b", "c"), ("a", "b")]


def test_quotes_and_padding_are_not_part_of_an_id(read):
    text = 'a,b\n"x ""y""", "z"\n z ,7"" disk\n"two\nlines",""""\n'
    assert pairs(read(text)) == [('x "y"', "z"), ("z", '7"" disk'), ("two\nlines", '"')]


def test_chunks_of_integers_beside_chunks_of_words(read, tmp_path, monkeypatch):
    monkeypatch.setattr("ndload.text.chunks.CHUNK_BYTES", 200)
    edges = [(str(i), str(i + 1)) for i in range(200)] + [("007", "7"), ("-1", "x")]
    graph = read("a,b\n" + "".join(f"{a},{b}\n" for a, b in edges))
    assert pairs(graph) == edges
    found = graph.read_features(tmp_path / "t.csv", "a", "b", fill="")
    assert found[graph.find_nodes([a for a, _ in edges])].tolist() == [b for _, b in edges]


@pytest.mark.parametrize("header", ["", "a,b\n"])
def test_ids_that_start_with_several_marks_are_not_comments(read, header):
    text = f"## Pieces of words\n{header}##ing,play\n###\nplay,##ed\n%% a note\n%%time,play\n"
    graph = read(text, 0, 1, header=bool(header))
    assert sorted(pairs(graph)) == [("##ing", "play"), ("%%time", "play"), ("play", "##ed")]


@pytest.mark.parametrize(
    ("delimiter", "third", "header"),
    [
        (";", "12,50", True),
        (",", "11;12;13", True),
        ("\t", "11|12|13", True),
        ("\t", "0.5,-1.5,2.0,3.0", True),
        ("\t", "0.5,-1.5,2.0,3.0", False),
    ],
)
def test_a_mark_between_the_numbers_of_one_column_is_no_delimiter(
    tmp_path, delimiter, third, header
):
    edges, path = [("ann", "bob"), ("bob", "cy"), ("cy", "ann")], tmp_path / "edges.csv"
    frame = pd.DataFrame(edges, columns=["source", "target"]).assign(more=third)
    frame.to_csv(path, sep=delimiter, header=header, index=False)
    assert pairs(Graph.from_table(path, 0, 1)) == edges
    src, dst, ids = ndload.read_edge_list(path)
    assert list(zip(ids[src], ids[dst], strict=True)) == edges


def test_lines_that_split_evenly_at_two_marks_need_a_delimiter(tmp_path):
    (path := tmp_path / "edges.csv").write_text("DE34;FR26;23,50\nFR26;IT7;4,25\n")
    for read in partial(Graph.from_table, path, 0, 1), partial(ndload.read_edge_list, path):
        with pytest.raises(FormatError, match=r"edges.csv.* at ';' and also at ','. Pass delim"):
            read()
    assert pairs(Graph.from_table(path, 0, 1, delimiter=";")) == [("DE34", "FR26"), ("FR26", "IT7")]


def test_a_number_that_names_a_column_means_that_column():
    frame = pd.DataFrame([[1, 2, 3, 4], [5, 6, 7, 8]])[[1, 2, 3]]
    assert pairs(Graph.from_table(frame, 1, 2)) == list(zip(frame[1], frame[2], strict=True))
    with pytest.raises(FormatError, match="'0'"):  # As a position, it would be frame[1] again.
        Graph.from_table(frame, 0, 1)


def test_a_column_that_is_stored_as_text_stays_text(tmp_path):
    graph = Graph.from_table({"a": [1], "b": [2]}, "a", "b")
    frame = pd.DataFrame({"id": [2, 1], "zip": ["007", "10"]})
    frame.to_parquet(tmp_path / "nodes.parquet")
    views = {"id": [2, 1], "zip": pa.array(["007", "10"], pa.string_view())}
    for table in frame, tmp_path / "nodes.parquet", views:
        assert graph.read_features(table, "id", "zip").tolist() == ["10", "007"]
        assert graph.read_features(table, "id", "zip", dtype=int).tolist() == [10, 7]


def test_features_come_from_files_of_several_types(tmp_path):
    graph = Graph.from_table({"a": [0, 1], "b": [1, 2]}, "a", "b")
    for node, value in enumerate([1, None, 2.5]):
        pd.DataFrame({"id": [node], "x": [value]}).to_parquet(tmp_path / f"{node}.parquet")
    assert graph.read_features(tmp_path, "id", "x", fill=-1).tolist() == [1, -1, 2.5]


def test_whole_decimals_are_the_same_ids_as_integers():
    decimals = pa.array([1, 2]).cast(pa.decimal128(38, 10))
    assert pairs(Graph.from_table({"a": decimals, "b": [2, 1]}, "a", "b")) == [(1, 2), (2, 1)]


@pytest.mark.parametrize("mark", ["\\N", "None", "<NA>"])
def test_a_mark_for_a_gap_is_no_node_among_integers(read, mark):
    with pytest.raises(FormatError, match="marks a missing value"):
        read(f"a,b\n1,2\n3,{mark}\n")


def test_a_column_of_mixed_types_is_named():
    frame = pd.DataFrame({"a": [1, 2], "b": [71053, "85123A"]})
    with pytest.raises(TypeError, match=r"column 'b' .* astype\(str\)"):
        Graph.from_table(frame, "a", "b")
    assert pairs(Graph.from_table(frame.astype(str), "a", "b")) == [("1", "71053"), ("2", "85123A")]
