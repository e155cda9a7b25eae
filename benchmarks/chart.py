"""Draws the README's chart from the figures on the benchmark pages."""

import re

from benchmarks.harness import ROOT

PAGES = ROOT / "docs" / "benchmarks"
# The label, the page, the start of its rows' titles, and the peers among which the fastest counts.
BARS = {
    "Graphs": [
        ("Sample 3 hops, 114M edges", "neighbors", "1,024 seeds, fanouts 15, 10, 5, large", None),
        ("Sample 3 hops, 2M edges", "neighbors", "1,024 seeds, fanouts 15, 10, 5, small", None),
        ("Sample by weight", "neighbor_kinds", "Weighted, large", None),
        ("Batches with features", "graph_loaders", "Nodes, large", None),
        ("Batches of 96 molecules", "small_graphs", "InMemoryDataset, batches of 96", None),
        ("Induced subgraph", "graph_ops", "Subgraph of 4% of the nodes, large", None),
    ],
    "Arrays and sequences": [
        ("Shuffled rows of 128 B", "arrays", "500,000 rows of 128 B", "MXNet|.*DataLoader"),
        ("The same, against no loader", "arrays", "500,000 rows of 128 B", "NumPy loop"),
        ("Shuffled rows of 150 KB", "arrays", "4,096 rows of 150 KB", "MXNet|.*DataLoader"),
        ("Sentences by length", "sequences", "500k sentences: epoch with labels", None),
        ("Rows of a token file", "tokens", "a batch from one file$", None),
        ("A mixture of three", "tokens", "a batch from a mixture of three$", None),
        ("Pack sentences", "packing", "pack 500k sentences into rows of 512$", None),
    ],
    "Files": [
        ("Hugging Face token lists", "data_sets", "save_to_disk", None),
        ("Open and shuffle Parquet", "data_sets", "Parquet", "datasets"),
        ("Photographs in tar shards", "image_sets", "tar shards, 500x375", None),
        ("JPEG to a 224x224 crop", "records", "500x375 to a random 224", "MXNet|DataLoader"),
        ("Parse 90 MB of CSV", "tabular", r"CSV parse, 300,000 rows of 32 floats \(", None),
        ("Load 512 MiB, cached", "files", "load 512 MiB in 128 arrays, into idle", None),
        ("Load 512 MiB, from disk", "files", "load 512 MiB in 128 arrays, from the disk", None),
        ("Overwrite 512 MiB, safely", "files", "save 512 MiB in 128 arrays over", None),
    ],
}


def least_ratio(page, title, peers):
    """Return the ratio to the fastest peer in the matching rows of a page, and that peer."""
    found, work = [], ""
    for line in (PAGES / f"{page}.md").read_text("utf-8").splitlines():
        if row := re.fullmatch(r"\|(.*)\|.*\| (.*) \|.*\| ([\d.]+)x (\(.*\) )?\|", line):
            work = row[1].strip() or work
            if re.match(title, work) and re.fullmatch(peers or ".*", row[2]):
                found.append((float(row[3]), row[2]))
    return min(found)


def captions():
    """Return each bar's group, label, ratio and caption."""
    bars = [(group, bar[0], *least_ratio(*bar[1:])) for group in BARS for bar in BARS[group]]
    return [(*bar[:3], f"{bar[2]:.{1 + (bar[2] < 1)}f}x {bar[3]}") for bar in bars]


def draw():
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure((8, 6), layout="constrained")
    axes, bars = figure.subplots(), captions()
    for group, colour in zip(BARS, ["#2b6cb0", "#2f855a", "#b7791f"], strict=True):
        _, labels, ratios, texts = zip(*(bar for bar in bars if bar[0] == group), strict=True)
        axes.barh(labels, [ratio - 1 for ratio in ratios], left=1, color=colour, label=group)
        for label, ratio, text in zip(labels, ratios, texts, strict=True):
            axes.text(max(ratio, 1) * 1.05, label, text, va="center", size=9)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(0.3, 250), xlabel="times the speed of the fastest peer")
    axes.set_xticks([0.5, 1, 2, 5, 10, 20, 50], ["0.5", "1", "2", "5", "10", "20", "50"])
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    # Text stays text, and the same figures give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "ndload"}):
        figure.savefig(PAGES / "ratios.svg", metadata={"Date": None, "Creator": None})
    return figure


if __name__ == "__main__":
    draw()
