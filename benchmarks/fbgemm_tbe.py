"""Sets up FBGEMM's table-batched embedding (TBE) on a CPU, as the benchmarks' baseline."""

import ctypes
import mmap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import cast

import fbgemm_gpu
import numpy as np
import numpy.typing as npt
import torch
from fbgemm_gpu.split_embedding_configs import SparseType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import EmbeddingLocation
from fbgemm_gpu.split_table_batched_embeddings_ops_inference import (
    IntNBitTableBatchedEmbeddingBagsCodegen,
)
from safetensors.torch import load_file

# Takes int32 ids and offsets, and any weights. It checks their bounds, as it does by default.
Tbe = Callable[[torch.Tensor, torch.Tensor, torch.Tensor | None], torch.Tensor]


def prepare() -> None:
    library = ctypes.CDLL(str(Path(fbgemm_gpu.__file__).with_name("fbgemm.so")))
    has_avx2 = library["_ZN6fbgemm20fbgemmHasAvx2SupportEv"]
    has_avx2.restype = ctypes.c_bool
    library.cpuinfo_initialize()
    if torch.backends.cpu.get_cpu_capability().startswith("AVX") and not has_avx2():
        # Beating its reference kernels would prove nothing.
        raise SystemExit("FBGEMM does not see this CPU's AVX2; set TORCH_USE_RTLD_GLOBAL=1")
    torch.set_num_threads(1)


def read_tables(checkpoint: Path) -> dict[str, torch.Tensor]:
    """Returns the tables sorted by name, as hotrow serves them."""
    return dict(sorted(load_file(checkpoint).items()))


def new_tbe(
    tables: Sequence[torch.Tensor], precision: str, output: str = "fp32", huge_pages: bool = False
) -> Tbe:
    tbe = IntNBitTableBatchedEmbeddingBagsCodegen(
        [("", *table.shape, SparseType(precision), EmbeddingLocation.HOST) for table in tables],
        output_dtype=SparseType(output),
        device="cpu",
    )
    tbe.initialize_weights()
    if huge_pages:
        memory = mmap.mmap(-1, len(tbe.weights_host), flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        memory.madvise(mmap.MADV_HUGEPAGE)
        tbe.weights_host = torch.frombuffer(memory, dtype=torch.uint8)
    for table, (rows, scale_bias) in zip(tables, tbe.split_embedding_weights(), strict=True):
        if precision.startswith("int"):
            bits = int(precision.removeprefix("int"))
            fused = torch.ops.fbgemm.FloatOrHalfToFusedNBitRowwiseQuantizedSBHalf(table, bits)
            rows.copy_(fused[:, :-4])
            scale_bias.copy_(fused[:, -4:])
        else:
            rows.copy_((table.float() if precision == "fp32" else table.half()).view(torch.uint8))
    return cast(Tbe, tbe)


def look_up(tbe: Tbe, lengths: torch.Tensor, ids: torch.Tensor) -> npt.NDArray[np.float32]:
    """Looks up a request as a server receives it, with int32 lengths and int64 ids."""
    with torch.inference_mode():
        offsets = torch.ops.fbgemm.asynchronous_complete_cumsum(lengths)
        return tbe(ids.int(), offsets, None).numpy()
