"""Installs the extras and libraries that `make test` uses, as far as this Python has wheels."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

WITH_FRAMEWORKS = ("hf", "pyg", "torch")  # `make test-integration` installs these.


def install(requirements, *options):
    command = [sys.executable, "-m", "pip", "install", "--quiet", *options, *requirements]
    return subprocess.run(command).returncode == 0


settings = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text("utf-8"))
wanted = list(settings["dependency-groups"]["compare"])
for extra, requirements in settings["project"]["optional-dependencies"].items():
    if extra not in WITH_FRAMEWORKS:
        wanted += requirements

if not install(wanted, "--only-binary", ":all:"):
    missing = [each for each in wanted if not install([each], "--only-binary", ":all:")]
    print(f"These have no wheel here, so the tests that need them will be skipped: {missing}")
    if missing and os.environ.get("CI"):
        sys.exit("CI must run every test.")
