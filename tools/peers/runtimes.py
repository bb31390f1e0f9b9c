"""Other people's runtimes, each loaded with a model and then asked for the transcripts of files."""

import base64
import contextlib
import importlib.util
import io
import json
import os
import socket
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import faster_whisper
import numpy as np
import soundfile
import soxr
import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

from tools.harness.runs import run_quietly

Transcriber = Callable[[list[Path]], list[str]]
RATE = 16000
BATCH = 16
MOST_TOKENS = 128
THREADS = len(os.sched_getaffinity(0))
SERVER_SECONDS = 600


def read_audio(path: Path) -> np.ndarray:
    audio, rate = soundfile.read(path, dtype="float32")
    return audio if rate == RATE else soxr.resample(audio, rate, RATE)


def in_batches(decode: Transcriber) -> Transcriber:
    """Of like lengths, so that batch-mates end together."""

    def transcribe(files: list[Path]) -> list[str]:
        ordered = sorted(files, key=lambda file: soundfile.info(file).duration)
        texts: dict[Path, str] = {}
        with torch.inference_mode():
            for first in range(0, len(ordered), BATCH):
                batch = ordered[first : first + BATCH]
                texts.update(zip(batch, decode(batch)))
        return [texts[file].strip() for file in files]

    return transcribe


def search_options(beams: int) -> dict[str, Any]:
    """As Shardvox searches."""
    return {"num_beams": beams, "early_stopping": beams > 1, "max_new_tokens": MOST_TOKENS}


def transformers_whisper(name: str | Path, language: str, beams: int) -> Transcriber:
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name, dtype=torch.float32)
    processor = transformers.WhisperProcessor.from_pretrained(name)

    def decode(files: list[Path]) -> list[str]:
        audio = [read_audio(file) for file in files]
        features = processor(audio, sampling_rate=RATE, return_tensors="pt").input_features
        ids = model.generate(features, language=language, **search_options(beams))
        return list(processor.batch_decode(ids, skip_special_tokens=True))

    return in_batches(decode)


def transformers_voxtral(folder: Path, beams: int) -> Transcriber:
    model = transformers.VoxtralForConditionalGeneration.from_pretrained(folder)
    extractor = transformers.AutoFeatureExtractor.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    def decode(files: list[Path]) -> list[str]:
        audio = [read_audio(file) for file in files]
        mel = extractor(audio, sampling_rate=RATE, max_length=60 * RATE, return_tensors="pt")
        features = torch.stack(mel.input_features.chunk(2, dim=2), 1).flatten(0, 1)
        prompts = torch.tensor([model.config.prompt_ids] * len(files))
        ids = model.generate(input_ids=prompts, input_features=features, **search_options(beams))
        return list(tokenizer.batch_decode(ids[:, prompts.size(1) :], skip_special_tokens=True))

    return in_batches(decode)


def transformers_composed(folder: Path, beams: int) -> Transcriber:
    """An export with its load.py, whose decoder is given a batch of prompts."""
    spec = importlib.util.spec_from_file_location("load", folder / "load.py")
    assert spec is not None and spec.loader is not None
    loader = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(loader)
    model = loader.SpeechLlm(folder)
    stop = model.tokenizer.convert_tokens_to_ids(model.recipe["stop_token"])

    def decode(files: list[Path]) -> list[str]:
        prompts = [model.prompt(str(file))[0] for file in files]
        masks = [torch.ones(len(prompt), dtype=torch.long) for prompt in prompts]
        ids = model.decoder.generate(
            inputs_embeds=pad_sequence(prompts, batch_first=True, padding_side="left"),
            attention_mask=pad_sequence(masks, batch_first=True, padding_side="left"),
            eos_token_id=stop,
            pad_token_id=stop,
            **search_options(beams),
        )
        return list(model.tokenizer.batch_decode(ids, skip_special_tokens=True))

    return in_batches(decode)


def convert_for_faster_whisper(merged: Path, out: Path) -> Path:
    copied = ["--copy_files", "tokenizer.json", "preprocessor_config.json"]
    run_quietly(["ct2-transformers-converter", f"--model={merged}", f"--output_dir={out}", *copied])
    return out


def load_faster_whisper(folder: Path, precision: str) -> Any:
    return faster_whisper.WhisperModel(
        str(folder), device="cpu", compute_type=precision, cpu_threads=THREADS
    )


def faster_whisper_clips(
    folder: Path, language: str, beams: int, precision: str = "float32"
) -> Transcriber:
    """Its pipeline batches the clips of one recording, so it is given them as one."""
    pipeline = faster_whisper.BatchedInferencePipeline(load_faster_whisper(folder, precision))

    def decode(files: list[Path]) -> list[str]:
        clips = [read_audio(file) for file in files]
        ends = (np.cumsum([len(clip) for clip in clips]) / RATE).tolist()
        segments, _ = pipeline.transcribe(
            np.concatenate(clips),
            language=language,
            beam_size=beams,
            batch_size=BATCH,
            max_new_tokens=MOST_TOKENS,
            clip_timestamps=[{"start": a, "end": b} for a, b in zip([0, *ends], ends)],
        )
        return [segment.text for segment in segments]

    return in_batches(decode)


def faster_whisper_long(folder: Path, language: str) -> Transcriber:
    """With its own defaults, but greedy."""
    model = load_faster_whisper(folder, "float32")

    def transcribe(file: Path) -> str:
        segments, _ = model.transcribe(read_audio(file), language=language, beam_size=1)
        return "".join(segment.text for segment in segments).strip()

    return lambda files: [transcribe(file) for file in files]


def whisper_cpp(folder: Path, language: str, *options: str) -> Transcriber:
    """Greedy, and otherwise with its own defaults."""

    def transcribe(files: list[Path]) -> list[str]:
        with tempfile.TemporaryDirectory() as work:
            waves = [f"{work}/{index}.wav" for index in range(len(files))]
            for wave, file in zip(waves, files):
                soundfile.write(wave, read_audio(file), RATE)
            words = ["whisper-cli", "-m", str(folder / "ggml-model.bin"), "-l", language, "-otxt"]
            words.append("--no-flash-attn")  # on a CPU that is many times slower
            run_quietly([*words, "-t", str(THREADS), "-bs", "1", *options, *waves])
            texts = [Path(f"{wave}.txt").read_text(errors="replace") for wave in waves]
        return [" ".join(text.split()) for text in texts]

    return transcribe


def ask_llama_server(address: str, file: Path) -> str:
    wave = io.BytesIO()
    soundfile.write(wave, read_audio(file), RATE, format="WAV", subtype="FLOAT")
    audio = {"data": base64.b64encode(wave.getvalue()).decode(), "format": "wav"}
    message = {"role": "user", "content": [{"type": "input_audio", "input_audio": audio}]}
    body = {"messages": [message], "temperature": 0, "max_tokens": MOST_TOKENS}
    request = urllib.request.Request(
        f"{address}/v1/chat/completions",
        json.dumps(body).encode(),
        {"Content-Type": "application/json"},
    )
    with open_on_loopback(request) as answer:
        return str(json.load(answer)["choices"][0]["message"]["content"]).strip()


def open_on_loopback(request: urllib.request.Request | str) -> Any:
    past_proxies = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return past_proxies.open(request, timeout=SERVER_SECONDS)


def wait_until_serving(address: str, server: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + SERVER_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(urllib.error.URLError), open_on_loopback(f"{address}/health"):
            return
        time.sleep(0.1)
    raise RuntimeError("llama-server did not start")


@contextlib.contextmanager
def llama_server(command: list[str], folder: Path) -> Iterator[str]:
    """Gives its address, on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        host, port = probe.getsockname()
    address = f"http://{host}:{port}"
    options = ["--host", host, "--port", str(port), "-t", str(THREADS), "--log-verbosity", "1"]
    with subprocess.Popen([*command, *options], cwd=folder) as server:
        try:
            wait_until_serving(address, server)
            yield address
        finally:
            server.kill()


@contextlib.contextmanager
def llama_cpp(folder: Path) -> Iterator[Transcriber]:
    """With a batch of requests at a time."""
    words = ["llama-server", "-m", "model.gguf", "--mmproj", "mmproj.gguf", "--jinja"]
    words += ["-np", str(BATCH), "-c", str(BATCH * 512)]
    with llama_server(words, folder) as address, ThreadPoolExecutor(BATCH) as pool:
        yield lambda files: list(pool.map(lambda file: ask_llama_server(address, file), files))
