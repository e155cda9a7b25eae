"""Turns measurements into the pages under docs/benchmarks."""

import os
import platform
import re
from pathlib import Path
from statistics import median

HEADER = ["| Work | ndload | Peer | Its figure | Ratio |", "| --- " * 5 + "|"]
SWING = 1.5  # A ratio is given with its range if its rounds differ by more than this factor.


def show(figure, unit):
    if unit == "s":
        for name, scale in [("ns", 1e9), ("µs", 1e6), ("ms", 1e3)]:
            if figure * scale < 999.5:
                return f"{figure * scale:.3g} {name}"
    return f"{figure:,.0f} {unit}" if figure >= 999.5 else f"{figure:.3g} {unit}"


def show_ratio(ours, theirs):
    """Return the ratio of the medians and, if it swings, its least and greatest in any round."""

    def digits(ratio):
        return f"{ratio:.2f}" if ratio < 3 else f"{ratio:.1f}"

    if not median(ours):
        return ""
    shown = f"{digits(median(theirs) / median(ours))}x"
    rounds = [their / our for our, their in zip(ours, theirs, strict=True) if our]
    if max(rounds) > SWING * min(rounds):
        shown += f" ({digits(min(rounds))} to {digits(max(rounds))})"
    return shown


def rows(case, figures):
    """Yield a table row for each peer. Ratios above 1 are in ndload's favour."""
    (_, ours), *peers = figures.items()
    lead = f"| {case.title} | {show(median(ours), case.unit)} |"
    if not peers:
        yield f"{lead} | | |"
    for name, theirs in peers:
        yield f"{lead} {name} | {show(median(theirs), case.unit)} | {show_ratio(ours, theirs)} |"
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
