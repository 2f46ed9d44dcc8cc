"""A real S3 server on loopback, which can be stopped and started again."""

import http.client
import os
import subprocess
from pathlib import Path

ACCESS_KEY, SECRET_KEY = "tester", "not-a-secret"
BUCKET = "runs"


class Minio:
    def __init__(self, program, folder, port):
        self.endpoint = f"http://127.0.0.1:{port}"
        self._program, self._folder, self._port = program, Path(folder), port
        self._process = None
        # A folder in the data directory is a bucket.
        (self._folder / "data" / BUCKET).mkdir(parents=True)

    def start(self):
        settings = {
            "MINIO_ROOT_USER": ACCESS_KEY,
            "MINIO_ROOT_PASSWORD": SECRET_KEY,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_CALLHOME_ENABLE": "off",
        }
        flags = ["--quiet", "--address", f"127.0.0.1:{self._port}", "--certs-dir", "certs"]
        self._process = subprocess.Popen(
            [self._program, "server", *flags, "data"],
            cwd=self._folder,
            env=os.environ | settings,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )

    def ready(self):
        assert self._process.poll() is None, "MinIO has exited"
        connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=5)
        try:
            connection.request("GET", "/minio/health/cluster")
            return connection.getresponse().status == 200
        except OSError:
            return False
        finally:
            connection.close()

    @property
    def running(self):
        return self._process is not None and self._process.poll() is None

    def stop(self):
        self._process.kill()
        self._process.wait()
