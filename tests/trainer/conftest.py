import pytest
import torch


@pytest.fixture(autouse=True)
def _seeded_on_one_thread():
    """These tensors are tiny, and on a busy machine torch's threads only wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "ranker"
