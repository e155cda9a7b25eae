"""Serves a folder: `store.py FOLDER ADDRESS`. Each line of input asks for the bytes since."""

import json
import sys

from tests.datasets.remote.serving import serving

with serving(*sys.argv[1:]) as server:
    print(server.url, flush=True)
    for _ in sys.stdin:
        print(json.dumps(server.sent), flush=True)
        server.sent.clear()
