"""npy and npz files, stored and deflated."""

import io

import numpy as np
import scipy.sparse

from tests.fuzz.target_ndarray import GOLDEN, run

__all__ = ["WORDS", "run", "seeds"]
WORDS = [b"True", b"-1", b"99999999999", b"'|O'", b"'<b2'", b"'>i4'", b"(", b",", b"'|S0'", b"PK"]


def seeds():
    files = [io.BytesIO() for _ in range(4)]
    np.savez_compressed(files[0], a=np.arange(40), b=np.eye(3, dtype=">f4").T)
    scipy.sparse.save_npz(files[1], scipy.sparse.csr_array(np.eye(3)))
    np.save(files[2], np.asfortranarray(np.arange(6).reshape(2, 3)))
    np.save(files[3], np.arange(6, dtype=">i4"))
    golden = [p.read_bytes() for p in sorted(GOLDEN.glob("mx2_*.np?")) if "expected" not in p.name]
    return golden + [file.getvalue() for file in files]
