"""Serves the movie ranker at each precision, and prints a table of size against ranking quality.

    python precisions.py ratings.dat

It trains without each user's last movie, and then ranks that movie among random ones. `hotrow` must
be on the PATH.
"""

import argparse
import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from query import OTHERS, auc
from train import Ratings, train

import hotrow

TOP = 10


def inspect(folder: Path) -> dict[str, list[tuple[int, float]]]:
    """Returns each table's bytes and its error in percent, by precision."""
    report = subprocess.check_output(["hotrow", "inspect", folder, "--precisions"], text=True)
    tables = defaultdict(list)
    for precision, size, error in re.findall(r" (\w+) +(\d+) +\S+ \w*B +(\S+)%", report):
        tables[precision].append((int(size), float(error)))
    return tables


@contextmanager
def serve(folder: Path, precision: str) -> Iterator[hotrow.Client]:
    ports = ["--listen=127.0.0.1:0", "--metrics-listen=127.0.0.1:0"]
    command = ["hotrow", "serve", str(folder), f"--precision={precision}", *ports]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            log = ""
            for line in server.stderr or []:
                log += line
                if "msg=ready" in line:
                    break
            else:
                raise RuntimeError(f"the server did not start:\n{log}")
            with hotrow.Client(re.findall(r" address=(\S+)", log)[0], timeout=60) as client:
                yield client
        finally:
            server.terminate()


def kept(scores: torch.Tensor, exact: torch.Tensor) -> float:
    """Returns the share of each user's top movies that the exact scores put there too."""
    cutoff = exact.topk(TOP).values[:, -1:]
    # Rare movies share a row, so any of those that tie at the cutoff will do.
    return float((exact.gather(1, scores.topk(TOP).indices) >= cutoff - 1e-5).double().mean())


def main() -> None:
    parser = argparse.ArgumentParser(description="Compare the precisions of the movie ranker.")
    parser.add_argument("ratings", type=Path)
    ratings = Ratings.read(parser.parse_args().ratings)
    users = [history for history in ratings.histories if len(history) > 1]

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "movies"
        train(Ratings([history[:-1] for history in users], ratings.numbers), folder)
        movies = torch.tensor(list(ratings.numbers))
        others = movies[torch.randint(len(movies), [len(users), OTHERS])].tolist()
        requests = [
            ratings.bags([past], [last, *rest])
            for (*past, last), rest in zip(users, others, strict=True)
        ]
        tables = inspect(folder)
        scores = {}
        for precision in tables:
            with serve(folder, precision) as client:
                replies = [torch.tensor(client.score(request)["output"]) for request in requests]
            scores[precision] = torch.stack(replies)

    exact = scores["fp32"]
    sizes = {precision: sum(size for size, _ in each) for precision, each in tables.items()}
    print(f"{len(users)} users; the scores' standard deviation is {exact.std():.2g}\n")
    print(f"| Precision | Size | Table error | Worst score | Top {TOP} kept | AUC |")
    print("|---|---|---|---|---|---|")
    for precision, served in scores.items():
        cells = [
            precision,
            f"{sizes[precision] / 1024:,.0f} KiB ({sizes[precision] / sizes['fp32']:.0%})",
            f"{max(error for _, error in tables[precision]):.2g}%",
            f"{(served - exact).abs().max():.2g}",
            f"{kept(served, exact):.2%}",
            f"{auc(served):.4f}",
        ]
        print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
