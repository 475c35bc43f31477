import pytest
import torch


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(1)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "ranker"
