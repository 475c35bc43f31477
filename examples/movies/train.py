"""Trains a small TorchRec model to tell a user's movies from random ones, and saves it.

    python train.py ratings.dat movies.safetensors
    hotrow serve movies.safetensors

The ratings are lines of `user::movie::rating::time`, as in MovieTweetings and MovieLens.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import torch
from safetensors.torch import save_file
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor

DIM = 32
FEATURES = ["history", "candidate"]


def read_histories(ratings: Path) -> tuple[list[list[int]], int]:
    """Each user's movies in time order, numbered from 0, and how many movies there are."""
    records = [line.split("::") for line in ratings.read_text(encoding="utf-8-sig").split()]
    numbers: dict[str, int] = {}
    histories: dict[str, list[int]] = defaultdict(list)
    for user, movie, _, _ in sorted(records, key=lambda record: int(record[3])):
        histories[user].append(numbers.setdefault(movie, len(numbers)))
    return list(histories.values()), len(numbers)


def jagged(histories: list[list[int]], candidates: list[int]) -> KeyedJaggedTensor:
    bags = histories + [[movie] for movie in candidates]
    ids = torch.tensor([movie for bag in bags for movie in bag], dtype=torch.int64)
    return KeyedJaggedTensor(FEATURES, ids, lengths=torch.tensor([len(bag) for bag in bags]))


class Ranker(torch.nn.Module):
    def __init__(self, movies: int) -> None:
        super().__init__()
        tables = [
            EmbeddingBagConfig(movies, DIM, name=name, feature_names=[name]) for name in FEATURES
        ]
        self.sparse = EmbeddingBagCollection(tables)
        self.dense = torch.nn.Linear(2 * DIM, 1)  # hotrow leaves this layer alone.

    def forward(self, features: KeyedJaggedTensor) -> torch.Tensor:
        pooled = self.sparse(features)
        history, candidate = pooled["history"], pooled["candidate"]
        scores: torch.Tensor = self.dense(torch.cat([history * candidate, candidate], dim=1))
        return scores.squeeze(1)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a small TorchRec model on ratings.")
    parser.add_argument("ratings", type=Path)
    parser.add_argument("checkpoint", type=Path)
    arguments = parser.parse_args()

    torch.manual_seed(1)
    histories, movies = read_histories(arguments.ratings)
    model = Ranker(movies)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    for epoch in range(3):
        losses = []
        for users in torch.randperm(len(histories)).split(512):  # type: ignore[no-untyped-call]
            pasts = [histories[user][:-1] for user in users]
            watched = [histories[user][-1] for user in users]
            scores = model(jagged(2 * pasts, watched + torch.randint(movies, users.shape).tolist()))
            labels = torch.cat([torch.ones(len(users)), torch.zeros(len(users))])
            loss = torch.nn.functional.binary_cross_entropy_with_logits(scores, labels)
            optimiser.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            optimiser.step()
            losses.append(loss.item())
        print(f"epoch {epoch}: loss {sum(losses) / len(losses):.3f}")
    save_file(model.state_dict(), arguments.checkpoint)


if __name__ == "__main__":
    main()
