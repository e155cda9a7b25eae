"""The commands that start a script on some ranks, with every socket on the loopback interface."""

import shutil
import socket
import subprocess
import sys
from pathlib import Path

SCRIPTS = Path(__file__).parent
ENVIRONMENT = {
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "HWLOC_COMPONENTS": "-gl",  # Or else mpirun looks for X displays.
    "NCCL_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
}
OWN_NETWORK = [
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "-",
]
# torchrun would ask DNS for this machine's name, for its logs.
TORCHRUN = (
    "import socket; socket.getfqdn = lambda name='': 'localhost'\n"
    "from torch.distributed.run import main; main()"
)


def torchrun(script, ranks, folder):
    """PyTorch's TCP store listens on every interface, so torchrun keeps its own in a file."""
    meeting = [f"--rdzv-endpoint={folder}/agent{ranks}", "--rdzv-conf=store_type=file"]
    launch = [f"--nproc-per-node={ranks}", "--rdzv-backend=c10d", "--local-addr=127.0.0.1"]
    return [[sys.executable, "-c", TORCHRUN, *meeting, *launch, *script]]


def mpirun(script, ranks, folder):
    """Open MPI listens on every interface, so it gets a network that has only loopback."""
    anywhere = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    this_machine = ["--mca", "plm", "isolated", "--mca", "oob_tcp_if_include", "lo"]
    launch = ["mpirun", *anywhere, *this_machine, "-n", str(ranks)]
    return [[*OWN_NETWORK, *launch, sys.executable, *script]]


def has_own_network():
    """Whether a command can be given a network that has only loopback."""
    if not all(map(shutil.which, ["unshare", "ip"])):
        return False
    return subprocess.run([*OWN_NETWORK, "true"], check=False).returncode == 0


def has_mpirun():
    return bool(shutil.which("ompi_info")) and has_own_network()


def python(script, ranks, folder):
    """The script starts its own ranks."""
    return [[sys.executable, *script]]


def one_each(script, ranks, folder):
    """Each rank is told where to meet the others, and which it is."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    return [[sys.executable, *script, address, str(rank)] for rank in range(ranks)]
