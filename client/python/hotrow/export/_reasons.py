"""Why a kind of table is refused, and what to do instead."""

PROCESSORS = (
    "the server cannot run feature processors; export the plain weighted collection, and send the "
    "processors' weights with each request"
)
SHARED_MAX_NORM = (
    "with max_norm it changes the rows that it looks up, and those are also used elsewhere, so the "
    "model's answers depend on what it was asked before; apply the norm to the weights, and remove "
    "max_norm"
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
ONE_RANK = (
    "this is one rank's file of a sharded model, and holds only that rank's part of the tensor; "
    "save the model with torch.distributed.checkpoint, and name that folder"
)
TRAINING_TBE = (
    "it is a training TBE; copy its weights to an EmbeddingBagCollection or an inference TBE"
)
PREPACKED = "its rows are prepacked by PyTorch; export the float module, and pass `precision`"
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
