"""Times contenders side by side: each in a process of its own, taking turns.

A suite is a module in `benchmarks.suites`. Its docstring is its title and method, and `cases()`
yields a `Case` for each row. Peers' interpreters import the suite too, so it imports ndload and
the peers inside functions only.
"""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.peers import WORK, python_for

ROOT = Path(__file__).parent.parent


@dataclass
class Contender:
    """One library with one choice of settings. Of those that share a name, the best counts.

    `prepare(**inputs, **settings)` is not timed. It returns the function that is, which does the
    work once and returns None, or how many units (batches, edges, ...) to divide its time by.
    """

    name: str
    environment: str
    prepare: Callable
    settings: dict = field(default_factory=dict)
    package: str | None = None  # the distribution whose version is reported


@dataclass
class Case:
    """One piece of work. The first contender's name is the one the others are compared with."""

    title: str
    contenders: list[Contender]
    inputs: Callable[[], dict] = dict  # makes any input files; returns JSON-able arguments
    rounds: int = 5
    fresh: bool = False  # a new process for every round, and no warm-up
    timed: bool = True  # False: the function returns the figure itself, lower being better
    unit: str = "s"


def cached(name, write):
    """Return the path of an input file, which `write(path)` makes the first time."""
    path = WORK / "inputs" / name
    done = path.with_name(path.name + ".done")
    if not done.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write(path)
        done.touch()
    return str(path)


class Worker:
    """A process that has prepared one contender and runs it on request."""

    def __init__(self, contender, inputs):
        self.name = contender.name
        function = contender.prepare
        job = [function.__module__, function.__name__, inputs | contender.settings]
        self.process = subprocess.Popen(
            [python_for(contender.environment), "-m", "benchmarks.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=ROOT,
            env=os.environ | {"DGLBACKEND": "pytorch", "PYTHONWARNINGS": "ignore"},
        )
        self.version = self.ask([*job, contender.package])

    def ask(self, message):
        print(json.dumps(message), file=self.process.stdin, flush=True)
        reply = self.process.stdout.readline()
        if not reply:
            sys.exit(f"{self.name} failed with status {self.process.wait()}")
        return json.loads(reply)

    def run(self, timed):
        seconds, result = self.ask("run")
        return seconds / (result or 1) if timed else result

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.communicate()


def measure(case):
    """Return the rounds of each name's best settings, and the version of each package."""
    inputs = case.inputs()
    samples = [[] for _ in case.contenders]
    versions = {}
    processes, runs = (case.rounds, 1) if case.fresh else (1, case.rounds)
    for _ in range(processes):
        with ExitStack() as stack:
            workers = [stack.enter_context(Worker(each, inputs)) for each in case.contenders]
            for worker, contender in zip(workers, case.contenders, strict=True):
                if contender.package:
                    versions[contender.package] = worker.version
                if not case.fresh:
                    worker.run(case.timed)
            for _ in range(runs):
                for worker, own in zip(workers, samples, strict=True):
                    own.append(worker.run(case.timed))
    figures = {}
    for contender, own in zip(case.contenders, samples, strict=True):
        figures[contender.name] = min(own, figures.get(contender.name, own), key=statistics.median)
    return figures, versions
