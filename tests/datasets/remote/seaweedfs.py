"""SeaweedFS's S3 server on loopback, for the tests and the benchmarks."""

import contextlib
import json
import socket
import subprocess
import tempfile
import time
from pathlib import Path

KEY, SECRET, REGION = "dummy", "dummy-" + "secret", "eu-west-1"
BUCKET = "bucket"
START_SECONDS = 120


def options_for(port):
    """Return s3fs's settings for the server at `port`."""
    keys = {"key": KEY, "secret": SECRET, "client_kwargs": {"region_name": REGION}}
    return {"endpoint_url": f"http://127.0.0.1:{port}"} | keys


def free_ports(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


@contextlib.contextmanager
def seaweedfs(program):
    """Run `weed` with one empty bucket, and yield its S3 port. It checks requests' signatures."""
    parts = "master", "volume", "filer", "s3"
    names = [f"{part}.{port}" for part in parts for port in ("port", "port.grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    user = {"name": "user", "credentials": [{"accessKey": KEY, "secretKey": SECRET}]}
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "w+") as log:
        users = {"identities": [user | {"actions": ["Admin", "Read", "Write", "List"]}]}
        Path(folder, "users.json").write_text(json.dumps(users))
        settings = ports | {
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "dir": folder,
            "volume.max": 32,  # A bucket takes seven at once, and so does the server's own log.
            "filer.localSocket": f"{folder}/filer",
            "s3": "true",
            "s3.config": f"{folder}/users.json",
            "s3.localSocket": f"{folder}/s3",
            "s3.port.iceberg": 0,
        }
        command = [program, f"-logdir={folder}", "server"]
        command += [f"-{name}={value}" for name, value in settings.items()]
        # It reads settings from its folder, its user's, and the environment.
        with subprocess.Popen(command, cwd=folder, env={"HOME": folder}, stderr=log) as server:
            try:
                wait_for(server, ports["s3.port"], Path(log.name))
                system_at(ports["s3.port"]).mkdir(BUCKET)
                yield ports["s3.port"]
            finally:
                server.kill()
                for part in parts:  # No setting moves these.
                    name = f"seaweedfs-{part}-grpc-{ports[f'{part}.port.grpc']}.sock"
                    Path("/tmp", name).unlink(missing_ok=True)


def system_at(port):
    import s3fs

    return s3fs.S3FileSystem(**options_for(port), skip_instance_cache=True)


def wait_for(server, port, log):
    deadline = time.monotonic() + START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)
    raise RuntimeError(f"SeaweedFS did not start:\n{log.read_text()[-2000:]}")
