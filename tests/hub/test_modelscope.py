"""Downloads from a server on loopback that answers as ModelScope does."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlparse

import pytest

from tests.support.harness import near, refused, shardvox, train

NAME = "some-one/toy-0.1B"
CACHED = "models/some-one--toy-0.1B/snapshots/master"


class Handler(BaseHTTPRequestHandler):
    server: "ModelScope"

    def do_GET(self) -> None:
        hub, url = self.server, urlparse(self.path)
        query = {key: values[0] for key, values in parse_qs(url.query).items()}
        resource = url.path.removeprefix(f"/api/v1/models/{NAME}/")
        if hub.token and f"m_session_id={hub.token}" not in self.headers.get("Cookie", ""):
            return self.send_error(403)
        if query.get("Revision") not in ("master", "v1.0"):
            return self.send_error(404)
        if resource == "repo/files":
            files = [
                {"Path": name, "Type": "blob", "Size": len(data), "Sha256": sha256(data)}
                for name, data in hub.files.items()
            ]
            body = json.dumps({"Code": 200, "Data": {"Files": files}}).encode()
        elif resource == "repo" and query.get("FilePath") in hub.files:
            hub.downloads.append(query["FilePath"])
            body = hub.files[query["FilePath"]]
            body = body[::-1] if query["FilePath"] == hub.damaged else body
        else:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class ModelScope(ThreadingHTTPServer):
    def __init__(self, model: Path, home: Path) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.files = {path.name: path.read_bytes() for path in model.iterdir()}
        self.downloads: list[str] = []
        self.token = ""
        self.damaged = ""
        self.cache = home / "cache"
        self.env = {
            "MODELSCOPE_ENDPOINT": f"http://127.0.0.1:{self.server_port}",
            "MODELSCOPE_CACHE": str(self.cache),
            "MODELSCOPE_HOME": str(home / "credentials"),
            "MODELSCOPE_API_TOKEN": "",
            "MODELSCOPE_DOWNLOAD_INTRA_CLOUD": "false",  # or the client asks where it runs
            "no_proxy": "127.0.0.1",
        }

    def handle_error(self, *_: object) -> None:
        """A client that wants only a header hangs up early."""


@pytest.fixture
def hub(toy: Path, tmp_path: Path) -> Iterator[ModelScope]:
    with ModelScope(toy / "decoder", tmp_path) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def first_loss(toy: Path, out: Path, decoder: str | Path, **options: object) -> list[float]:
    settings = [f"model.decoder={decoder}", "train.max_steps=1"]
    return train(toy / "full.toml", out, *settings, **options).losses


def test_ranks_download_once_and_the_cache_then_serves_without_the_hub(
    toy: Path, hub: ModelScope, tmp_path: Path
) -> None:
    expected = first_loss(toy, tmp_path / "local", toy / "decoder")
    assert first_loss(toy, tmp_path / "a", f"ms://{NAME}", env=hub.env, ranks=2) == near(expected)
    assert sorted(hub.downloads) == sorted(set(hub.downloads))
    assert (hub.cache / CACHED / "model.safetensors").exists()
    hub.shutdown()
    hub.server_close()
    words = ["transcribe", tmp_path / "a/final", toy / "audio/00000.wav"]
    log = shardvox(*words, "decode.max_tokens_per_second=0", env=hub.env).stderr
    assert log.count("the cached copy is used") == 1


def test_a_plan_takes_only_headers_and_a_revision_has_its_own_folder(
    toy: Path, hub: ModelScope
) -> None:
    shardvox("plan", toy / "full.toml", f"model.decoder=ms://{NAME}@v1.0", env=hub.env)
    cached = {path.name for path in (hub.cache / CACHED).with_name("v1.0").iterdir()}
    assert "config.json" in cached
    assert "model.safetensors" not in cached


def test_an_older_clients_folder_is_used(toy: Path, hub: ModelScope, tmp_path: Path) -> None:
    shutil.copytree(toy / "decoder", hub.cache / "hub/models/some-one/toy-0___1B")
    assert first_loss(toy, tmp_path / "run", f"ms://{NAME}", env=hub.env)
    assert hub.downloads == []


def with_other_values(weights: bytes) -> bytes:
    """Of the same size, as another revision's are."""
    return weights[:-4] + bytes(4)


def test_a_cached_file_that_is_not_the_hubs_is_fetched_again(
    toy: Path, hub: ModelScope, tmp_path: Path
) -> None:
    cached = shutil.copytree(toy / "decoder", hub.cache / CACHED) / "model.safetensors"
    cached.write_bytes(with_other_values(cached.read_bytes()))
    for name in ("first", "second"):
        first_loss(toy, tmp_path / name, f"ms://{NAME}", env=hub.env)
    assert hub.downloads == ["model.safetensors"]
    assert cached.read_bytes() == hub.files["model.safetensors"]


def test_an_older_clients_folder_of_another_revision_is_neither_used_nor_changed(
    toy: Path, hub: ModelScope, tmp_path: Path
) -> None:
    old = shutil.copytree(toy / "decoder", hub.cache / "hub/models/some-one/toy-0___1B")
    (old / ".mv").write_text("Revision:v0.9,CreatedAt:1700000000")
    weights = hub.files["model.safetensors"]
    hub.files["model.safetensors"] = with_other_values(weights)
    first_loss(toy, tmp_path / "run", f"ms://{NAME}@v1.0", env=hub.env)
    assert "model.safetensors" in hub.downloads
    assert (old / "model.safetensors").read_bytes() == weights

    # The hub has neither of these, so only the folder's own note tells them apart.
    plan = ["plan", toy / "full.toml"]
    refused(*plan, f"model.decoder=ms://{NAME}@v9", env=hub.env, saying="does not offer")
    shardvox(*plan, f"model.decoder=ms://{NAME}@v0.9", env=hub.env)


def test_a_token_a_wrong_name_and_a_damaged_file(toy: Path, hub: ModelScope) -> None:
    def prepare(name: str) -> list[str | Path]:
        return ["prepare", toy / "full.toml", f"model.decoder=ms://{name}"]

    refused(*prepare("../up"), env=hub.env, saying="not a name on ModelScope")
    refused(*prepare(f"{NAME}@v9"), env=hub.env, saying="does not offer")
    hub.token, hub.damaged = "secret", "model.safetensors"
    refused(*prepare(NAME), env=hub.env, saying="MODELSCOPE_API_TOKEN")
    env = {**hub.env, "MODELSCOPE_API_TOKEN": "secret"}
    refused(*prepare(NAME), env=env, saying="did not match its hash")
    assert not list((hub.cache / CACHED).glob("model.*"))


def client_download(hub: ModelScope) -> Path:
    code = f"import modelscope; print(modelscope.snapshot_download({NAME!r}))"
    env = {**os.environ, **hub.env}
    found = subprocess.run(
        [sys.executable, "-c", code], env=env, capture_output=True, text=True, timeout=120
    )
    assert found.returncode == 0, found.stderr
    return Path(found.stdout.splitlines()[-1])


@pytest.mark.reference
@pytest.mark.parametrize("first", ["shardvox", "modelscope"])
def test_shardvox_and_the_real_client_find_each_others_cache(
    toy: Path, hub: ModelScope, tmp_path: Path, first: str
) -> None:
    hub.token = hub.env["MODELSCOPE_API_TOKEN"] = "secret"
    if first == "modelscope":
        client_download(hub)
    assert first_loss(toy, tmp_path / "run", f"ms://{NAME}", env=hub.env)
    assert client_download(hub) == hub.cache / CACHED
    assert sorted(hub.downloads) == sorted(hub.files)
