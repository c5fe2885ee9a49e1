"""A real S3 server, SeaweedFS, on loopback."""

import json
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pyarrow.fs import S3FileSystem

from tests.data import need

KEY, SECRET = "AKIATESTONLYKEY", "test-only-secret-9f3a"
BUCKET = "archive"
_PORTS = [f"-{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]


@contextmanager
def s3_server(folder):
    """The environment in which `s3://archive` is an empty bucket."""
    weed = shutil.which("weed") or shutil.which("weed", path=Path(__file__).parents[1] / ".tools/seaweedfs/bin")
    need(weed, "SeaweedFS: `make services`")
    user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    with ExitStack() as sockets:
        ports = {
            flag: sockets.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for flag in _PORTS
        }
    options = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.volumeSizeLimitMB=64"]
    options += [f"-dir={folder}", "-volume.max=30", "-s3", f"-s3.config={folder}/s3.json", "-s3.port.iceberg=0"]
    options += [f"{flag}={port}" for flag, port in ports.items()]
    endpoint = f"http://127.0.0.1:{ports['-s3.port']}"
    with (folder / "log").open("w") as log:
        server = subprocess.Popen([weed, "server", *options], cwd=folder, stdout=log, stderr=log)
    try:
        _create_bucket(endpoint, server)
        yield {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": "us-east-1",
        }
    finally:
        server.kill()
        server.wait()


def _create_bucket(endpoint, server):
    system = S3FileSystem(
        access_key=KEY, secret_key=SECRET, endpoint_override=endpoint, region="us-east-1", allow_bucket_creation=True
    )
    deadline = time.monotonic() + 90
    while True:
        try:
            return system.create_dir(BUCKET)
        except OSError:
            if server.poll() is not None or time.monotonic() > deadline:
                raise
            time.sleep(0.3)
