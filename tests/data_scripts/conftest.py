"""A loopback server that holds the small files, and the command pointed at it."""

import gzip
import hashlib
import re
import sys
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from autoeval.cli.running import run
from data_scripts import digits, picture_digits, uci_digits
from data_scripts.command import app
from data_scripts.repositories import digest_of
from tests.data_scripts.small_domains import MFEAT, REPOSITORIES, github_archive
from tests.data_scripts.small_files import FILES


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self._send_headers()

    def do_GET(self):
        body = self._send_headers()
        if self.server.sent >= self.server.cut_after:
            body = body[: len(body) // 2]
        self.server.sent += len(body)
        self.wfile.write(body)

    def _send_headers(self):
        body = self.server.files.get(self.path[1:], b"")
        asked = self.server.ranges and re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        self.send_response(404 if not body else 206 if asked else 200)
        if asked:
            self.send_header("Content-Range", f"bytes {asked[1]}-{asked[2]}/{len(body)}")
            body = body[int(asked[1]) : int(asked[2]) + 1]
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.sent, server.cut_after, server.ranges = dict(FILES), 0, np.inf, True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def publish(server, monkeypatch):
    """Serves small files as a repository, with their digest, beside a file that should not be read."""

    def serve(repository, files):
        # Tables hold the frozen object itself, so a copy would not reach them.
        monkeypatch.setitem(vars(repository), "digest", digest_of(files))
        server.files[f"{repository.commit}.zip"] = github_archive(repository, files | {"README.md": b"other"})

    return serve


@pytest.fixture
def build(server, tmp_path, monkeypatch):
    """Runs the command with the checksums of our small files, and returns its error, if any."""

    def digest(content):
        return hashlib.sha256(content).hexdigest()

    def pinned(file):
        return replace(file, checksum=f"sha256:{digest(FILES[file.name])}")

    mnist = {n: (digest(FILES[f"{n}.gz"]), digest(gzip.decompress(FILES[f"{n}.gz"]))) for n in digits.MNIST}
    monkeypatch.setattr(digits, "MNIST", mnist)
    monkeypatch.setattr(digits, "USPS", {name: pinned(file) for name, file in digits.USPS.items()})
    for place in [
        (digits, "SVHN"),
        (digits, "SVHN_ANNOTATIONS"),
        (uci_digits, "OPTDIGITS"),
        (picture_digits, "PLATES"),
    ]:
        monkeypatch.setattr(*place, pinned(getattr(*place)))
    for place, (files, _) in REPOSITORIES.items():
        monkeypatch.setattr(*place, replace(getattr(*place), digest=digest_of(files)))
    monkeypatch.setattr(uci_digits, "MFEAT_DIGEST", digest(MFEAT.tobytes()))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def command(*arguments):
        fixed = ["--out", tmp_path / "data", "--mirror", f"http://127.0.0.1:{server.server_port}"]
        monkeypatch.setattr(
            sys, "argv", ["data_scripts", *map(str, [*fixed, "--photographs", 4, *arguments])]
        )
        with pytest.raises(SystemExit) as ended:
            run(app, "data_scripts")
        return ended.value.code

    return command
