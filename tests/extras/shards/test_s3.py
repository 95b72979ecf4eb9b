"""Against a real S3-compatible server, SeaweedFS, on this machine's loopback address."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from makers import QUICK, command, free_ports, image_folders, metrics, packed, same_weights, script_line

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("weed"), reason="needs SeaweedFS")]

PAUSING = """
import os, time
from lightning import Callback

class Pause(Callback):
    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == 3:
            open("paused", "w").close()
            while not os.path.exists("stopped"):
                time.sleep(0.05)
"""
UPLOAD = """
import os, s3fs, time
storage = s3fs.S3FileSystem()
for _ in range(90):
    try:
        storage.makedirs("bucket", exist_ok=True)
        # File by file: after a try that got halfway, a recursive put would copy the folder into the one that exists.
        for name in os.listdir("shards"):
            storage.put_file(f"shards/{name}", f"bucket/set/{name}")
        break
    except Exception:
        time.sleep(1)
else:
    raise SystemExit("the server never answered")
"""


class Server:
    def __init__(self):
        names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
        ports = dict(zip(names, free_ports(len(names)), strict=True))
        keys = [{"accessKey": "made-up", "secretKey": "made-up-too"}]
        Path("s3.json").write_text(
            json.dumps({"identities": [{"name": "test", "credentials": keys, "actions": ["Admin"]}]})
        )
        Path("weed").mkdir()
        self.line = [
            *("weed", "server", "-dir=weed", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
            *("-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=16", "-volume.max=30"),
            *(
                "-volume.minFreeSpace=0",
                "-volume.preStopSeconds=0",
                "-filer.localSocket=f.sock",
                "-s3.localSocket=s.sock",
            ),
            *(f"-{name}={port}" for name, port in ports.items()),
        ]
        self.client = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")} | {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
            "AWS_ACCESS_KEY_ID": "made-up",
            "AWS_SECRET_ACCESS_KEY": "made-up-too",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_MAX_ATTEMPTS": "1",
            "no_proxy": "127.0.0.1",
        }

    def start(self):
        with open("weed.log", "a") as log:
            self.process = subprocess.Popen(self.line, stdout=log, stderr=log)

    def stop(self):
        self.process.kill()
        self.process.wait()


def wait_for(condition, run):
    deadline = time.monotonic() + 120
    while not condition():
        assert run.poll() is None and time.monotonic() < deadline, Path("run.log").read_text()[-2000:]
        time.sleep(0.1)


def test_training_outlasts_a_restart_of_the_server_in_mid_epoch():
    image_folders(counts=(150, 150)), packed("--shard_mb", 0.3), Path("mine.py").write_text(PAUSING)
    line = ["--config", "configs/shards.yaml", "--data.batch_size", 8, "--data.shuffle_buffer", 32, *QUICK]
    command("train", *line, "--data.root", "shards", "--out", "local")
    server, run = Server(), None
    server.start()
    try:
        subprocess.run([sys.executable, "-c", UPLOAD], env=server.client, check=True, timeout=150)
        line += ["--data.root", "s3://bucket/set", "--trainer.callbacks", "mine.Pause", "--out", "run"]
        with open("run.log", "w") as log:
            run = subprocess.Popen(script_line("train", *line), env=server.client, stdout=log, stderr=log)
        wait_for(Path("paused").exists, run)
        server.stop()
        Path("stopped").touch()
        wait_for(lambda: "Trying again" in Path("run.log").read_text(), run)
        server.start()
        assert run.wait(200) == 0, Path("run.log").read_text()[-2000:]
    finally:
        server.stop()
        if run:
            run.kill()
    assert same_weights("local", "run") and metrics("local") == metrics("run")
