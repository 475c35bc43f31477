"""What a saved state dict or training checkpoint holds."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from hotrow.export._saved_list import SavedList
from hotrow.export._tensors import TensorLike

# The key of a module's non-tensor state. An empty tensor takes its place, so that the check for
# unexpected tensors sees it.
EXTRA_STATE = "_extra_state"


@dataclass(frozen=True)
class SavedState:
    """A thing's key is the names of the dicts around it, and its own, with dots between."""

    tensors: dict[str, TensorLike] = field(default_factory=dict)
    # The names of the dicts around each tensor, if the format shows which dots those are.
    nesting: dict[str, Sequence[str]] = field(default_factory=dict)
    matrices: dict[str, TensorLike] = field(default_factory=dict)  # NumPy's, of floats.
    lists: dict[str, SavedList] = field(default_factory=dict)
    objects: list[str] = field(default_factory=list)  # Those that are passed over.
    unreadable: dict[str, str] = field(default_factory=dict)  # Weights, each with the reason.
    metadata: list[str] = field(default_factory=list)  # The keys that hotrow does not know.
