"""hotrow's stored rows equal those of FBGEMM's and PyTorch's converters."""

import subprocess

import fbgemm_gpu  # noqa: F401 (registers torch.ops.fbgemm)
import pytest
import torch
from safetensors.torch import save_file
from serving import BUILD


def awkward_table(dim):
    """Many magnitudes and offsets, constant rows, and values that fall between two codes."""
    generator = torch.Generator().manual_seed(dim)
    noise = torch.randn(6000, dim, generator=generator)
    magnitudes = 10 ** torch.linspace(-9, 3, 6000).unsqueeze(1)
    offsets = torch.randn(6000, 1, generator=generator)
    ties = torch.randint(0, 511, (500, dim), generator=generator) / 2
    ties[:, 0], ties[:, 1] = 0, 255
    constants = torch.linspace(-2, 2, 401).unsqueeze(1).expand(-1, dim)
    return torch.cat([noise * magnitudes, noise * magnitudes + offsets, ties, constants])


def stored_rows(table, precision, folder):
    save_file({"t": table}, folder / "t.safetensors")
    command = [BUILD / "tests" / "dump_rows", folder / "t.safetensors", "t", precision]
    data = bytearray(subprocess.check_output(command))
    return torch.frombuffer(data, dtype=torch.uint8).view(len(table), -1)


@pytest.mark.parametrize("source", [torch.float32, torch.float16])
@pytest.mark.parametrize("dim", [8, 24, 128])
@pytest.mark.parametrize("bits", [8, 4, 2])
def test_scales_biases_and_codes_equal_sbhalf(bits, dim, source, tmp_path):
    table = awkward_table(dim).to(source)
    theirs = torch.ops.fbgemm.FloatOrHalfToFusedNBitRowwiseQuantizedSBHalf(table, bits)
    ours = stored_rows(table, f"int{bits}", tmp_path)

    size = dim * bits // 8
    trailer = (size + 3) // 4 * 4
    assert torch.equal(
        ours[:, trailer : trailer + 4].contiguous().view(torch.float16),
        theirs[:, size:].contiguous().view(torch.float16),
    )

    def planes(rows):
        return [rows[:, :size] >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)]

    # FBGEMM's bytes hold neighbouring columns; hotrow's hold one from each part of the row.
    assert torch.equal(torch.cat(planes(ours), 1), torch.stack(planes(theirs), 2).flatten(1))


def test_fp8_codes_equal_fbgemms(tmp_path):
    table = awkward_table(16).clamp(-240, 240)  # FBGEMM saturates there, and hotrow scales.
    theirs = torch.ops.fbgemm.FloatToHFP8Quantized(table, 4, 7, 240.0)
    assert torch.equal(stored_rows(table, "fp8", tmp_path), theirs)


@pytest.mark.parametrize(("precision", "dtype"), [("fp16", torch.half), ("bf16", torch.bfloat16)])
def test_narrow_floats_equal_torchs(precision, dtype, tmp_path):
    table = awkward_table(16)
    assert torch.equal(stored_rows(table, precision, tmp_path).view(dtype), table.to(dtype))
