"""Names what is missing for a build, before pip buries that in its output. Any Python 3 runs it."""

import importlib.util
import os
import shlex
import shutil
import sys
import sysconfig

OLDEST = (3, 11)

if sys.version_info < OLDEST:
    found = sys.version.split()[0]
    sys.exit(
        f"ndload needs Python 3.11 or later, and {sys.executable} is {found}. "
        "Name another, as in: make demo PYTHON=python3.12"
    )
compiler = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC") or "cc")[0]
if shutil.which(compiler) is None:
    sys.exit(
        f"ndload needs a C compiler, and there is no {compiler} on the path. Install one "
        "(Debian: apt install gcc; macOS: xcode-select --install), or name it in CC."
    )
if not os.path.exists(os.path.join(sysconfig.get_path("include"), "Python.h")):
    sys.exit("ndload needs Python's header files (Debian: apt install python3-dev).")
if importlib.util.find_spec("ensurepip") is None:
    sys.exit("This Python cannot make a virtual environment (Debian: apt install python3-venv).")
