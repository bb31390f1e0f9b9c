"""Downloads, from a hub of the test's own on loopback."""

import contextlib
import hashlib
import os
import re
import shutil
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

import pytest
from huggingface_hub import hf_hub_download

from tests.support.families import write_funasr_layout
from tests.support.harness import command, edit_json, near, refused, shardvox, train, wait_until

COMMIT = "0123456789abcdef0123456789abcdef01234567"
NEXT_COMMIT = COMMIT[::-1]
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
        self.commits: dict[str, Path] = {}  # the roots of those after COMMIT; `main` is the last
        self.requests = 0
        self.intercept: Callable[[Handler], bool] = lambda request: False  # True if it answered


class Handler(BaseHTTPRequestHandler):
    server: Hub

    def answer(self, status: int, headers: dict[str, object]) -> None:
        self.send_response(status)
        for name, value in {"Content-Length": 0, **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def wants_weights(self) -> bool:
        return self.command == "GET" and "/store/" in self.path

    def send_body(self, body: bytes, size: int, **headers: object) -> bool:
        """From the file's start, whatever range was asked for."""
        self.answer(200, {"Content-Length": size, **headers})
        self.wfile.write(body)
        return True

    def do_GET(self) -> None:
        self.server.requests += 1
        if self.server.intercept(self):
            return None
        _, owner, model, _, revision, name = urlparse(self.path).path.split("/", 5)
        roots = {COMMIT: self.server.root, **self.server.commits}
        commit = list(roots)[-1] if revision == "main" else revision
        path = roots[commit] / model / name
        has_token = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        self.server.store_saw_token |= owner == "store" and has_token
        if owner != "store" and not has_token:
            return self.answer(401, {})
        if not path.exists():
            return self.answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        data = path.read_bytes()
        git_hash = hashlib.sha1(b"blob %d\0" % len(data) + data)
        etag = f'"{(git_hash if name.endswith(".json") else hashlib.sha256(data)).hexdigest()}"'
        if owner != "store" and name.endswith(".safetensors"):
            store = f"http://localhost:{self.server.server_port}/store/{model}/-/{commit}/{name}"
            return self.answer(
                302,
                {
                    "Location": store,
                    "X-Repo-Commit": commit,
                    "X-Linked-Etag": etag,
                    "X-Linked-Size": len(data),
                },
            )
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        headers = {
            "Content-Length": len(data) - start,
            "ETag": '"store"' if owner == "store" else etag,
            "X-Repo-Commit": commit,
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
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for name in list(os.environ):
            if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_")) or name.lower().endswith(
                "_proxy"
            ):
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


def test_a_notice_about_a_model_is_given_once(own_toy: Path, hub: Hub) -> None:
    edit_json(own_toy / "decoder/config.json", attention_dropout=0.1)
    hub.root = own_toy
    log = shardvox("prepare", own_toy / "lora.toml", *NAMES).stderr
    assert log.count("sets attention_dropout") == 1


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


@pytest.fixture
def steady_hub(hub: Hub) -> Hub:
    """One whose transfers do not break off."""
    hub.broken.update(["encoder", "decoder"])
    return hub


def prepare(toy: Path, **options: Any) -> str:
    """Fetches the decoder, and returns the log."""
    words = ["model.decoder=lab/decoder", f"data.train={toy / 'held.jsonl'}"]
    return shardvox("prepare", toy / "lora.toml", *words, **options).stderr


def weights_of(toy: Path) -> bytes:
    return (toy / "decoder/model.safetensors").read_bytes()


def cached_weights(folder: Path) -> list[bytes]:
    return [path.read_bytes() for path in folder.rglob("model.safetensors")]


def partial_files(folder: Path) -> list[Path]:
    return list(folder.rglob("*.incomplete"))


@pytest.mark.parametrize("source", ["folder", "mirror"])
def test_a_resume_keeps_its_commit_when_main_has_moved(
    toy: Path, tmp_path: Path, steady_hub: Hub, monkeypatch: pytest.MonkeyPatch, source: str
) -> None:
    config, out = toy / "lora.toml", tmp_path / "run"
    words = ["model.decoder=lab/decoder", f"data.train={toy / 'held.jsonl'}"]
    if source == "mirror":
        if shutil.which("rclone") is None:
            pytest.skip("rclone is not installed")
        monkeypatch.setenv("RCLONE_CONFIG", "/dev/null")
        monkeypatch.setenv("RCLONE_CONFIG_STORE_TYPE", "local")
        words.append(f"checkpoint.mirror=store:{tmp_path / 'mirror'}")
    train(config, out, *words, "train.max_steps=1")
    moved = shutil.copytree(toy / "decoder", tmp_path / "next/decoder")
    edit_json(moved / "config.json", rms_norm_eps=1.0)
    steady_hub.commits[NEXT_COMMIT] = moved.parent
    if source == "mirror":  # a fresh machine
        shutil.rmtree(out)
        shutil.rmtree(tmp_path / "home")

    resumed = train(config, out, *words, "train.max_steps=2", ranks=2 if source == "folder" else 1)
    assert f"the run keeps lab/decoder@{COMMIT}" in resumed.log
    assert f"lab/decoder@{COMMIT}" in (resumed.final / "model.json").read_text()
    assert resumed.losses == near(
        train(config, tmp_path / "local", words[1], "train.max_steps=2").losses
    )
    assert not list(tmp_path.rglob(NEXT_COMMIT))
    if source == "folder":
        new = train(config, tmp_path / "new", *words, "train.max_steps=0")
        assert f"lab/decoder@{NEXT_COMMIT}" in (new.final / "model.json").read_text()


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json"])
def test_a_damaged_download_is_fetched_again_and_never_cached(
    toy: Path, tmp_path: Path, steady_hub: Hub, name: str
) -> None:
    sound = (toy / "decoder" / name).read_bytes()
    damaged = [sound[:-1] + b" "] * 3

    def damage(request: Handler) -> bool:
        if request.command != "GET" or not request.path.endswith(name) or not damaged:
            return False
        return request.send_body(damaged.pop(), len(sound))

    steady_hub.intercept = damage
    assert f"{name} of lab/decoder did not match its hash" in prepare(toy, status=2)
    assert not list(tmp_path.rglob(name)) + partial_files(tmp_path)
    assert f"{name} of lab/decoder arrived damaged" in prepare(toy)
    assert [path.read_bytes() for path in tmp_path.rglob(name)] == [sound]


def test_hosts_that_share_a_cache_but_no_locks_each_have_a_partial_file(
    toy: Path, tmp_path: Path, steady_hub: Hub
) -> None:
    """Each has its own .locks folder, so flock succeeds for both, as where it is faked."""
    (shared := tmp_path / "shared").mkdir()
    hosts = [tmp_path / "first", tmp_path / "second"]
    for host in hosts:
        host.mkdir()
        (host / "models--lab--decoder").symlink_to(shared)
    seen: list[Path] = []
    both_asking = threading.Barrier(2, lambda: seen.extend(partial_files(shared)), timeout=60)

    def hold(request: Handler) -> bool:
        if request.wants_weights():
            both_asking.wait()
        return False

    steady_hub.intercept = hold
    with ThreadPoolExecutor() as pool:
        logs = list(pool.map(lambda host: prepare(toy, env={"HF_HUB_CACHE": str(host)}), hosts))
    assert len(seen) == 2
    assert "damaged" not in "".join(logs)
    assert (cached_weights(shared), partial_files(shared)) == ([weights_of(toy)], [])


def test_a_killed_download_goes_on_and_leaves_no_partial_file(
    toy: Path, tmp_path: Path, steady_hub: Hub
) -> None:
    weights, killed = weights_of(toy), threading.Event()
    half = len(weights) // 2

    def stall(request: Handler) -> bool:
        if killed.is_set() or not request.wants_weights():
            return False
        request.send_body(weights[:half], len(weights))
        return killed.wait(60)

    steady_hub.intercept = stall
    with subprocess.Popen(command("prepare", toy / "lora.toml", NAMES[1])) as job:
        blob = f"home/hub/*/blobs/{hashlib.sha256(weights).hexdigest()}.*"
        wait_until(lambda: [path.stat().st_size for path in tmp_path.glob(blob)] == [half])
        job.kill()
    killed.set()
    prepare(toy)
    assert steady_hub.sent == len(weights) - half
    assert (cached_weights(tmp_path), partial_files(tmp_path)) == ([weights], [])


def test_a_cached_model_waits_for_a_silent_hub_once_and_for_a_busy_one_never(
    toy: Path, tmp_path: Path, steady_hub: Hub
) -> None:
    words = ["prepare", toy / "lora.toml", *NAMES]
    shardvox(*words)
    steady_hub.intercept = lambda request: request.answer(429, {"Retry-After": 500}) is None
    log = shardvox(*words).stderr
    assert "cached copy is used" in log
    assert "trying again" not in log

    # Another program's cache does not record which files a model lacks.
    for folder in list(tmp_path.glob("home/hub/*/.no_exist")):
        shutil.rmtree(folder)
    ended = threading.Event()
    steady_hub.intercept, steady_hub.requests = lambda request: ended.wait(60), 0
    log = shardvox(*words, env={"HF_HUB_ETAG_TIMEOUT": "2"}).stderr
    ended.set()
    assert "waiting up to 2 s for the hub" in log
    assert log.count("cached copy is used") == 2
    assert steady_hub.requests == 1


def test_too_many_requests_are_waited_out_for_as_long_as_the_hub_asks(
    toy: Path, tmp_path: Path, steady_hub: Hub
) -> None:
    refusals: dict[str, list[dict[str, object]]] = {
        "HEAD": [{"RateLimit": '"resolvers";r=0;t=0', "Retry-After": 9}, {"Retry-After": 0}],
        "GET": [{"Retry-After": formatdate(0, usegmt=True)}],
    }
    times = []

    def limit(request: Handler) -> bool:
        times.append(time.monotonic())
        if not refusals[request.command]:
            return False
        request.answer(429, refusals[request.command].pop(0))
        return True

    steady_hub.intercept = limit
    assert re.findall(r"429; trying again in (\d+) s", prepare(toy)) == ["1", "0", "0"]
    assert times[1] - times[0] >= 1
    assert cached_weights(tmp_path) == [weights_of(toy)]


@pytest.mark.parametrize(("seconds", "requests"), [(0, 6), (3600, 1)])
def test_a_hub_that_stays_busy_is_given_up(
    toy: Path, hub: Hub, seconds: int, requests: int
) -> None:
    hub.intercept = lambda request: request.answer(429, {"Retry-After": seconds}) is None
    assert "turns away requests for lab/decoder as too many" in prepare(toy, status=2)
    assert hub.requests == requests


def test_a_server_that_ignores_range_is_asked_from_the_start_and_not_for_ever(
    toy: Path, tmp_path: Path, hub: Hub
) -> None:
    weights = weights_of(toy)
    length = len(weights) // 2

    def ignore_range(request: Handler) -> bool:
        if not request.wants_weights():
            return False
        with contextlib.suppress(ConnectionError):  # a client that wanted a range hangs up
            request.send_body(weights[:length], len(weights), **{"Retry-After": 0})
        return True

    hub.intercept = ignore_range
    log = prepare(toy, status=2)
    assert (log.count("trying again"), cached_weights(tmp_path)) == (5, [])
    length = len(weights)
    assert "trying again" not in prepare(toy)
    assert (cached_weights(tmp_path), partial_files(tmp_path)) == ([weights], [])


def test_the_older_variables_of_huggingface_hub(toy: Path, tmp_path: Path, steady_hub: Hub) -> None:
    env = {
        "HF_TOKEN": "",
        "HUGGING_FACE_HUB_TOKEN": TOKEN,
        "HUGGINGFACE_HUB_CACHE": str(tmp_path / "older"),
    }
    prepare(toy, env=env)
    assert cached_weights(tmp_path / "older") == [weights_of(toy)]
    assert "needs HF_TOKEN" in prepare(toy, status=2, env={"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"})
    steady_hub.requests = 0
    assert "TRANSFORMERS_OFFLINE is set" in prepare(
        toy, status=2, env={"TRANSFORMERS_OFFLINE": "1"}
    )
    assert steady_hub.requests == 0


@pytest.mark.parametrize("env", [{"HF_TOKEN": ""}, {"HF_HUB_OFFLINE": "1"}])
def test_a_mistyped_folder_that_looks_like_a_hub_name(
    toy: Path, tmp_path: Path, hub: Hub, env: dict[str, str]
) -> None:
    (tmp_path / "lab/decoder-2").mkdir(parents=True)
    log = prepare(toy, status=2, env=env, cwd=tmp_path)
    assert "lab/decoder is not a folder here (did you mean lab/decoder-2?)" in log


@pytest.mark.parametrize("kind", ["adapter", "merged", "composed"])
def test_an_export_is_the_same_model_by_its_hub_name(
    speech_llms: dict, toy: Path, hub: Hub, tmp_path: Path, kind: str
) -> None:
    config = toy / "lora.toml" if kind == "composed" else speech_llms["qwen3_asr"] / "run.toml"
    settings = ["model.prompt=Say {audio}:", "decode.max_tokens_per_second=2"]
    settings += ["lora.rank=2"] * (kind != "composed")
    run = train(config, tmp_path / "run", *settings, "train.max_steps=2")
    hub.root = tmp_path
    shardvox("export", run.final, tmp_path / "tuned", *["--merge"] * (kind != "adapter"))
    clip = toy / "audio/00000.wav"
    assert (
        shardvox("transcribe", "lab/tuned", clip, ranks=2).stdout
        == shardvox("transcribe", run.final, clip).stdout
    )


def test_an_offline_export_is_complete_or_refused(
    speech_llms: dict, toy: Path, hub: Hub, tmp_path: Path
) -> None:
    folder = speech_llms["qwen2_audio"]
    hub.root, offline = folder, {"HF_HUB_OFFLINE": "1"}
    shardvox("transcribe", "lab/model", toy / "audio/00000.wav", "decode.max_tokens_per_second=0")
    refused("export", "lab/model", tmp_path / "out", saying="chat_template.jinja", env=offline)
    run = train(
        folder / "run.toml", tmp_path / "run", "model.pretrained=lab/model", "train.max_steps=1"
    )
    shardvox("export", run.final, tmp_path / "out", "--merge", env=offline)
    assert set(os.listdir(folder / "model")) <= set(os.listdir(tmp_path / "out"))


def test_an_expired_token_does_not_hide_a_public_model(toy: Path, hub: Hub) -> None:
    words, expired = ["prepare", toy / "lora.toml", *NAMES], {"HF_TOKEN": "hf_expired"}
    refused(*words, saying="may have expired", env=expired)

    def serve_the_anonymous(request: Handler) -> bool:
        if "Authorization" not in request.headers and "/store/" not in request.path:
            request.headers["Authorization"] = f"Bearer {TOKEN}"
        return False

    hub.intercept = serve_the_anonymous
    assert shardvox(*words, env=expired).stderr.count("is read without it") == 1
