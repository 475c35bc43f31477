import pytest
from s3_server import s3_server


@pytest.fixture(scope="session")
def s3():
    with s3_server() as server:
        yield server


@pytest.fixture
def url(s3, monkeypatch):
    """Of an empty folder in the bucket, which this process and its children can write to."""
    for name, value in s3.environment.items():
        monkeypatch.setenv(name, value)
    return s3.new_url()
