"""Generated graphs that look like small molecules, with a property that only the bonds reveal."""

import numpy as np

ELEMENTS, BOND_TYPES = 4, 3
SHARES = [0.55, 0.2, 0.15, 0.1]  # of carbon, oxygen, nitrogen and the rest


def molecule(rng):
    """Return a dict of arrays: a tree of atoms with up to three rings, and each bond both ways."""
    atoms = int(np.clip(rng.normal(24, 6), 6, 48))
    later = np.arange(1, atoms)
    earlier = np.maximum(later - rng.integers(1, 4, atoms - 1), 0)
    rings = rng.integers(5, atoms, rng.integers(4))
    bonds = np.stack([np.r_[later, rings], np.r_[earlier, rings - 5]])
    edge_index = np.hstack([bonds, bonds[::-1]])
    elements = rng.choice(ELEMENTS, atoms, p=SHARES)
    types = np.tile(rng.integers(BOND_TYPES, size=bonds.shape[1]), 2)
    # The property is the number of double bonds from carbon to oxygen.
    source, target = elements[edge_index]
    return {
        "x": np.eye(ELEMENTS, dtype=np.float32)[elements],
        "edge_index": edge_index,
        "edge_attr": np.eye(BOND_TYPES, dtype=np.float32)[types],
        "y": np.float32([((source == 0) & (target == 1) & (types == 1)).sum()]),
    }


def molecules(count, seed=0):
    rng = np.random.default_rng(seed)
    return [molecule(rng) for _ in range(count)]
