"""Has the custom ops registered once torch is imported, without importing it.

`torch.export.load` needs the ops, and a program may import hotrow and torch in either order.
"""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType


def register_ops_with_torch() -> None:
    if sys.modules.get("torch"):
        _register(importlib.import_module("torch"))  # Waits, if another thread is importing it.
    else:
        sys.meta_path.insert(0, _TorchFinder())


def _register(torch: object) -> None:
    # A program that has a torch too old for stand-ins can still use the clients.
    if hasattr(getattr(torch, "library", None), "register_autograd"):
        importlib.import_module("hotrow._remote._ops")


class _TorchFinder:
    """Lets the other finders find torch, and adds a last step to its loading."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "torch":
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        finders = [each for each in later if hasattr(each, "find_spec")]
        spec = next(filter(None, (each.find_spec(name, path, target) for each in finders)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_register(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == "torch":  # One loader may load many modules.
                    _register(module)

            spec.loader.exec_module = execute_and_register  # type: ignore[method-assign]
        return spec
