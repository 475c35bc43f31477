"""Keeps the wrappers that training puts around a module out of its tables' names.

The server has the same rule in tables/formats/discovery.cc.
"""

# The attributes in which torch.compile, FSDP, activation checkpointing and TorchRec's
# DistributedModelParallel keep the module that they wrap.
ATTRIBUTES = (
    "_orig_mod",
    "_fsdp_wrapped_module",
    "_checkpoint_wrapped_module",
    "_dmp_wrapped_module",
)


def without_wrappers(key: str) -> str:
    """Returns the key that a tensor, or the path that a module, has in the unwrapped model."""
    *path, last = key.split(".")
    parts = [*(part for part in path if part not in ATTRIBUTES), last]
    # DistributedDataParallel's attribute is also an ordinary word, so only its usual place counts.
    while parts[0] == "module" and parts[1:] not in ([], ["weight"]):
        del parts[0]
    return ".".join(parts)
