"""Turns measurements into the pages under docs/benchmarks."""

import os
import platform
import re
from pathlib import Path

HEADER = ["| Work | ndload | Peer | Its figure | Ratio |", "| --- " * 5 + "|"]


def show(figure, unit):
    if unit == "s":
        for name, scale in [("ns", 1e9), ("µs", 1e6), ("ms", 1e3)]:
            if figure * scale < 999.5:
                return f"{figure * scale:.3g} {name}"
    return f"{figure:,.0f} {unit}" if figure >= 999.5 else f"{figure:.3g} {unit}"


def rows(case, figures):
    """Yield a table row for each peer. Ratios above 1 are in ndload's favour."""
    (_, ours), *peers = figures.items()
    lead = f"| {case.title} | {show(ours, case.unit)} |"
    if not peers:
        yield f"{lead} | | |"
    for name, theirs in peers:
        ratio = theirs / ours if ours else float("inf")
        shown = f"{ratio:.2f}" if ratio < 3 else f"{ratio:.1f}"
        yield f"{lead} {name} | {show(theirs, case.unit)} | {shown}x |"
        lead = "| | |"


def machine():
    info = Path("/proc/cpuinfo")
    model = info.exists() and re.search(r"model name\s*: (.*)", info.read_text())
    processor = model[1] if model else platform.machine()
    return f"{os.cpu_count()} cores of {processor}, {platform.system()}"


def page(name, suite, table, versions):
    title, _, method = suite.__doc__.strip().partition("\n\n")
    footer = f"Written by `make bench ARGS={name}` on {machine()}."
    if versions:
        footer += " Peers: " + ", ".join(map(" ".join, sorted(versions.items()))) + "."
    return "\n\n".join([f"# {title.rstrip('.')}", method, "\n".join(HEADER + table), footer]) + "\n"
