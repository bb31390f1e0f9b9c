"""NF4 against the library that defines it."""

import subprocess
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

pytestmark = pytest.mark.reference


def test_nf4_codes_and_scales_are_bitsandbytes(tmp_path: Path) -> None:
    from bitsandbytes.functional import quantize_4bit

    torch.manual_seed(0)
    weight = (torch.randn(576, 1536) * torch.rand(576, 1)).bfloat16().float()
    save_file({"weight": weight}, tmp_path / "weight.safetensors")
    ours = subprocess.check_output(
        ["shardvox-probe", "nf4", tmp_path / "weight.safetensors"], timeout=60
    )
    groups = torch.frombuffer(bytearray(ours), dtype=torch.uint8).view(-1, 144)
    codes, state = quantize_4bit(weight, blocksize=64, quant_type="nf4")
    assert torch.equal(groups[:, 128:].contiguous().view(torch.float32).flatten(), state.absmax)
    assert torch.equal(groups[:, :128].flatten(), codes.flatten())
