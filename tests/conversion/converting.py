"""Converts a file as a user would, and compares what the server then answers."""

import contextlib
import io
import shlex
from pathlib import Path

import numpy as np
from serving import refusal as server_refusal
from serving import serve

from hotrow.export.__main__ import main

RANDOM = np.random.default_rng(1)


def vectors(rows=50, dim=12):
    return RANDOM.standard_normal((rows, dim)).astype("f4")


def keys(rows=50):
    """Far apart, of both signs, in no order, and too large for a float to hold."""
    return RANDOM.permutation(rows) * (2**55 + 3) - 2**58


def convert(arguments, output="exported"):
    """Returns what the command prints."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main([*shlex.split(arguments), output]) == 0
    return printed.getvalue()


def refusal(arguments):
    with contextlib.redirect_stderr(io.StringIO()) as printed:
        assert main([*shlex.split(arguments), "refused"]) == 1
    assert not list(Path().glob("refused/*"))
    [line] = printed.getvalue().splitlines()
    return line


def convert_as_the_server_says(path, flags=""):
    """Runs the very command that the server prints when it is given the file."""
    message = server_refusal(path, "--pooling=sum")
    *arguments, output = shlex.split(message.partition("python -m hotrow.export ")[2].rstrip('"'))
    return convert(f"{shlex.join(arguments)} {flags}", output)


def assert_serves(expected, folder="exported"):
    """`expected` has each feature's rows, or its ids and their rows. Nothing else may be served."""
    with serve(folder, "--device=cpu") as client:
        features = {each.name: each for each in client.describe().model().features}
        assert sorted(features) == sorted(expected)
        for name, given in expected.items():
            ids, rows = given if isinstance(given, tuple) else (np.arange(len(given)), given)
            rows = rows.detach().float().numpy() if hasattr(rows, "detach") else rows
            assert features[name].table_rows == len(rows)
            assert (features[name].id_map == "keys") == isinstance(given, tuple)
            answer = client.lookup({name: np.asarray(ids)})[name]
            np.testing.assert_array_equal(answer, np.asarray(rows, "f4"))
        return features
