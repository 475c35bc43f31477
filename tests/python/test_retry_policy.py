"""The C++ and Python clients retry in the same way."""

import inspect
import re

from serving import ROOT

import hotrow
from hotrow import _channel


def test_both_clients_have_the_same_constants():
    header = (ROOT / "client" / "retry_policy.h").read_text()
    cpp = {
        re.sub(r"(?<!^)(?=[A-Z])", "_", name).upper(): value.strip('"')
        for name, value in re.findall(r"inline constexpr [^=]* k(\w+) = (.+);", header)
    }
    assert {*cpp} >= {
        "RETRIED_STATUS",
        "INITIAL_BACKOFF_MS",
        "BACKOFF_MULTIPLIER",
        "MAX_BACKOFF_MS",
    }
    assert {name: str(getattr(_channel, name)) for name in cpp} == cpp


def test_both_clients_make_as_many_attempts_by_default():
    header = (ROOT / "client" / "include" / "hotrow" / "channel.h").read_text()
    [attempts] = re.findall(r"int max_attempts = (\d+);", header)
    assert inspect.signature(hotrow.Client).parameters["retries"].default + 1 == int(attempts)
