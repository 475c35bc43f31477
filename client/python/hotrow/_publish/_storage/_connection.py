"""Reaches a bucket through obstore, and keeps its credentials out of every message."""

import os
import re
from collections.abc import Callable
from datetime import timedelta
from functools import cache, lru_cache
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from obstore.store import ObjectStore

_Result = TypeVar("_Result")

# The library's own text may have a signed URL, or a reply that quotes the request's keys. So none
# of it is repeated but an HTTP status and the store's code for the error. These stand for the rest.
_CAUSES = {
    r"connection ?refused": "the connection was refused",
    r"timed ?out": "the request timed out",
    r"dns error": "the endpoint's name was not found",
    r"certificate": "the endpoint's certificate was not accepted",
    r"incorrectly configured region": "set AWS_REGION to the bucket's region",
    r"account must be specified": "set AZURE_STORAGE_ACCOUNT_NAME",
    r"invalid ?ur[il]|relative ?url": "the endpoint is not a URL, such as https://HOST",
    r"ProfileNotFound": "the AWS profile was not found",
    r"/latest/api/token|computeMetadata|/metadata/identity|received none": "found no credentials",
}
_UNKNOWN_CAUSE = "check its credentials and endpoint"
_ERRORS: dict[str, type[OSError]] = {
    "FileNotFoundError": FileNotFoundError,
    "AlreadyExistsError": FileExistsError,
    "PermissionDeniedError": PermissionError,
    "UnauthenticatedError": PermissionError,
}


class Connection:
    """One bucket, under the settings that the environment had when this was made."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._stores: dict[int, ObjectStore] = {}  # By their timeout.

    @staticmethod
    def to(url: str) -> "Connection":
        if _first_process() != os.getpid():  # The library would hang.
            raise RuntimeError(
                "a process that was forked after its parent used a bucket cannot use one; start it "
                "with multiprocessing's `spawn` method"
            )
        clouds = ("AWS_", "GOOGLE_", "AZURE_")
        return _shared(
            url, hash(frozenset(e for e in os.environ.items() if e[0].startswith(clouds)))
        )

    def call(
        self, subject: object, request: Callable[["ObjectStore"], _Result], size: int = 0
    ) -> _Result:
        """Makes a request that moves `size` bytes at a time. Raises an OSError about `subject`."""
        seconds = 30
        while seconds < size / 250_000:
            seconds *= 4
        try:
            if seconds not in self._stores:
                self._stores[seconds] = _open_store(self.url, seconds)
            return request(self._stores[seconds])
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError(
                f"{error}; install hotrow[buckets]", name=error.name
            ) from None
        except (KeyboardInterrupt, SystemExit, MemoryError):
            raise
        except BaseException as error:  # A panic in the library is no Exception.
            place = str(subject).partition("/.hotrow-")[0]  # A hidden file means nothing to a user.
            failure = _ERRORS.get(type(error).__name__, OSError)(f"{place}: {_reason(error)}")
        raise failure  # Out here, it has no link to the library's exception.


@lru_cache(maxsize=16)
def _shared(url: str, _settings: int) -> Connection:
    """A connection is kept for its sockets and its tokens."""
    return Connection(url)


@cache
def _first_process() -> int:
    return os.getpid()


def _open_store(url: str, seconds: int) -> "ObjectStore":
    from obstore.store import from_url

    # Plain HTTP is used only if the endpoint that the user gave says so.
    options: dict[str, Any] = {"client_options": {"timeout": f"{seconds}s", "allow_http": True}}
    if url.startswith("s3:") and _has_aws_profile():
        options |= _aws_profile()
    store: ObjectStore = from_url(url, **options)
    return store


def _has_aws_profile() -> bool:
    if os.environ.get("AWS_ACCESS_KEY_ID"):
        return False
    named = ("AWS_PROFILE", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE")
    files = (os.path.expanduser(f"~/.aws/{name}") for name in ("config", "credentials"))  # noqa: PTH111
    return any(map(os.environ.get, named)) or any(Path(file).exists() for file in files)


def _aws_profile() -> dict[str, Any]:
    """obstore reads no profiles, and would use the machine's role instead. So boto3 reads them."""
    import boto3
    from obstore.auth.boto3 import Boto3CredentialProvider

    session = boto3.Session(region_name=os.environ.get("AWS_REGION"))
    # boto3 renews credentials when they have ten minutes left, at the latest.
    provider = Boto3CredentialProvider(session, ttl=timedelta(minutes=10))
    endpoint = session.client("s3").meta.endpoint_url
    is_usual = re.fullmatch(r"https://s3[.\w-]*\.amazonaws\.com", endpoint)
    return {"credential_provider": provider} | ({} if is_usual else {"endpoint": endpoint})


def _reason(error: BaseException) -> str:
    text = f"{type(error).__name__}: {error}"
    reasons = []
    if status := re.search(r"status code: (\d{3})", text):
        phrases = {each.value: each.phrase for each in HTTPStatus}
        reasons.append(f"the store replied {status[1]} {phrases.get(int(status[1]), '')}".strip())
    if code := re.search(r"<Code>([A-Za-z]{1,60})</Code>", text):
        reasons.append(code[1])
    reasons += [cause for sign, cause in _CAUSES.items() if re.search(sign, text, re.IGNORECASE)]
    return "; ".join(reasons) or f"the request failed ({type(error).__name__}); {_UNKNOWN_CAUSE}"
