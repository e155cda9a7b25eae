"""The process that runs one contender. It talks to the harness in lines of JSON."""

import importlib
import importlib.metadata
import json
import os
import sys
import time


def main():
    # Some peers print, so the replies get the real stdout to themselves.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    module, function, arguments, package = json.loads(sys.stdin.readline())
    run = getattr(importlib.import_module(module), function)(**arguments)
    print(json.dumps(package and importlib.metadata.version(package)), file=replies, flush=True)
    for _ in sys.stdin:
        start = time.perf_counter()
        result = run()
        seconds = time.perf_counter() - start
        figure = None if result is None else float(result)
        print(json.dumps([seconds, figure]), file=replies, flush=True)


if __name__ == "__main__":
    main()
