"""Noise, rooms, gain and the telephone band, against NumPy and SciPy."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.signal
import soundfile
from safetensors.numpy import load_file

from tests.support.harness import first_is_quick, near, refused, shardvox, train, write_manifest
from tools.harness.runs import run_quietly

RATE = 16000
ALWAYS_NOISY = ["augment.noise_share=1", "augment.snr_db=7"]


def write_noise(path: Path, samples: int, seed: int) -> np.ndarray:
    noise = np.random.default_rng(seed).normal(0, 0.1, samples).astype(np.float32)
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, noise, RATE, subtype="FLOAT", format="WAV")
    return noise


def write_room(path: Path) -> np.ndarray:
    response = np.random.default_rng(5).normal(0, 0.05, 9001) * np.exp(-np.arange(9001) / 2000)
    response[123] = -0.9
    soundfile.write(path, response, RATE, subtype="FLOAT")
    return response


@pytest.fixture
def speech(tmp_path: Path) -> np.ndarray:
    return write_noise(tmp_path / "speech.wav", 12345, seed=0)


def augmented(folder: Path, count: int, *settings: str, kind: str = "changed") -> np.ndarray:
    out = folder / "augmented"
    words = ["shardvox-probe", "augment", str(folder / "speech.wav"), str(count), str(out)]
    run_quietly([*words, *settings])
    return load_file(out)[kind]


def decibels(signal: np.ndarray, other: np.ndarray) -> np.ndarray:
    return 10 * np.log10(np.mean(signal**2, axis=-1) / np.mean(other**2, axis=-1))


@pytest.mark.parametrize("length", [1001, 12346, 50001], ids=["repeated", "as long", "cut"])
def test_noise_is_a_piece_of_its_file_at_the_ratio(
    tmp_path: Path, speech: np.ndarray, length: int
) -> None:
    noise = write_noise(tmp_path / "noise/n.wav", length, seed=1)
    looped = np.resize(noise, length + len(speech) - 1)
    starts = set()
    for mixed in augmented(tmp_path, 7, f"augment.noise={tmp_path / 'noise'}", *ALWAYS_NOISY):
        start = np.argmax(scipy.signal.correlate(looped, mixed - speech, mode="valid"))
        piece = looped[start : start + len(speech)]
        expected = speech + piece * 10 ** ((decibels(speech, piece) - 7) / 20)
        np.testing.assert_allclose(mixed, expected, atol=1e-6)
        starts.add(start)
    assert len(starts) > 1


def test_the_share_and_the_range_of_ratios_hold(tmp_path: Path, speech: np.ndarray) -> None:
    write_noise(tmp_path / "n.wav", 999, seed=1)
    settings = ["augment.noise_share=0.3", "augment.snr_db=[-3,12]"]
    added = augmented(tmp_path, 400, f"augment.noise={tmp_path / 'n.wav'}", *settings) - speech
    ratios = decibels(speech, added[added.any(axis=1)])
    assert len(ratios) == pytest.approx(120, abs=25)
    assert [ratios.min(), ratios.max()] == pytest.approx([-2.75, 11.75], abs=0.25)


def test_silent_noise_adds_nothing(tmp_path: Path, speech: np.ndarray) -> None:
    soundfile.write(tmp_path / "n.wav", np.zeros(999), RATE)
    assert (
        augmented(tmp_path, 1, f"augment.noise={tmp_path / 'n.wav'}", *ALWAYS_NOISY) == speech
    ).all()


def test_a_room_keeps_the_timing_and_the_power(tmp_path: Path, speech: np.ndarray) -> None:
    response = write_room(tmp_path / "room.wav")
    (wet,) = augmented(
        tmp_path, 1, f"augment.rooms={tmp_path / 'room.wav'}", "augment.room_share=1"
    )
    expected = scipy.signal.fftconvolve(speech, response)[123 : 123 + len(speech)]
    np.testing.assert_allclose(wet, expected * 10 ** (decibels(speech, expected) / 20), atol=1e-6)


def test_the_telephone_band_and_gain(tmp_path: Path, speech: np.ndarray) -> None:
    (ours,) = augmented(tmp_path, 1, "augment.telephone_share=1", "augment.gain_db=-6")
    taps = scipy.signal.firwin(257, [300, 3400], pass_zero=False, scale=False, fs=RATE)
    np.testing.assert_allclose(ours, np.convolve(speech, taps, "same") * 10**-0.3, atol=1e-6)


def test_no_speech_is_noise_or_hiss_or_silence(tmp_path: Path, speech: np.ndarray) -> None:
    soundfile.write(tmp_path / "hum.wav", np.full(999, 0.5), RATE)
    sounds = augmented(
        tmp_path, 100, f"augment.noise={tmp_path / 'hum.wav'}", kind="without_speech"
    )
    is_hum, is_silent = (sounds > 0).all(axis=1), ~sounds.any(axis=1)
    assert is_hum.sum() > 60 and is_silent.any()
    assert 0 < np.abs(sounds[~is_hum & ~is_silent]).max() < 0.01


def test_every_way_to_list_noise_gives_the_same(tmp_path: Path, speech: np.ndarray) -> None:
    names = ["noise/a.WAV", "noise/deep/b.wav"]
    for seed, name in enumerate(names, start=1):
        write_noise(tmp_path / name, 20001, seed)
    (tmp_path / "noise/._a.wav").write_text("macOS leaves these")
    (tmp_path / "noise/README").write_text("not audio")
    (tmp_path / "noise/deep/loop").symlink_to(tmp_path / "noise")
    (tmp_path / "list.txt").write_text("\r\n".join(names))
    (tmp_path / "table.csv").write_text("\n".join(["file_name", *names]))
    write_manifest(tmp_path / "nemo.jsonl", [{"audio_filepath": name} for name in names])
    (tmp_path / "kaldi").mkdir()
    (tmp_path / "kaldi/wav.scp").write_text("".join(f"{name} {name}\n" for name in names))

    def mixed(form: str) -> np.ndarray:
        return augmented(tmp_path, 9, f"augment.noise={tmp_path / form}", *ALWAYS_NOISY)

    expected = mixed("noise")
    for form in ("list.txt", "table.csv", "nemo.jsonl", "kaldi"):
        assert (mixed(form) == expected).all(), form
    write_noise(tmp_path / "noise/deep/c.wav", 20001, seed=3)
    assert (mixed("noise") != expected).any()


@pytest.fixture
def everything(tmp_path: Path) -> list[str]:
    write_noise(tmp_path / "noise/short.wav", 3001, seed=1)
    write_noise(tmp_path / "noise/long.wav", 20 * RATE, seed=2)
    write_room(tmp_path / "room.wav")
    settings = [f"augment.noise={tmp_path / 'noise'}", f"augment.rooms={tmp_path / 'room.wav'}"]
    settings += [
        "augment.telephone_share=0.3",
        "augment.gain_db=[-9,3]",
        "augment.speeds=[0.9,1.1]",
    ]
    return [*settings, "augment.no_speech_share=0.2", "augment.hotword_share=0.5"]


@pytest.mark.parametrize("family", first_is_quick(["qwen3_asr", "turbo"]))
def test_any_rank_count_and_a_resume_give_the_same_run(
    speech_llms: dict, whispers: dict, tmp_path: Path, everything: list[str], family: str
) -> None:
    config = {**speech_llms, **whispers}[family] / "run.toml"
    common = ["train.max_steps=4", "model.freeze=[]", "checkpoint.every_steps=2"]
    common += ["window.joined_share=0.4"] if family == "turbo" else []
    alone = train(config, tmp_path / "alone", *common, *everything)
    assert alone.losses != near(train(config, tmp_path / "plain", *common).losses)
    resumed = shutil.copytree(alone.folder, tmp_path / "resumed")
    shutil.rmtree(resumed / "checkpoints/step-00000004")
    shutil.rmtree(resumed / "final")
    run = train(config, resumed, *common, *everything, "zero.stage=3", ranks=3)
    assert "resuming after step 2" in run.log
    assert run.losses == near(alone.losses)


def test_each_change_reaches_training(toy: Path, tmp_path: Path, everything: list[str]) -> None:
    def loss(name: str, *settings: str) -> list[float]:
        return train(toy / "lora.toml", tmp_path / name, *settings, "train.max_steps=1").losses

    plain = loss("plain")
    for number, setting in enumerate(everything[:4]):
        assert loss(str(number), setting) != near(plain), setting


def test_damaged_noise_is_named_and_costs_no_utterance(toy: Path, tmp_path: Path) -> None:
    soundfile.write(tmp_path / "nan.wav", np.full(999, np.nan), RATE, subtype="FLOAT")
    settings = [f"augment.noise={tmp_path / 'nan.wav'}", "train.max_steps=1"]
    message = refused("train", toy / "lora.toml", *settings, saying="nan.wav", cwd=tmp_path)
    assert "train.jsonl" not in message
    run = train(toy / "lora.toml", tmp_path / "run", *settings, "data.max_bad_share=0.001")
    assert run.losses == train(toy / "lora.toml", tmp_path / "plain", settings[1]).losses


def test_the_plan_grows_with_lists_and_no_speech(speech_llms: dict) -> None:
    def activations(*settings: str) -> int:
        config = speech_llms["qwen3_asr"] / "run.toml"
        plan = shardvox("plan", "--json", config, "model.freeze=[]", *settings).stdout
        return json.loads(plan)["activation_bytes"]

    plain = activations()
    assert activations("augment.hotword_share=0.1") > plain
    assert activations("augment.no_speech_share=0.1") > plain


def test_validation_is_not_augmented(toy: Path, tmp_path: Path, everything: list[str]) -> None:
    common = [f"data.valid={toy / 'held.jsonl'}", "train.max_steps=1", "optim.lr=1e-20"]
    runs = {"plain": [], "augmented": everything[:-1]}
    first, second = (
        train(toy / "lora.toml", tmp_path / name, *common, *settings).validations[0]["valid_loss"]
        for name, settings in runs.items()
    )
    assert first == pytest.approx(second, abs=1e-6)


def test_slowed_audio_is_planned_and_split_as_audio_of_that_length(
    toy: Path, tmp_path: Path
) -> None:
    def activations_and_rounds(seconds: int, speed: float) -> tuple[int, int]:
        write_noise(tmp_path / f"{seconds}.wav", seconds * RATE, seed=0)
        manifest = write_manifest(tmp_path / "m", [{"source": f"{seconds}.wav", "target": "a"}] * 8)
        settings = [f"data.train={manifest}", f"augment.speeds={speed}", "train.max_steps=2"]
        settings += ["model.encoder_window=exact", "data.micro_batch_seconds=17"]
        plan = json.loads(shardvox("plan", "--json", toy / "lora.toml", *settings).stdout)
        trace = tmp_path / "trace.json"
        train(toy / "lora.toml", tmp_path / f"{seconds}-{speed}", *settings, f"train.trace={trace}")
        events = json.loads(trace.read_text())["traceEvents"]
        return plan["activation_bytes"], sum(event["name"] == "the loss" for event in events)

    slowed = activations_and_rounds(4, speed=0.5)
    assert slowed == activations_and_rounds(8, speed=1)
    assert (activations_and_rounds(4, speed=1)[1], slowed[1]) == (2, 4)


@pytest.mark.parametrize(
    ("setting", "saying"),
    [
        ("augment.snr_db=5", "need augment.noise"),
        ("augment.room_share=1", "needs augment.rooms"),
        ("augment.gain_db=[6,-6]", "the lower bound first"),
        ("augment.hotword_share=0.5", "put {hotwords} in model.prompt"),
        ("augment.noise=empty", "holds no utterances"),
        ("augment.noise=absent", "absent"),
        ("augment.rooms=silent.wav", "no impulse response"),
        ("augment.rooms=broken", "cannot read the audio in"),
    ],
)
def test_augmentation_that_cannot_work_is_refused(
    toy: Path, tmp_path: Path, setting: str, saying: str
) -> None:
    soundfile.write(tmp_path / "silent.wav", np.zeros(999), RATE)
    (tmp_path / "empty").mkdir()
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/room.wav").write_text("not audio")
    refused("train", toy / "lora.toml", setting, saying=saying, cwd=tmp_path)
