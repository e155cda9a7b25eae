"""Builds the kernels with AddressSanitizer and UBSan, and fuzzes them or runs pytest on them."""

import argparse
import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent.parent
# A copy of the project, so that the ordinary build is left alone.
COPY = ROOT / "build" / "sanitized"
SANITIZE = "-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer"


def build():
    skip = shutil.ignore_patterns("__pycache__", "*.so", "*.c")
    for name in "tests", "examples", "docs", "benchmarks":
        shutil.rmtree(COPY / name, ignore_errors=True)
    for name in "ndload", "tests", "examples", "docs", "benchmarks":
        if (ROOT / name).exists():
            shutil.copytree(ROOT / name, COPY / name, ignore=skip, dirs_exist_ok=True)
    for name in "setup.py", "pyproject.toml", "README.md", "LICENSE":
        shutil.copy2(ROOT / name, COPY)
    print("Building with sanitizers", flush=True)
    # CFLAGS replaces Python's own, among them -fwrapv, which would hide signed overflows.
    environment = os.environ | {"CFLAGS": SANITIZE, "LDFLAGS": SANITIZE}
    command = [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"]
    subprocess.run(command, cwd=COPY, env=environment, check=True, stdout=subprocess.DEVNULL)


def run_sanitized(arguments):
    # Python was not linked with the runtime, and that needs libstdc++ to catch C++ exceptions.
    libraries = [
        subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so.6")
    ]
    environment = os.environ | {
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1:abort_on_error=1",
        "UBSAN_OPTIONS": "print_stacktrace=1:abort_on_error=1",
        "PYTHONMALLOC": "malloc",  # Python's own pools would hide small overruns.
        "PYTHONPATH": str(COPY),
        "NDLOAD_SANITIZED": "1",
    }
    return subprocess.call([sys.executable, *arguments], cwd=COPY, env=environment)


def fuzz(targets, seconds, seed):
    from tests.fuzz.engine import TARGETS, trials

    for name in targets or TARGETS:
        path = Path.cwd() / f"{name}.input"
        print(f"{name}: seed {seed}; if it fails, the input is {path}", flush=True)
        # Processor time, so that a busy machine does not shorten the run.
        deadline, outcomes = time.process_time() + seconds, [0, 0]
        for accepted in trials(name, seed, path):
            outcomes[accepted] += 1
            if time.process_time() > deadline:
                break
        print(f"{name}: {outcomes[True]} inputs accepted, {outcomes[False]} refused", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", help="NAME of each target_NAME.py (default: all)")
    parser.add_argument(
        "--seconds", type=float, default=20, help="of processor time, for each target"
    )
    parser.add_argument("--seed", type=int, default=random.randrange(2**32))
    parser.add_argument("--pytest", nargs=argparse.REMAINDER, help="run pytest with these instead")
    arguments = parser.parse_args()
    if os.environ.get("NDLOAD_SANITIZED"):
        return fuzz(arguments.targets, arguments.seconds, arguments.seed)
    build()
    if arguments.pytest is not None:
        # With pytest's default capture, a sanitizer's report would die with the process.
        return run_sanitized(["-m", "pytest", "--capture=sys", *arguments.pytest])
    return run_sanitized(["-m", "tests.fuzz", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
