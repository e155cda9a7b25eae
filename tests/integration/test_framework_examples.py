import re
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"
# The example with PyG 2.7 and pyg-lib 0.4: the mean over eight seeds, which gave 88.6 to 90.2.
PYG_ON_CORA = 89.3


def run(name, *arguments):
    return subprocess.check_output([sys.executable, EXAMPLES / name, *arguments], text=True)


def accuracy(printed):
    return float(re.search(r"accuracy: (.*)%", printed)[1])


def test_jax_compiles_once_for_each_bucket():
    printed = run("jax_buckets.py")
    assert "4 buckets, 4 compilations" in printed
    assert float(re.findall(r"loss (.*)", printed)[-1]) < 0.2


def test_pyg_learns_a_generated_graph():
    assert accuracy(run("pyg_sage.py", "--nodes=5000")) > 80


def test_pyg_learns_cora_as_well_as_with_its_own_loader(real_data):
    assert abs(accuracy(run("pyg_sage.py", real_data / "graphs")) - PYG_ON_CORA) < 2


def explained(printed):
    return float(re.findall(r"(\S+)% explained", printed)[-1])


def test_pyg_learns_a_property_of_molecules():
    assert explained(run("pyg_molecules.py")) > 90


def test_jax_learns_it_in_at_most_three_compilations():
    printed = run("jax_molecules.py")
    assert explained(printed) > 90
    assert int(re.search(r"(\d+) compilations", printed)[1]) <= 3
