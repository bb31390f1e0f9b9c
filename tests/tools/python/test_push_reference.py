"""The real huggingface_hub against a mock of the hub on loopback."""

import base64
import hashlib
import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import shardvox
from tests.support.harness import Run
from tools.harness.runs import ROOT

pytestmark = pytest.mark.reference


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self) -> None:
        self.send_head(self.requested_file())

    def do_GET(self) -> None:
        if "/resolve/" in self.path:
            return self.answer(self.requested_file())
        hub = self.server
        siblings = [{"rfilename": name} for name in hub.files]
        tags = ["shardvox"] if b"shardvox" in hub.files.get("README.md", b"") else []
        info = {"id": "lab/model", "sha": hub.commit, "private": hub.private, "tags": tags}
        return self.answer(json.dumps({**info, "siblings": siblings}).encode())

    def do_POST(self) -> None:
        hub = self.server
        body = self.rfile.read(int(self.headers["Content-Length"]))
        hub.bodies[self.path] = body
        hub.tokens.add(self.headers["Authorization"])
        repository = f"http://127.0.0.1:{hub.server_port}/lab/model"
        answer = {"url": repository, "commitUrl": f"{repository}/commit/abc", "commitOid": "abc"}
        if "/preupload/" in self.path:
            plain = {"uploadMode": "regular", "shouldIgnore": False}
            answer["files"] = [{"path": f["path"], **plain} for f in json.loads(body)["files"]]
        for line in map(json.loads, body.splitlines() if "/commit/" in self.path else []):
            if line["key"] == "deletedFile":
                del hub.files[line["value"]["path"]]
            elif line["key"] == "file":
                hub.files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
        self.answer(json.dumps(answer).encode())

    def requested_file(self) -> bytes:
        return self.server.files[self.path.split("/", 5)[-1]]

    def send_head(self, content: bytes) -> None:
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("ETag", hashlib.sha1(content).hexdigest())
        self.send_header("X-Repo-Commit", self.server.commit)
        self.end_headers()

    def answer(self, content: bytes) -> None:
        self.send_head(content)
        self.wfile.write(content)


class Hub(ThreadingHTTPServer):
    """One repository, and the last body that each path was sent."""

    def __init__(self, cache: Path) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.bodies, self.tokens, self.private = {}, {}, set(), True
        self.environment = {**os.environ, "HF_ENDPOINT": f"http://127.0.0.1:{self.server_port}"}
        self.environment |= {"HF_TOKEN": "mock", "HF_HUB_DISABLE_XET": "1", "no_proxy": "127.0.0.1"}
        self.environment |= {"HF_HUB_CACHE": str(cache), "PYTHONPATH": str(ROOT / "tools/python")}

    @property
    def commit(self) -> str:
        return hashlib.sha1(repr(self.files).encode()).hexdigest()

    def push(self, folder: Path, *flags: str, status: int = 0) -> subprocess.CompletedProcess[str]:
        script = [sys.executable, "-c", "from shardvox.scripts import push; push()"]
        words = [*script, str(folder), "lab/model", *flags]
        result = subprocess.run(
            words, env=self.environment, capture_output=True, text=True, timeout=60
        )
        assert result.returncode == status, result.stderr
        return result


@pytest.fixture
def hub(tmp_path: Path) -> Iterator[Hub]:
    with Hub(tmp_path / "cache") as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def export(tuned: Run, tmp_path: Path) -> Path:
    return shardvox.export(tuned.final, tmp_path / "export")


def test_a_push_is_private_unless_told_and_a_run_is_not_pushed(
    hub: Hub, tuned: Run, export: Path
) -> None:
    hub.push(tuned.folder, status=2)
    assert not hub.bodies
    hub.private = False
    assert "--public" in hub.push(export, status=2).stderr
    assert not hub.files
    assert json.loads(hub.bodies["/api/repos/create"])["visibility"] == "private"
    assert hub.push(export, "--public").stdout.endswith("/lab/model/commit/abc\n")
    assert hub.tokens == {"Bearer mock"}


@pytest.mark.parametrize("has_receipt", [True, False])
def test_only_what_export_wrote_is_uploaded_and_it_names_no_folder(
    hub: Hub, toy: Path, export: Path, has_receipt: bool
) -> None:
    written = {str(path.relative_to(export)) for path in export.rglob("[!.]*") if path.is_file()}
    (export / "report.html").write_text("with recordings")
    (export / "decoder/.env").write_text("with a token")
    if not has_receipt:  # as an earlier release left it
        (export / ".shardvox-files.json").unlink()
    hub.push(export)
    assert set(hub.files) == written - {"shardvox/speech.bin"} | {".shardvox-pushed.json"}
    assert hub.files["projector.safetensors"] == (export / "projector.safetensors").read_bytes()
    assert not [name for name, content in hub.files.items() if bytes(toy.parent) in content]


def test_a_merged_export_names_no_folder_even_before_a_push(
    toy: Path, tuned: Run, tmp_path: Path
) -> None:
    export = shardvox.export(tuned.final, tmp_path / "merged", merge=True)
    files = [path for path in export.rglob("*") if path.is_file()]
    assert not [path for path in files if bytes(toy.parent) in path.read_bytes()]


def test_a_push_replaces_and_deletes_only_what_a_push_put_there(
    hub: Hub, tuned: Run, export: Path, tmp_path: Path
) -> None:
    hub.files = {"README.md": b"their card", "onnx/model.safetensors": b"theirs"}
    assert "README.md" in hub.push(export, status=2).stderr
    assert hub.files["README.md"] == b"their card"
    hub.push(export, "--overwrite")
    hub.files["decoder/model.safetensors"] = b"added later"
    merged = shardvox.export(tuned.final, tmp_path / "merged", merge=True)
    assert "--overwrite" in hub.push(merged, status=2).stderr
    del hub.files["decoder/model.safetensors"]
    hub.push(merged)
    assert not [name for name in hub.files if "adapter" in name]
    assert hub.files["onnx/model.safetensors"] == b"theirs"
