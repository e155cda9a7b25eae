import os

import pytest

from ndload._base import machine

SRUN = {"SLURM_STEP_NUM_TASKS": "16", "SLURM_PROCID": "9", "SLURM_STEP_TASKS_PER_NODE": "8(x2)"}
MPI = {"OMPI_COMM_WORLD_SIZE": "4", "OMPI_COMM_WORLD_RANK": "3", "OMPI_COMM_WORLD_LOCAL_SIZE": "4"}
TORCHRUN = {"WORLD_SIZE": "8", "RANK": "5", "LOCAL_WORLD_SIZE": "4"}
BATCH_SCRIPT = {"SLURM_NTASKS": "8", "SLURM_PROCID": "0", "SLURM_NTASKS_PER_NODE": "8"}


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """Returns a function that writes the files of this process's control groups."""
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "OWN_CGROUPS", tmp_path / "own")

    def write(own, files):
        for name, text in (files | {"own": own}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")

    machine._core_quota.cache_clear()
    yield write
    machine._core_quota.cache_clear()


def run_with(monkeypatch, variables, own_cores=1, launchers_cores=1):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    counts = {0: own_cores, os.getppid(): launchers_cores}
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(counts[pid]), raising=False)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, (1, 0)),
        (TORCHRUN, (8, 5)),
        (SRUN, (16, 9)),
        (MPI, (4, 3)),
        ({"PMI_SIZE": "2", "PMI_RANK": "1"}, (2, 1)),
        (BATCH_SCRIPT, (1, 0)),
        (SRUN | TORCHRUN, (8, 5)),
        (SRUN | MPI, (4, 3)),
        ({"WORLD_SIZE": "2"}, (2, None)),
    ],
)
def test_the_innermost_launcher_gives_the_ranks(monkeypatch, variables, expected):
    run_with(monkeypatch, variables)
    assert machine.world()[:2] == expected


@pytest.mark.parametrize(
    ("variables", "own", "launchers", "expected"),
    [
        ({}, 4, 4, 4),
        ({}, 2, 64, 2),
        (TORCHRUN, 16, 16, 4),
        (TORCHRUN, 2, 2, 1),
        (BATCH_SCRIPT, 64, 64, 64),
        (SRUN | {"SLURM_CPUS_PER_TASK": "8"}, 8, 8, 8),
        (SRUN | {"SLURM_CPUS_ON_NODE": "32"}, 32, 32, 4),
        (SRUN | TORCHRUN | {"SLURM_CPUS_PER_TASK": "32"}, 32, 32, 8),
        (MPI, 6, 24, 6),
        (MPI, 12, 24, 6),
    ],
)
def test_ranks_divide_only_the_cores_that_they_share(
    monkeypatch, cgroups, variables, own, launchers, expected
):
    run_with(monkeypatch, variables, own, launchers)
    assert machine.cores() == expected
    assert machine.default_threads() == (0 if expected == 1 else min(expected, 8))


@pytest.mark.parametrize(
    ("own", "files"),
    [
        (
            "0::/job/step",
            {
                "job/cpu.max": "1200000 100000",
                "job/step/cpu.max": "max 100000",
                "job/memory.max": "8000",
                "job/step/memory.max": "max",
            },
        ),
        (
            "4:cpu,cpuacct:/job\n3:memory:/job/step",
            {
                "cpu,cpuacct/cpu.cfs_quota_us": "-1",
                "cpu,cpuacct/cpu.cfs_period_us": "50000",
                "cpu,cpuacct/job/cpu.cfs_quota_us": "1200000",
                "cpu,cpuacct/job/cpu.cfs_period_us": "100000",
                "memory/job/memory.limit_in_bytes": "8000",
            },
        ),
    ],
)
def test_limits_of_enclosing_control_groups_count(monkeypatch, cgroups, own, files):
    cgroups(own, files)
    run_with(monkeypatch, TORCHRUN, 64, 64)
    assert (machine.cores(), machine.memory()) == (3, 2000)
