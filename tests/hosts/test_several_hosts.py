"""torchrun on several hosts, each a network namespace. `make test-hosts` runs this, as root.

The hosts and the store are joined by a bridge, and have no route to anywhere else.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from ndload.cli.main import main
from tests.datasets.remote.serving import write_shard
from tests.integration.launchers.commands import TORCHRUN

HERE = Path(__file__).parent
SAMPLES, SHARDS, SAMPLE_BYTES = 16384, 16, 8192
LAST_STEP = 65  # of 128, and 5 steps after a checkpoint
STORE = 9  # Hosts are numbered by the last part of their address.


def namespace(host):
    return f"ndload-{os.getpid()}-{host}"


def address(host):
    return f"10.77.0.{host}"


def ip(command):
    return subprocess.run(["ip", *command.split()], check=True, stdout=subprocess.PIPE).stdout


def start(host, *arguments, **options):
    environment = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    environment |= {"GLOO_SOCKET_IFNAME": "eth0", "OMP_NUM_THREADS": "1"}
    environment["PYTHONPATH"] = str(HERE.parent.parent)
    command = ["ip", "netns", "exec", namespace(host), sys.executable, *map(str, arguments)]
    return subprocess.Popen(command, env=environment, text=True, **options)


def kill(host):
    for pid in ip(f"netns pids {namespace(host)}").split():
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(pid), signal.SIGKILL)


@pytest.fixture
def network():
    hub = namespace(STORE)
    with contextlib.ExitStack() as stack:
        for host in (STORE, 1, 2, 3, 4):
            ip(f"netns add {(own := namespace(host))}")
            stack.callback(ip, f"netns delete {own}")
            stack.callback(kill, host)
            if host == STORE:
                ip(f"-n {hub} link add eth0 type bridge")
            else:
                ip(f"-n {hub} link add port{host} type veth peer name eth0 netns {own}")
                ip(f"-n {hub} link set port{host} master eth0 up")
            ip(f"-n {own} address add {address(host)}/24 dev eth0")
            ip(f"-n {own} link set eth0 up")
            ip(f"-n {own} link set lo up")
        yield


@pytest.mark.timeout(600)
def test_two_hosts_lose_one_and_resume_on_three(network, tmp_path):
    (served := tmp_path / "served").mkdir()
    for part, numbers in enumerate(np.arange(SAMPLES).reshape(SHARDS, -1).tolist()):
        write_shard(served / f"{part}.tar", numbers, SAMPLE_BYTES)
    main(["index", str(served)])
    size = sum(path.stat().st_size for path in served.glob("*.tar"))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    store = start(STORE, HERE / "store.py", served, address(STORE), **pipes)
    url = store.stdout.readline().strip() + f"/{{0..{SHARDS - 1}}}.tar"

    def launch(hosts, *last_step):
        meeting = [f"--master-addr={address(hosts[0])}", f"--master-port={29500 + len(hosts)}"]
        common = ["-c", TORCHRUN, *meeting, f"--nnodes={len(hosts)}", "--nproc-per-node=2"]
        job = [HERE / "job.py", url, size // 4, tmp_path]
        return [
            start(host, *common, f"--node-rank={node}", *job, tmp_path / f"cache{host}", *last_step)
            for node, host in enumerate(hosts)
        ]

    def finish(hosts):
        """Check what each host fetched and keeps. Return every rank's steps."""
        print(file=store.stdin, flush=True)
        sent, steps = json.loads(store.stdout.readline()), []
        for node, host in enumerate(hosts):
            logs = [tmp_path / f"{2 * len(hosts)}-{rank}.log" for rank in (2 * node, 2 * node + 1)]
            own = [json.loads(line) for log in logs for line in log.read_text().splitlines()]
            share = size * sum(len(samples) for _, samples in own) / SAMPLES
            kept = sum(path.stat().st_size for path in tmp_path.glob(f"cache{host}/*/pieces/*"))
            ratio = sent[address(host)] / share
            print(f"host {host} of {hosts} fetched {ratio:.2f} times its share")
            assert ratio <= 1.3 and kept <= size // 4
            steps += own
        return steps

    agents = launch([1, 2], LAST_STEP)
    while not (tmp_path / "ready").exists():
        assert all(agent.poll() is None for agent in agents)
        time.sleep(0.1)
    kill(2)
    assert all(agent.wait() != 0 for agent in agents)
    saved, _ = json.loads((tmp_path / "checkpoint.json").read_text())
    assert 0 < saved < LAST_STEP
    before = [samples for step, samples in finish([1, 2]) if step <= saved]

    assert [agent.wait() for agent in launch([1, 3, 4])] == [0, 0, 0]
    after = [samples for _, samples in finish([1, 3, 4])]
    assert sorted(np.concatenate(before + after).tolist()) == list(range(SAMPLES))
    store.communicate()
