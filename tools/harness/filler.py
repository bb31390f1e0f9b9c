"""Made-up weights and clips for a model that is described by its shapes. It needs no package."""

import json
import math
import random
import struct
import wave
from pathlib import Path

Clip = tuple[float, str]  # its seconds and its transcript

SAMPLE_RATE = 16000
SAMPLE_BYTES = 2
CLIP_SECONDS = 10
TRANSCRIPT = " ".join(["open the gate close it now one two three"] * 3)
# The workload of the launch counts: a step is twelve of this one clip.
WORKLOAD = [(float(CLIP_SECONDS), TRANSCRIPT)]
WORKLOAD_REPEATS = 4800
WORKLOAD_BATCH_SIZE = 12
BF16_BYTES = 2
SIGN_BIT = 0x80
MOST_DRAWN = 1 << 26  # values; a larger tensor repeats them
BF16_ONE = b"\x80\x3f"
# The recipes whose launches are counted. The first is that of configs/qwen3_asr.toml.
RECIPES = {
    "LoRA with dropout": ['model.freeze=["*"]', "lora.rank=16", "lora.dropout=0.05"],
    "LoRA": ['model.freeze=["*"]', "lora.rank=16"],
    "Everything trains": ["model.freeze=[]"],
}
# In a step's matrix products, for the 0.6B shape and twelve clips. The dry GPU counts the same
# with and without fused ops, and a test holds it to that. Attention and convolutions come on top.
STEP_FLOP = {"LoRA with dropout": 4.8525e12, "LoRA": 4.8525e12, "Everything trains": 8.1085e12}


def random_bf16(name: str, shape: list[int]) -> bytes:
    """Ones for a norm's weight. Otherwise near 1 / sqrt(inputs), so that activations stay sane."""
    count = math.prod(shape)
    if len(shape) == 1 and name.endswith("weight"):
        return BF16_ONE * count
    # A value's high byte has its sign and all but the last bit of its exponent, so one step of
    # that byte is a factor of four.
    inputs = count // shape[0] if len(shape) > 1 else count
    exponent = BF16_ONE[1] - math.ceil(math.log(math.sqrt(inputs), 4))
    values = bytearray(random.Random(name).randbytes(BF16_BYTES * min(count, MOST_DRAWN)))
    values[1::2] = values[1::2].translate(
        bytes(exponent | (byte & SIGN_BIT) for byte in range(256))
    )
    return (bytes(values) * math.ceil(BF16_BYTES * count / len(values)))[: BF16_BYTES * count]


def write_weights(folder: Path, zeros: bool) -> None:
    """Zeros make a sparse file, which is enough where nothing is computed."""
    shapes = json.loads((folder / "shapes.json").read_text())
    entries, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + BF16_BYTES * math.prod(shape)
        entries[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    unfinished = folder / "weights.part"  # a check that runs out of time must leave no half file
    with unfinished.open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        if zeros:
            file.truncate(file.tell() + end)
        else:
            file.writelines(random_bf16(name, shape) for name, shape in shapes.items())
    unfinished.rename(folder / "model/model.safetensors")


def write_clips(folder: Path, clips: list[Clip], repeats: int = 1) -> Path:
    """Noise of these lengths, the same on every machine. Returns its manifest."""
    rows = []
    for index, (seconds, text) in enumerate(clips):
        noise = random.Random(index).randbytes(SAMPLE_BYTES * int(seconds * SAMPLE_RATE))
        with wave.open(str(folder / f"{index}.wav"), "wb") as clip:
            clip.setparams((1, SAMPLE_BYTES, SAMPLE_RATE, 0, "NONE", ""))
            clip.writeframes(noise)
        rows.append(json.dumps({"source": f"{index}.wav", "target": text}) + "\n")
    manifest = folder / "train.jsonl"
    manifest.write_text("".join(rows * repeats))
    return manifest


def write_corpus(folder: Path, clips: list[Clip], repeats: int = 1) -> Path:
    """Returns a config that trains the folder's model on these clips."""
    write_clips(folder, clips, repeats)
    (folder / "run.toml").write_text(
        'model.pretrained = "model"\ndata.train = "train.jsonl"\n'
        f'data.batch_size = {WORKLOAD_BATCH_SIZE}\ntrain.precision = "bf16"\n'
    )
    return folder / "run.toml"


def fill(folder: Path, zeros: bool) -> Path:
    write_weights(folder, zeros)
    return write_corpus(folder, WORKLOAD, WORKLOAD_REPEATS)
