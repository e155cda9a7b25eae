"""The scores of the link examples with PyG's own loader.

Run as a script where pyg-lib is installed, this writes them to `scores.json`.
"""

import importlib
import json
import sys
from pathlib import Path

SCORES = Path(__file__).with_name("scores.json")
EXAMPLES = Path(__file__).parents[3] / "examples"
NAMES = ["temporal_links", "two_relation_links"]
SEEDS = range(5)


def main():
    import pyg_lib
    import torch_geometric
    from torch_geometric.loader import LinkNeighborLoader

    sys.path.insert(0, str(EXAMPLES))
    scores = {"torch_geometric": torch_geometric.__version__, "pyg_lib": pyg_lib.__version__}
    for name in NAMES:
        run = importlib.import_module(name).run
        scores[name] = [round(run(LinkNeighborLoader, seed), 4) for seed in SEEDS]
    SCORES.write_text(json.dumps(scores, indent=2) + "\n")


if __name__ == "__main__":
    main()
