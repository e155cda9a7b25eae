"""The manual's code runs, and its links lead somewhere."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import chart

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


# .ci/run, test_install.py and test_torchrun.py cover these. They run if their output is shown.
NOT_RUN = ("make ", "pip install ", "torchrun ")
HELPERS = """
def _compare(expected, printed):
    import doctest

    same = doctest.OutputChecker().check_output(expected, printed, doctest.ELLIPSIS)
    assert same, f"the manual shows:\\n{expected}but this was printed:\\n{printed}"


def _shell(command, expected):
    import subprocess

    printed = subprocess.check_output(command, shell=True, text=True)
    if expected:
        _compare(expected, printed)


def _start_output():
    import io, sys

    sys.stdout = io.StringIO()


def _check_output(expected):
    import sys

    _compare(expected, sys.stdout.getvalue())
"""


def blocks_of(page):
    return re.findall(
        r'^```(\w*)(?: title="(.*?)")?\n(.*?)^```', page.read_text("utf-8"), re.M | re.S
    )


def code_of(page):
    """Return one script for a page's Python, its commands, and the output that it shows of them.

    A block with the title "Output" is what the block before it prints, where "..." stands for any
    text. Python with another title is saved under that name.
    """
    parts = []
    for language, title, block in blocks_of(page):
        if title == "Output":
            parts.append(f"_check_output({block!r})")
        elif language == "python" and title:
            parts.append(f"with open({title!r}, 'w') as _file: _file.write({block!r})")
        elif language == "python":
            parts += ["_start_output()", block]
        elif language == "console":
            commands = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", block, re.M)
            parts += [f"_shell{each!r}" for each in commands]
        elif language == "sh":
            lines = [line for line in block.splitlines() if not line.startswith(NOT_RUN)]
            parts += [f"_shell({line!r}, '')" for line in lines]
    return "\n".join(parts)


def needs_a_framework(page):
    pattern = r"^(import|from) (ndload\.)?(torch|pyg|hf|jax|lightning)"
    return bool(re.search(pattern, page.read_text("utf-8"), re.M))


def run_page(page, folder, wrapper=()):
    script = folder / "page.py"
    script.write_text(HELPERS + code_of(page), "utf-8")
    shutil.copytree(ROOT / "examples", folder / "examples")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    result = subprocess.run(
        [*wrapper, sys.executable, script],
        cwd=folder,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr


def name(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize(
    "page", [page for page in PAGES if code_of(page) and not needs_a_framework(page)], ids=name
)
def test_the_code_runs(page, tmp_path):
    run_page(page, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.S)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_chart_shows_the_figures_of_the_pages():
    drawn = (chart.PAGES / "ratios.svg").read_text("utf-8")
    assert [bar for bar in chart.captions() if f">{bar[3]}<" not in drawn] == []


def test_every_example_is_named_by_a_test():
    tests = "".join(path.read_text("utf-8") for path in (ROOT / "tests").rglob("test_*.py"))
    scripts = [path for path in (ROOT / "examples").glob("*.py") if "__main__" in path.read_text()]
    assert scripts and [path.name for path in scripts if path.stem not in tests] == []
