"""Runs code on each rank of a small distributed job, to save checkpoints as a trainer would."""

import subprocess
import sys

_JOB = """
import multiprocessing, os, sys
import torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

count, code = int(sys.argv[1]), sys.argv[2]
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
rendezvous = f"file://{os.getcwd()}/rendezvous-{os.getpid()}"
finished = multiprocessing.Barrier(count, timeout=200)
rank, children = 0, []
for other in range(1, count):
    if rank == 0:
        children.append(os.fork())
        rank = 0 if children[-1] else other
dist.init_process_group("gloo", rendezvous, world_size=count, rank=rank)
mesh = init_device_mesh("cpu", (count,))
exec(code)

# No rank leaves while another needs it, and none shuts Python down under gloo's threads.
finished.wait()
os._exit(rank == 0 and any(os.waitpid(child, 0)[1] for child in children))
"""


def run_on_ranks(count, code, folder="."):
    """The code runs in `folder`. It may use `rank`, `mesh` and what the job above imports."""
    command = [sys.executable, "-c", _JOB, str(count), code]
    subprocess.run(command, cwd=folder, check=True, timeout=300)
