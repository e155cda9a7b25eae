"""Each way to install gives a package that runs the main job, away from the checkout."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent.parent
pytestmark = pytest.mark.timeout(1800)


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    run("git", "clone", ROOT, ".", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def dist(clone):
    run(sys.executable, "-m", "build", cwd=clone)  # It makes the wheel from the sdist.
    return clone / "dist"


def test_the_wheel_is_typed(dist):
    names = zipfile.ZipFile(next(dist.glob("*.whl"))).namelist()
    stubs = {
        source.relative_to(ROOT).with_suffix(".pyi").as_posix()
        for source in ROOT.glob("ndload/_core/**/*.pyx")
    }
    assert stubs
    assert stubs | {"ndload/py.typed"} <= set(names)


@pytest.mark.parametrize("kind", ["whl", "tar.gz", "git"])
def test_an_install_runs_the_main_job(kind, clone, dist, tmp_path):
    source = f"git+{clone.as_uri()}" if kind == "git" else next(dist.glob(f"*.{kind}"))
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    tools = tmp_path / "venv" / "bin"
    run(tools / "pip", "install", "--quiet", source, cwd=tmp_path)
    printed = run(tools / "python", clone / "examples" / "graphsage.py", cwd=tmp_path)
    assert float(re.findall(r"accuracy:? ([\d.]+)%", printed)[-1]) > 80
    sample = clone / "tests" / "golden" / "ndarray" / "dict.nd"
    hooks = (
        "from importlib.metadata import entry_points\n"
        "print([e.load()() for e in entry_points(name='ndload') if 'lightning' in e.group])"
    )
    assert run(tools / "python", "-c", hooks, cwd=tmp_path) == "[[], []]\n"
    assert "zeta" in run(tools / "ndload", "inspect", sample, cwd=tmp_path)
