"""Stand-ins: modules that give an embedding module's answers by calling a server.

A stand-in (`_nn`, `_torchrec`) gives its tensors to `_graph`, which calls `_kernels` either
directly or through the custom ops of `_ops`. A kernel sends them with the stand-in's `_lookup`,
which accepts only replies from the version that the model's stand-ins share.

Importing this does not import torch.
"""

from collections.abc import Collection
from typing import TYPE_CHECKING, TypeVar, cast

from hotrow._client import Client

if TYPE_CHECKING:
    from hotrow.export import Modules

_Model = TypeVar("_Model", bound="Modules")


def remote(
    model: _Model, client: Client, *, exclude: Collection[str] = (), follow_latest: bool = False
) -> _Model:
    """Returns a copy of `model` in which every embedding module is a stand-in.

    The copy has its own parameters and buffers, and the model is not changed. All of its stand-ins
    use one served version, which is the one that was made from the model's tables.

    Args:
        model: An embedding module, a model that holds some, or a dict of either by name.
        client: The client to call with. It names the served model, and may pin its version or id.
        exclude: The paths of modules that stay local.
        follow_latest: Use the server's default version, whichever that is at each call.

    Raises:
        ValueError: The server would not give a module's answers.
        RpcError: The server did not answer.
    """
    from hotrow._remote import _swap  # It imports torch.

    return cast(_Model, _swap.with_stand_ins(model, client, exclude, follow_latest))
