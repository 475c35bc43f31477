"""Stand-ins for the modules of TorchRec, which no other part of `_remote` imports."""
