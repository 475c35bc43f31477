"""A TorchRec model that learns ratings a day at a time, and meets users and movies as it goes."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.modules import mc_modules
from torchrec.modules.mc_embedding_modules import ManagedCollisionEmbeddingBagCollection

TABLES = ("user", "movie")
DIM = 32
BATCH = 64  # Managed collisions size their history by the first batch, so every batch is this long.
SECONDS_A_DAY = 86_400


@dataclass(frozen=True)
class Day:
    ids: dict[str, torch.Tensor]  # The user and the movie of each rating.
    ratings: torch.Tensor


def read_days(path: Path) -> Iterator[Day]:
    """Reads lines of `user::movie::rating::time`, and yields each day that has any, in order."""
    lines = path.read_text(encoding="utf-8-sig").split()
    records = np.array([line.split("::") for line in lines], np.int64)
    records = records[np.argsort(records[:, 3], kind="stable")]
    for day in np.split(records, np.flatnonzero(np.diff(records[:, 3] // SECONDS_A_DAY)) + 1):
        users, movies, ratings, _ = torch.tensor(day.T)
        yield Day({"user": users, "movie": movies}, ratings.float())


class Recommender(torch.nn.Module):
    """Matrix factorisation. A new id takes the slot of the one that was seen least recently."""

    def __init__(self, slots: int) -> None:
        super().__init__()
        configs = [EmbeddingBagConfig(slots, DIM, name, feature_names=[name]) for name in TABLES]
        self._keys = {
            name: mc_modules.MCHManagedCollisionModule(
                slots, torch.device("cpu"), mc_modules.LRU_EvictionPolicy(), eviction_interval=1
            )
            for name in TABLES
        }
        self.tables = ManagedCollisionEmbeddingBagCollection(
            EmbeddingBagCollection(configs),
            mc_modules.ManagedCollisionCollection(self._keys, configs),
        )
        self._optimiser = torch.optim.Adagrad(self.parameters(), lr=0.05)

    def forward(self, ids: dict[str, torch.Tensor]) -> torch.Tensor:
        values = torch.cat([ids[name] for name in TABLES])
        rows, _ = self.tables(KeyedJaggedTensor(TABLES, values, lengths=torch.ones_like(values)))
        predicted: torch.Tensor = 7 + (rows["user"] * rows["movie"]).sum(dim=1)
        return predicted

    def learn(self, day: Day) -> None:
        for first in range(0, len(day.ratings), BATCH):
            chosen = torch.arange(first, first + BATCH) % len(day.ratings)
            predicted = self({name: ids[chosen] for name, ids in day.ids.items()})
            self._optimiser.zero_grad()
            loss = torch.nn.functional.mse_loss(predicted, day.ratings[chosen])
            loss.backward()  # type: ignore[no-untyped-call]
            self._optimiser.step()

    def keys(self, table: str) -> set[int]:
        """Returns the ids that have a slot."""
        return set(self._keys[table]._mch_sorted_raw_ids.tolist()) - {2**63 - 1}
