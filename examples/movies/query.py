"""Ranks movies for users with hotrow, and checks the scores and the rows against the model's own.

python query.py ratings.dat movies
"""

import argparse
from pathlib import Path

import torch
from train import Ranker, Ratings

import hotrow

USERS = 500
OTHERS = 100  # Random movies to rank each user's last one among.


def auc(scores: torch.Tensor) -> float:
    """Returns how often a row's first score beats its others. A tie counts as half."""
    leads = scores[:, :1] - scores[:, 1:]
    # Rare movies share a row, so their scores are equal but for rounding.
    return float((1 + leads.sign() * (leads.abs() > 1e-4)).double().mean() / 2)


def rank(ratings: Ratings, model: Ranker, client: hotrow.Client) -> None:
    movies = torch.tensor(list(ratings.numbers))
    served, own = [], []
    for *past, last in ratings.histories[:USERS]:
        candidates = [last, *movies[torch.randint(len(movies), [OTHERS])].tolist()]
        # The server repeats the user's one bag of each feature for all the candidates.
        served.append(torch.tensor(client.score(ratings.bags([past], candidates))["output"]))
        with torch.no_grad():
            own.append(model(ratings.features([past] * len(candidates), candidates)))
    scores, expected = torch.stack(served), torch.stack(own)
    print(f"AUC {auc(scores):.6f} by Score, {auc(expected):.6f} by torch")
    print(f"Scores differ by at most {(scores - expected).abs().max():.1e}")


def verify(ratings: Ratings, model: Ranker, client: hotrow.Client) -> None:
    users = ratings.histories
    groups = (users[start : start + 2048] for start in range(0, len(users), 2048))
    batches = (
        ratings.features([user[:-1] for user in group], [user[-1] for user in group])
        for group in groups
    )
    hotrow.verify(model, client, batches)
    print(f"{len(users)} users get the model's rows, on {client.describe().device}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Rank movies with hotrow, and with the model.")
    parser.add_argument("ratings", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--target", default="127.0.0.1:50051")
    arguments = parser.parse_args()

    torch.manual_seed(2)
    ratings = Ratings.read(arguments.ratings)
    model = Ranker(len(ratings.numbers)).eval()
    model.load_state_dict(torch.load(arguments.folder / "trained.pt"))
    with hotrow.Client(arguments.target, timeout=60) as client:
        client.wait_until_ready()
        rank(ratings, model, client)
        verify(ratings, model, client)


if __name__ == "__main__":
    main()
