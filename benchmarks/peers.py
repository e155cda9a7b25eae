"""The peers' environments. Their requirements conflict, so each has its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

# Environments and generated inputs are kept here between runs.
WORK = Path(os.environ.get("NDLOAD_BENCH_DIR", Path(__file__).parent.parent / ".bench"))

# For each environment: its conda-forge packages, then the arguments of `pip install`.
ENVIRONMENTS = {
    "mxnet": (
        "python=3.11 pip",
        "mxnet==1.9.1 numpy==1.23.5 scipy pillow opencv-python-headless<4.9",
    ),
    "pyg": ("python=3.11 pyg-lib pytorch_geometric pytorch=*=cpu* scipy", ""),
    "datasets": ("python=3.11 pip", "datasets"),
    "dgl": ("python=3.10 pip dgl=2.2.1 pytorch=*=cpu*", "--no-deps torchdata==0.7.1"),
    "jraph": ("python=3.11 pip", "jraph jax==0.10.2"),
    # Mosaic Streaming needs an older NumPy, and torchvision.
    "shards": (
        "python=3.11 pip pytorch=*=cpu* torchvision=*=cpu* numpy<2.2",
        "webdataset litdata mosaicml-streaming grain",
    ),
    "seaweedfs": ("seaweedfs", ""),  # A server, which has no interpreter.
    "grain": ("python=3.11 pip", "grain"),
    "megatron": ("python=3.11 pip pytorch=*=cpu* numpy packaging", "megatron-core"),
    "torch": (
        "python=3.11 pip",
        "torch==2.13.0 safetensors pyarrow scikit-learn pillow lhotse urllib3 trl",
    ),
}


def python_for(environment):
    """Return the interpreter of an environment, which is created on first use."""
    if environment == "ndload":
        return sys.executable
    prefix = WORK / "peers" / environment
    python = str(prefix / "bin" / "python")
    if not (prefix / ".ready").exists():
        if shutil.which("micromamba") is None:
            raise SystemExit("The peers are installed with micromamba, which is not on PATH.")
        print(f"Installing the {environment} environment in {prefix}", file=sys.stderr)
        conda, pip = ENVIRONMENTS[environment]
        create = ["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge"]
        subprocess.run([*create, *conda.split()], check=True)
        if pip:
            subprocess.run([python, "-m", "pip", "install", "-q", *pip.split()], check=True)
        (prefix / ".ready").touch()
    return python
