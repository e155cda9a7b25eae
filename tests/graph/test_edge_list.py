import gzip
import textwrap

import numpy as np
import pytest
import scipy.io
import scipy.sparse

import ndload
from ndload import FormatError, read_edge_list
from ndload.text import chunks as text

EDGES = [(10, 7), (7, 300), (300, 10), (7, 7)]


@pytest.fixture
def read(tmp_path):
    """Read some text, and return its edges in the file's own ids."""

    def read(content, **options):
        path = tmp_path / "edges.txt"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        src, dst, ids = read_edge_list(path, **options)
        assert src.dtype == dst.dtype == np.int64
        assert sorted({*src, *dst}) == list(range(len(set(ids)))) == list(range(len(ids)))
        return list(zip(ids[src].tolist(), ids[dst].tolist(), strict=True))

    return read


def lines(row, edges=EDGES):
    return "".join(row.format(*edge) for edge in edges)


@pytest.mark.parametrize(
    "content",
    [
        lines("{} {}\n"),
        lines("{}\t{}\r\n"),
        lines("{},{}\r"),
        lines("{};{}\n\n"),
        lines("{}|{}\n")[:-1],
        lines("  {}   {} \t\n"),
        lines("{}, {}\n,\n"),
        lines('"{}","{}"\n'),
        lines("{},{},0.5,1700000000\n"),
        lines("{};{};0,5\n"),
        lines("{} {}\t0.5\n"),
        lines("{} {} {{'weight': 1, 'kind': 2}}\n"),
        lines("{} {} # seen twice, at least\n"),
        lines("{:.18e} {:.18e}\n"),
        lines("{}.0,{}.0\n"),
        lines("{:.0E},{:.0E}\n"),
        "\ufeff" + lines("{} {}\n"),
        "# a, b\n% c\n\n" + lines("{} {}\n# more\n"),
        "a,b\n" + lines("{},{}\n"),
        "Links of May 2020\n\nn1 n2\n" + lines("{} {}\n"),
        "Links,\n,\npage_a,page_b\n" + lines("{},{}\n"),
        "sep=;\nid_1;id_2\n" + lines("{};{}\n"),
        "Weight,Target,Source\n" + lines("1,{1},{0}\n"),
        ",a,b\n" + lines("0,{},{}\n"),
        ",0,1\n" + lines("0,{},{}\n"),
        "Unnamed: 0,a,b\n" + lines("0,{},{}\n"),
        '"a" "b"\n' + "".join(f'"{i}" {a} {b}\n' for i, (a, b) in enumerate(EDGES, 1)),
        "to\tfrom\n" + "".join(f"{i}\t{b}\t{a}\n" for i, (a, b) in enumerate(EDGES)),
        "id,u,v\n" + lines("0,{},{}\n"),
        "id,node1,node2\n" + lines("0,{},{}\n"),
        gzip.compress(lines("{} {}\n").encode()),
    ],
)
def test_ways_of_writing_integers(read, content):
    assert read(content) == EDGES


@pytest.mark.parametrize(
    "heading", ["", "source,target\n", "From,To\n", "node1,node2\n", "My friends\nuser_a,user_b\n"]
)
def test_words(read, heading):
    edges = [("Zoë", "New York"), ("bob", "Zoë"), ("a rather long name", "12"), ("Bob", "bob")]
    assert read(heading + lines("{},{}\n", edges)) == edges


@pytest.mark.parametrize(
    "edges",
    [
        [("node1", "node2"), ("node3", "node4")],
        [("root", "n1"), ("n1", "n2"), ("n1", "n3")],
        [("ann", "1"), ("bob", "2"), ("ann", "3")],
        [("a", "b")],
        [("a", "b"), ("c", "d"), ("1", "2"), ("2", "a")],
        [("a", "b"), *[("c", "d")] * 200, ("d", "b")],
        [("007", "7"), ("7", "8")],
        [("3.000", "3"), ("7.000", "8")],
        [("1", "2")] * 200 + [("116374117927631468606", "2")],
        [("704.10", "704.1"), ("704.2", "704.3")],
    ],
)
def test_first_row_and_spelling_of_ids_are_kept(read, edges):
    assert read(lines("{} {}\n", edges)) == edges


def test_quotes_and_options(read):
    assert read('"Doe, J","a ""b"""\nx,"Doe, J"\n') == [("Doe, J", 'a "b"'), ("x", "Doe, J")]
    assert read('"Weird" Al\tbob\nbob\tcy\n') == [('"Weird" Al', "bob"), ("bob", "cy")]
    assert read("Route 66\tRoute 1\nA\tRoute 1\n") == [("Route 66", "Route 1"), ("A", "Route 1")]
    assert read("paris in france\n", columns=(2, 0)) == [("france", "paris")]
    assert read("w,b,a\n1,2,3\n", columns=("a", "b")) == [(3, 2)]
    assert read("who,whom\nann,bob\n", header=True) == [("ann", "bob")]
    assert read("from,to\n", header=False) == [("from", "to")]
    assert read("#a,#b\n#b,%c\n", comments=False) == [("#a", "#b"), ("#b", "%c")]
    assert read("1:2\n", delimiter=":", id_type=str) == [("1", "2")]


@pytest.mark.parametrize("first", [("follower", "followee"), ("0", "1"), ("from", "to")])
def test_a_first_row_that_may_be_a_header_needs_a_choice(read, first):
    edges = [("ann", "to"), ("to", "bob")]
    content = lines("{},{}\n", [first, *edges])
    with pytest.raises(FormatError, match=r"line 1: .*header=False or header=True"):
        read(content)
    assert read(content, header=True) == edges
    assert read(content, header=False) == [first, *edges]


@pytest.mark.parametrize("content", ["0,1\n0,633\n", "0;1\n10;7\n", "0\t1\n10\t7\n", "0 1\n0 1\n"])
def test_numbered_columns_need_a_choice(read, content):
    with pytest.raises(FormatError, match=r"line 1: '0, 1' .*header=False or header=True"):
        read(content)
    assert [(0, 1), *read(content, header=True)] == read(content, header=False)


@pytest.mark.parametrize(
    "content",
    [
        "0 1\n0 9\n",
        "0\t1\n2\t3\n",
        "# made\n0,1\n5,6\n",
        "a,b\n0,1\n5,6\n",
        "0,1\n1,2\n2,0\n",
        "0,1,.5\n1,2,.5\n",
        "0,1",
    ],
)
def test_a_first_edge_from_0_to_1(read, content):
    assert read(content)[0] == (0, 1)


@pytest.mark.parametrize("edges", [EDGES * 5, [("ann", "bob"), ("bob", "cy")] * 5])
@pytest.mark.parametrize("delimiter", ", ")
@pytest.mark.parametrize("heading", ["", "row,left,right\n"])
def test_a_column_that_may_be_an_index_needs_a_choice(read, edges, heading, delimiter):
    content = heading + "".join(f"{i},{a},{b}\n" for i, (a, b) in enumerate(edges))
    content = content.replace(",", delimiter)
    with pytest.raises(FormatError, match=r"first column counts the rows.*columns=\(1, 2\)"):
        read(content)
    assert read(content, columns=(1, 2)) == edges


def test_edges_are_not_taken_for_titles_or_comments(read):
    wide, tags = "a,b,friend\nc,d\nd,a\n", "#a,#b\nc,#a\n"
    with pytest.raises(FormatError, match=r"line 1: .*header=False.*start a title with #"):
        read(wide)
    assert read(wide, header=False, columns=(0, 1)) == [("a", "b"), ("c", "d"), ("d", "a")]
    with pytest.raises(FormatError, match="comments=True or comments=False"):
        read(tags)
    assert read(tags, comments=True) == [("c", "#a")]


def test_order_of_nodes(tmp_path):
    path = tmp_path / "edges"
    path.write_text("30 -4\n9223372036854775807 -9223372036854775808\n")
    assert read_edge_list(path)[2].tolist() == [-(2**63), -4, 30, 2**63 - 1]
    path.write_text("z b\nb a\n")
    assert read_edge_list(path)[2].tolist() == ["z", "b", "a"]


@pytest.mark.parametrize("row", ["{} {}\n", "n{}\tn{}\r\n", "/a/long/path/{},/a/long/path/{}\r"])
@pytest.mark.parametrize(("low", "high"), [(0, 50), (1, 50), (-900, 9000), (0, 2**62)])
def test_many_chunks(read, monkeypatch, row, low, high):
    monkeypatch.setattr(text, "CHUNK_BYTES", 997)
    rng = np.random.default_rng(0)
    edges = rng.choice(rng.integers(low, high, 3000), (4000, 2)).tolist()
    assert lines(row.replace("/a/long/path/", "").replace("n{", "{"), read(lines(row, edges))) == (
        lines(row, edges)
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no edges"),
        ("# nothing\n", "no edges"),
        ("source,target\n", "no edges"),
        ("1 2\n3\n4 5\n", "line 2: an id is missing"),
        ("1\n2 3\n4 5\n", "line 1: an id is missing"),
        ("1,2\r\n,4\r\n", "line 2: an id is missing"),
        ("1\t2\t9\n3\t\t9\n", "line 2: an id is missing"),
        ("a,b\n" + "1,2\n" * 500 + "3,4x\n", "line 502: the id '4x'.*id_type=str"),
        ("1 2\n" * 500 + "3 4.5\n", "line 501: the id '4.5'"),
        ("x,7\n7,300\n", "line 1: 'x, 7' may be data or a heading"),
        ("3.000 3\n7 8\n", "line 1: the id '3.000'"),
        ("#REF!,2\n" + "1,2\n" * 50, "line 1: the id '#REF!'"),
        ("1,2\n" * 500 + "#N/A,2\n", "line 501: the id '#N/A'"),
        ("1 2 3 4\n2 3\n3 4 1\n", "line 1: 4 fields.*columns="),
        ("1 2\n".encode("utf-16"), "not UTF-8"),
        ("é b\nb c\n".encode("latin-1"), "not UTF-8"),
        (gzip.compress(b"1 2\n" * 100)[:-9], "gzip data is damaged"),
    ],
    ids=range(17),
)
def test_errors(read, monkeypatch, content, message):
    monkeypatch.setattr(text, "CHUNK_BYTES", 256)
    with pytest.raises(FormatError, match=message):
        read(content)


@pytest.mark.parametrize(
    "options", [{"header": 0}, *({"columns": c} for c in ("ab", 0, (0.0, 1.0), (0, -1), (1, 1)))]
)
def test_wrong_arguments(read, options):
    with pytest.raises((TypeError, ValueError), match=f"{next(iter(options))} must be"):
        read("a,b\n1,2\n", **options)


def test_line_length_limit(read, monkeypatch):
    monkeypatch.setattr(text, "CHUNK_BYTES", 16)
    monkeypatch.setattr(text, "MAX_LINE_BYTES", 100)
    with pytest.raises(FormatError, match="line 2: longer than the limit of 100"):
        read("1 2\n3 " + "4" * 200)


@pytest.mark.parametrize(("name", "nodes"), [("cora.cites", 2708), ("as20graph.txt", 6474)])
def test_published_files(real_data, name, nodes):
    path = real_data / "graphs" / name
    src, dst, ids = read_edge_list(path)
    assert len(ids) == nodes
    np.testing.assert_array_equal(np.c_[ids[src], ids[dst]], np.loadtxt(path, np.int64))


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        ("node1,node2,start,end\n5,6,100,200\n7,8,150,300\n", "nodes or times. Pass columns"),
        ("user,item,from,to\n5,6,100,200\n7,8,150,300\n", "nodes or times. Pass columns"),
        ("index,neighbor,weight\n10,5,0.5\n11,7,0.25\n", r"columns=\(0, 1\)"),
        ("EGFR\tKRAS\nBRCA1\tBRCA2\nCDK2\tCDK4\n", "header=False or header=True"),
    ],
)
def test_names_that_could_mean_two_things(read, content, advice):
    with pytest.raises(FormatError, match=advice):
        read(content)


def test_source_and_target_come_before_start_and_end(read):
    assert read("start,end,source,target\n100,200,5,6\n") == [(5, 6)]


@pytest.mark.parametrize(
    ("row", "heading"),
    [
        ("{}\tcapital_of\t{}\n", ""),
        ("{} in {} .\n", ""),
        ("{},in,{}\n", "node,relation,other\n"),
    ],
)
@pytest.mark.parametrize("edges", [[("n1", "n2"), ("n2", "n3")], [(12, 7), (7, 40)]])
def test_a_relation_between_the_ends_is_not_the_target(read, row, heading, edges):
    content = heading + lines(row, edges)
    with pytest.raises(FormatError, match=r"columns=\(0, 2\)"):
        read(content)
    assert read(content, columns=(0, 2)) == edges


@pytest.mark.parametrize("extra", ["0.5", "-3", "NA", "2020-01-31", "{{}}"])
def test_words_before_a_weight_or_a_time(read, extra):
    edges = [("ann", "bob"), ("bob", "cy")]
    assert read(lines("{},{}," + extra + "\n", edges)) == edges


@pytest.mark.parametrize(
    "heading",
    [
        "userId,movieId,rating\n",
        "user,item,rating\n",
        "customer,product,amount\n",
        "%%MatrixMarket matrix coordinate real general\n2 3 3\n",
    ],
)
def test_the_advice_for_two_kinds_of_node_numbers_them_apart(tmp_path, heading):
    path = tmp_path / "ratings"
    rows = "1,1,4.0\n1,3,4.0\n2,1,5.0\n"
    path.write_text(heading + (rows if "," in heading else rows.replace(",", " ")))
    with pytest.raises(FormatError, match="two kinds of node") as caught:
        read_edge_list(path)
    names = {"ndload": ndload, "path": path}
    exec(textwrap.dedent(str(caught.value).split("\n", 1)[1]), names)
    edges, ids = names["graph"].edge_list("rates"), names["graph"].node_ids
    assert (edges.src.tolist(), ids["user"].tolist()) == ([0, 0, 1], [1, 2])
    assert (edges.dst.tolist(), ids["film"].tolist()) == ([0, 1, 0], [1, 3])


def test_two_kinds_of_node_without_a_common_id(read):
    assert read("user,item\n1,10\n2,10\n") == [(1, 10), (2, 10)]
    assert read("citing,cited\n1,2\n2,3\n", columns=("Citing", "cited")) == [(1, 2), (2, 3)]


@pytest.mark.parametrize("row", ["{} {} {{}}\n", "{} {}\n", "{},{}\n", "{} {} 0.5\n"])
@pytest.mark.parametrize("node", [tuple, list])
def test_ids_are_not_cut_at_a_delimiter_within_them(read, row, node):
    edges = [(str(node((0, i))), str(node((0, i + 1)))) for i in range(3)]
    with pytest.raises(FormatError, match=r"line 1: .*a piece of an id.*delimiter"):
        read(lines(row, edges))
    assert read(lines("{}\t{}\t{{}}\n", edges)) == edges


SQUARE = [(0, 1), (1, 2), (2, 3), (3, 0), (0, 2)]


@pytest.mark.parametrize(
    ("counts", "edges"),
    [
        ("4 5", SQUARE),
        ("4 4 5", SQUARE),
        ("4 5", [(a + 1, b + 1) for a, b in SQUARE]),
        ("4 5", SQUARE + [(b, a) for a, b in SQUARE]),
    ],
)
def test_counts_of_nodes_and_edges_are_not_an_edge(read, counts, edges):
    content = f"{counts}\n" + lines("{} {}\n", edges)
    for id_type in None, str:
        with pytest.raises(FormatError, match=r"line 1: .*header=True"):
            read(content, id_type=id_type)
    assert read(content, header=True) == edges
    assert read(content, header=False)[1:] == edges
    assert read(content + "7 8\n")[1:] == [*edges, (7, 8)]


@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric"])
def test_matrix_market_as_scipy_reads_it(tmp_path, symmetry):
    lower = scipy.sparse.coo_array(([1.0, 2, 3, 4], ([1, 2, 4, 2], [0, 1, 0, 2])), shape=(6, 6))
    matrix = {"general": lower, "symmetric": lower + lower.T, "skew-symmetric": lower - lower.T}
    path = tmp_path / "matrix.mtx"
    scipy.io.mmwrite(path, matrix[symmetry], symmetry=symmetry)
    src, dst, ids = read_edge_list(path)
    assert ids.tolist() == [1, 2, 3, 4, 5, 6]
    expected = scipy.sparse.coo_array(matrix[symmetry])
    assert sorted(zip(src, dst, strict=True)) == sorted(
        zip(expected.row, expected.col, strict=True)
    )
    assert read_edge_list(path, id_type=str)[2].tolist() == [*"123456"]


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("3 3 2\n1 2\n", "declares 2 entries"),
        ("3 3 1\n0 2\n", "among 0 to 2"),
        ("3 3 1\n1 4\n", "among 1 to 4"),
        ("2 2\n1\n0\n0\n1\n", "line 2: .*coordinate form"),
        (f"{10**12} {10**12} 1\n1 2\n", "the limit is"),
    ],
)
def test_matrix_market_must_match_its_size_line(read, rest, message):
    with pytest.raises(FormatError, match=message):
        read("%%MatrixMarket matrix coordinate pattern general\n" + rest)


def test_a_wider_first_edge_above_words_and_numbers_is_not_dropped(read):
    with pytest.raises(FormatError, match=r"line 1: .*header=False"):
        read("ann,bob,friend\ncy,7\nbob,cy\n")


@pytest.mark.parametrize("gap", ["", "NA"])
def test_a_first_edge_without_a_weight_is_no_header(read, gap):
    content = f"ann,bob,{gap}\ncy,dee,{gap}\ndee,bob,2\n"
    assert read(content) == [("ann", "bob"), ("cy", "dee"), ("dee", "bob")]
    assert read(f"ann,bob,NA\ncy,bob,7\ndee,cy,{gap}\n")[0] == ("ann", "bob")
    with pytest.raises(FormatError, match=r"line 1: .*header=False"):
        read(f"ann,bob,{gap}\ncy,dee,7\n")
