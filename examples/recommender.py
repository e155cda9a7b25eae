"""Recommend films from what a user rated last: from a ratings file to Recall@10.

It needs the `arrow` and `torch` extras. Give it a folder with MovieLens's ratings.csv and
movies.csv, or it generates such files.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

import ndload

RATES, RATED_BY = ("user", "rates", "film"), ("film", "rated_by", "user")
FANOUTS = {RATES: [0], RATED_BY: [6]}  # A user is known by six films, and a film by its embedding.


def generate(folder, num_users=200, num_films=400, num_ratings=20_000, num_genres=20):
    """Users mostly keep to one genre, but change it three times, so only recent history helps."""
    rng, time = np.random.default_rng(0), np.arange(num_ratings)
    users = rng.integers(num_users, size=num_ratings)
    genres = rng.integers(num_genres, size=(num_users, 4))[users, time * 4 // num_ratings]
    films = rng.integers(num_films // num_genres, size=num_ratings) * num_genres + genres
    films = np.where(rng.random(num_ratings) < 0.9, films, rng.integers(num_films, size=len(films)))
    rows = np.column_stack([users + 1, 3 * films + 1, 1_500_000_000 + 60 * time])
    header = "userId,movieId,timestamp"
    np.savetxt(folder / "ratings.csv", rng.permutation(rows), "%d", ",", header=header, comments="")
    titles = (f"{3 * i + 1},Film {i} of genre {i % num_genres}\n" for i in range(num_films))
    (folder / "movies.csv").write_text("movieId,title\n" + "".join(titles))


class Model(torch.nn.Module):
    """A user's taste is the mean of the embeddings of the films in their sampled history."""

    def __init__(self, num_films, width=32):
        super().__init__()
        self.films = torch.nn.Parameter(0.1 * torch.randn(num_films, width))

    def forward(self, batch):
        """Return the taste of each pair's user, and the number of its film."""
        films = torch.as_tensor(batch.subgraph.nodes["film"])
        rated, raters = torch.as_tensor(batch.subgraph.edge_index[RATED_BY])
        empty = torch.zeros(batch.subgraph.num_nodes["user"], self.films.shape[1])
        counts = torch.bincount(raters, minlength=len(empty)).clamp(min=1)
        tastes = empty.index_add(0, raters, self.films[films[rated]]) / counts[:, None]
        users, targets = torch.as_tensor(batch.pairs)
        return tastes[users], films[targets]


def run(folder, strategy="last", epochs=3, k=10):
    """Return the Recall@k of the model, and that of recommending the most rated films."""
    graph = ndload.HeteroGraph.from_tables(
        {RATES: (folder / "ratings.csv", "userId", "movieId")},
        times={RATES: "timestamp"},
        reverses={RATES: "rated_by"},
    )
    ratings = graph.edge_list(RATES)
    is_past = ratings.times < np.quantile(ratings.times, 0.9)

    def loader(part, **options):
        # Both loaders have the whole graph, since each pair sees only what came before it.
        pairs, times = (ratings.src[part], ratings.dst[part]), ratings.times[part]
        options |= {"relation": RATES, "times": times, "strategy": strategy}
        return ndload.LinkIter(graph, *pairs, FANOUTS, 256, **options)

    torch.manual_seed(0)
    model, training = Model(graph.num_nodes["film"]), loader(is_past, num_negatives=4, shuffle=True)
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(epochs):
        for batch in training:
            tastes, films = model(batch)
            # Each column has a real film's score, and then those of its negatives.
            scores = (tastes * model.films[films]).sum(1).reshape(-1, len(batch.index))
            optimizer.zero_grad()
            (-scores.log_softmax(0)[0].mean()).backward()
            optimizer.step()

    hits = []
    with torch.no_grad():
        for batch in loader(~is_past, num_negatives=0):
            tastes, films = model(batch)
            best = (tastes @ model.films.T).topk(k).indices
            hits += (best == films[:, None]).any(1).tolist()
    titles = graph.read_features(folder / "movies.csv", "movieId", "title", node_type="film")
    user = graph.node_ids["user"][ratings.src[~is_past][-1]]
    print(f"for user {user}: {titles[best[-1, :3].numpy()].tolist()}")
    most_rated = np.bincount(ratings.dst[is_past]).argsort()[-k:]
    return np.mean(hits), np.isin(ratings.dst[~is_past], most_rated).mean()


if __name__ == "__main__":
    torch.set_num_threads(1)  # On tensors this small, more threads only take the loader's cores.
    with tempfile.TemporaryDirectory() as generated:
        folder = Path(sys.argv[1] if len(sys.argv) > 1 else generated)
        if len(sys.argv) == 1:
            generate(folder)
        recall, by_popularity = run(folder)
    print(f"Recall@10: {recall:.1%}, and {by_popularity:.1%} by popularity alone")
