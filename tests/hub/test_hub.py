"""Downloads, from a hub of the test's own on loopback."""

import hashlib
import os
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlparse

import pytest
from huggingface_hub import hf_hub_download

from tests.support.families import write_funasr_layout
from tests.support.harness import refused, shardvox, train

COMMIT = "0123456789abcdef0123456789abcdef01234567"
TOKEN = "hf_token_of_the_test"
NAMES = ["model.encoder=lab/encoder", "model.decoder=lab/decoder", "train.max_steps=1"]


class Hub(ThreadingHTTPServer):
    """Like the real one it wants a token, and sends weights on to a store. Each first transfer of
    weights breaks off half-way."""

    def __init__(self, root: Path) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.root = root
        self.broken: set[str] = set()
        self.sent = 0
        self.store_saw_token = False


class Handler(BaseHTTPRequestHandler):
    server: Hub

    def answer(self, status: int, headers: dict[str, object]) -> None:
        self.send_response(status)
        for name, value in {"Content-Length": 0, **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def do_GET(self) -> None:
        _, owner, model, _, _, name = urlparse(self.path).path.split("/", 5)
        path = self.server.root / model / name
        has_token = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        self.server.store_saw_token |= owner == "store" and has_token
        if owner != "store" and not has_token:
            return self.answer(401, {})
        if not path.exists():
            return self.answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT})
        data = path.read_bytes()
        etag = f'"{hashlib.sha256(data).hexdigest()}"'
        if owner != "store" and name.endswith(".safetensors"):
            store = f"http://localhost:{self.server.server_port}/store/{model}/-/-/{name}"
            return self.answer(
                302,
                {
                    "Location": store,
                    "X-Repo-Commit": COMMIT,
                    "X-Linked-Etag": etag,
                    "X-Linked-Size": len(data),
                },
            )
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        headers = {
            "Content-Length": len(data) - start,
            "ETag": '"store"' if owner == "store" else etag,
            "X-Repo-Commit": COMMIT,
        }
        self.answer(
            206 if start else 200,
            headers
            | ({"Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"} if start else {}),
        )
        if self.command == "GET":
            breaks = owner == "store" and model not in self.server.broken
            body = data[start : len(data) // 2 if breaks else None]
            if owner == "store":
                self.server.broken.add(model)
                self.server.sent += len(body)
            self.wfile.write(body)
        return None

    do_HEAD = do_GET


@pytest.fixture
def hub(toy: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Hub]:
    with Hub(toy) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for name in list(os.environ):
            if name.startswith("HF_") or name.lower().endswith("_proxy"):
                monkeypatch.delenv(name)
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        yield server
        server.shutdown()


def test_weights_download_once_into_the_standard_cache(toy: Path, tmp_path: Path, hub: Hub) -> None:
    run = train(toy / "lora.toml", tmp_path / "run", *NAMES, ranks=3)
    assert run.losses == pytest.approx(
        train(toy / "lora.toml", tmp_path / "local", NAMES[2]).losses
    )
    assert hub.sent == sum(
        (toy / part / "model.safetensors").stat().st_size for part in ("encoder", "decoder")
    )
    cached = hf_hub_download(
        "lab/decoder", "model.safetensors", cache_dir=tmp_path / "home/hub", local_files_only=True
    )
    assert Path(cached).read_bytes() == (toy / "decoder/model.safetensors").read_bytes()
    assert f"lab/decoder@{COMMIT}" in (run.final / "model.json").read_text()

    assert not hub.store_saw_token
    assert TOKEN not in run.log
    assert not any(
        TOKEN.encode() in path.read_bytes() for path in run.folder.rglob("*") if path.is_file()
    )

    hub.shutdown()
    hub.server_close()
    assert "cached copy is used" in train(toy / "lora.toml", tmp_path / "down", *NAMES).log
    assert (
        "warning"
        not in train(
            toy / "lora.toml", tmp_path / "offline", *NAMES, env={"HF_HUB_OFFLINE": "1"}
        ).log
    )
    assert shardvox("transcribe", run.final, toy / "audio/00000.wav").stdout
    shardvox("export", run.final, tmp_path / "out", "--merge", env={"HF_HUB_OFFLINE": "1"})
    assert (tmp_path / "out/decoder/tokenizer.json").exists()


def test_a_plan_downloads_no_weights(toy: Path, tmp_path: Path, hub: Hub) -> None:
    words, env = ("plan", toy / "lora.toml", "--json"), {"SHARDVOX_CACHE": str(tmp_path / "cache")}
    planned = shardvox(*words, *NAMES, env=env).stdout
    assert planned == shardvox(*words, NAMES[2]).stdout
    assert hub.broken == {"encoder", "decoder"}
    assert not [path for path in tmp_path.rglob("*") if path.suffix in (".safetensors", ".header")]
    assert train(toy / "lora.toml", tmp_path / "run", *NAMES).losses == pytest.approx(
        train(toy / "lora.toml", tmp_path / "local", NAMES[2]).losses
    )


def test_a_proxy_is_used(toy: Path, tmp_path: Path, hub: Hub) -> None:
    env = {"HF_ENDPOINT": "http://hub.invalid", "HTTP_PROXY": os.environ["HF_ENDPOINT"]}
    train(toy / "lora.toml", tmp_path / "run", *NAMES, env=env)
    assert hub.sent > 0


@pytest.mark.parametrize(
    ("env", "saying"),
    [({"HF_TOKEN": ""}, "needs HF_TOKEN"), ({"HF_HUB_OFFLINE": "1"}, "HF_HUB_OFFLINE is set")],
)
def test_a_model_that_cannot_be_had_is_named(
    toy: Path, tmp_path: Path, hub: Hub, env: dict[str, str], saying: str
) -> None:
    assert "lab/encoder" in refused(
        "train",
        toy / "lora.toml",
        f"output_dir={tmp_path}",
        *NAMES,
        saying=saying,
        env=env,
        ranks=2,
    )
    assert hub.sent == 0


def test_funasrs_layout_is_prepared_by_name_and_then_needs_no_network(
    speech_llms: dict, tmp_path: Path, hub: Hub
) -> None:
    folder = speech_llms["fun_asr_nano"]
    hub.root = tmp_path
    write_funasr_layout(folder, tmp_path / "nano")
    words = ["model.pretrained=lab/nano", f"data.index_dir={tmp_path / 'index'}"]
    shardvox("prepare", folder / "run.toml", *words)
    run = train(folder / "run.toml", tmp_path / "run", *words, ranks=2, env={"HF_HUB_OFFLINE": "1"})
    shardvox("export", run.final, tmp_path / "out", env={"HF_HUB_OFFLINE": "1"})
    assert (tmp_path / "out/Qwen3-0.6B/tokenizer.json").exists()
