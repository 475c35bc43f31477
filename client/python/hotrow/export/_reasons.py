"""Why a kind of table is refused, and what to do instead."""

import shlex
from collections.abc import Sequence

PROCESSORS = (
    "the server cannot run feature processors; export the plain weighted collection, and send the "
    "processors' weights with each request"
)
UNSORTED_COLLISIONS = (
    "of the managed-collision modules, the server reproduces only the sorted "
    "MCHManagedCollisionModule; export the collection inside it alone, and send it mapped ids"
)
TRAINING_PRUNING = (
    "the server cannot reproduce in-training pruning's address lookup; export the collection "
    "inside it alone, and send it mapped ids"
)
SHARDED = (
    "it is sharded; save it with torch.distributed.checkpoint, and give that folder to "
    "`python -m hotrow.export`"
)
TRAINING_TBE = (
    "it is a training TBE; copy its weights to an EmbeddingBagCollection or an inference TBE"
)
PREPACKED = "its rows are prepacked by PyTorch; export the float module, and set `precision`"
LOOSE_COLLISIONS = (
    "it maps ids outside a managed-collision embedding collection, so the server would not; put it "
    "in one, or export the collection alone and send it mapped ids"
)
SEVERAL_RANKS = (
    "its managed collisions were trained on several ranks, each with its own spare row for unseen "
    "ids, and the server has one; say what such ids get, with --unknown-ids error, zero or last_row"
)
UNKNOWN_MODULE = (
    "it may hold tables or change their answers, and hotrow does not know how; export a dict of "
    "the embedding modules that the server is to replace"
)


def for_metadata(keys: Sequence[str]) -> str:
    if any(key.startswith("DCP_") for key in keys):
        return (
            "it is one shard of a distributed checkpoint, whose tensors may be parts of tables; "
            "save it with HuggingFaceStorageWriter(path, save_distributed=True, "
            "enable_consolidation=True), which joins the shards, and name the joined file"
        )
    flags = " ".join(f"--ignore {shlex.quote(key)}" for key in keys)
    return f"if that has no bearing on the tables, pass {flags}"
