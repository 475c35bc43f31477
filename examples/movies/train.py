"""Trains a small TorchRec model to tell a user's movies from random ones, and exports all of it.

    python train.py ratings.dat movies
    hotrow serve movies

The ratings are lines of `user::movie::rating::time`, as in MovieTweetings and MovieLens.
"""

import argparse
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import torch
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor, PoolingType
from torchrec.modules import mc_modules
from torchrec.modules.mc_embedding_modules import ManagedCollisionEmbeddingBagCollection

import hotrow

DIM = 32
RECENT = 8  # Movies in a user's recent history, which is padded with 0.
CANDIDATE_ROWS = 4096  # Fewer than there are movies, so the rare ones share a row.


@dataclass(frozen=True)
class Ratings:
    histories: list[list[int]]  # Each user's movies in time order, by the file's own ids.
    numbers: dict[int, int]  # For each of those ids, a row number from 1.

    @staticmethod
    def read(path: Path) -> "Ratings":
        records = [line.split("::") for line in path.read_text(encoding="utf-8-sig").split()]
        numbers: dict[int, int] = {}
        histories: dict[str, list[int]] = defaultdict(list)
        for user, movie, _, _ in sorted(records, key=lambda record: int(record[3])):
            numbers.setdefault(int(movie), len(numbers) + 1)
            histories[user].append(int(movie))
        return Ratings(list(histories.values()), numbers)

    def bags(self, pasts: list[list[int]], candidates: list[int]) -> dict[str, list[list[int]]]:
        histories = [[self.numbers[movie] for movie in past] for past in pasts]
        return {
            "history": histories,
            "recent": [([0] * RECENT + history)[-RECENT:] for history in histories],
            "candidate": [[movie] for movie in candidates],
        }

    def features(self, pasts: list[list[int]], candidates: list[int]) -> KeyedJaggedTensor:
        by_feature = self.bags(pasts, candidates)
        bags = [bag for each in by_feature.values() for bag in each]
        ids = torch.tensor([movie for bag in bags for movie in bag])
        lengths = torch.tensor([len(bag) for bag in bags])
        return KeyedJaggedTensor(list(by_feature), ids, lengths=lengths)


class Ranker(torch.nn.Module):
    def __init__(self, movies: int) -> None:
        super().__init__()
        history = EmbeddingBagConfig(movies + 1, DIM, "history", pooling=PoolingType.MEAN)
        self.history = EmbeddingBagCollection([history])
        self.recent = torch.nn.EmbeddingBag(movies + 1, DIM, mode="mean", padding_idx=0)
        torch.nn.init.normal_(self.recent.weight, std=0.01)

        tables = [EmbeddingBagConfig(CANDIDATE_ROWS, DIM, "candidate", feature_names=["candidate"])]
        rows = mc_modules.MCHManagedCollisionModule(
            CANDIDATE_ROWS,
            torch.device("cpu"),
            mc_modules.LFU_EvictionPolicy(),
            eviction_interval=1,
        )
        self.candidate = ManagedCollisionEmbeddingBagCollection(
            EmbeddingBagCollection(tables),
            mc_modules.ManagedCollisionCollection({"candidate": rows}, tables),
        )
        self.dense = torch.nn.Linear(3 * DIM, 1)

    def forward(self, features: KeyedJaggedTensor) -> torch.Tensor:
        history = self.history(features).values()
        recent = self.recent(features["recent"].values().view(-1, RECENT))
        candidate = self.candidate(features)[0].values()
        crossed = torch.cat([history * candidate, recent * candidate, candidate], dim=1)
        scores: torch.Tensor = self.dense(crossed)
        return scores.squeeze(1)


def train(ratings: Ratings, folder: Path) -> None:
    """Trains a ranker to pick each user's last movie, and writes it to `folder`."""
    torch.manual_seed(1)
    movies = torch.tensor(list(ratings.numbers))
    model = Ranker(len(movies))
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    for epoch in range(3):
        losses = []
        for users in torch.randperm(len(ratings.histories)).split(512):  # type: ignore[no-untyped-call]
            pasts = [ratings.histories[user][:-1] for user in users]
            watched = [ratings.histories[user][-1] for user in users]
            others = movies[torch.randint(len(movies), users.shape)].tolist()
            scores = model(ratings.features(2 * pasts, watched + others))
            labels = torch.cat([torch.ones(len(users)), torch.zeros(len(users))])
            loss = torch.nn.functional.binary_cross_entropy_with_logits(scores, labels)
            optimiser.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            optimiser.step()
            losses.append(loss.item())
        print(f"epoch {epoch}: loss {sum(losses) / len(losses):.3f}")
    first = ratings.histories[0]
    hotrow.export(model, folder, example=ratings.features([first[:-1]], first[-1:]))
    torch.save(model.state_dict(), folder / "trained.pt")


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a small TorchRec model on ratings.")
    parser.add_argument("ratings", type=Path)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    train(Ratings.read(arguments.ratings), arguments.folder)


if __name__ == "__main__":
    main()
