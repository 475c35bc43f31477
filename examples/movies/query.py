"""Sends every user's history to hotrow, and checks the answers against the model's own.

python query.py ratings.dat movies
"""

import argparse
from pathlib import Path

import torch
from train import Ranker, Ratings

import hotrow


def main() -> None:
    parser = argparse.ArgumentParser(description="Check hotrow's answers against the model's.")
    parser.add_argument("ratings", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--target", default="127.0.0.1:50051")
    arguments = parser.parse_args()

    ratings = Ratings.read(arguments.ratings)
    model = Ranker(len(ratings.numbers))
    model.load_state_dict(torch.load(arguments.folder / "trained.pt"))

    users = ratings.histories
    groups = (users[start : start + 2048] for start in range(0, len(users), 2048))
    batches = (
        ratings.features([user[:-1] for user in group], [user[-1] for user in group])
        for group in groups
    )
    with hotrow.Client(arguments.target, timeout=60) as client:
        client.wait_until_ready()
        hotrow.verify(model, client, batches)
        print(f"{len(users)} users get the model's answers, on {client.describe().device}")


if __name__ == "__main__":
    main()
