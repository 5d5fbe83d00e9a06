"""`jobs.py NAME` loops over ordinary calls of one real package, and prints a line when warm."""

import io
import sys


def table(rows=300_000):
    import numpy

    chance = numpy.random.default_rng(0)
    return {"shop": chance.integers(0, 5000, rows), "price": chance.gamma(2.0, 9.0, rows)}


def numpy():
    import numpy

    matrix = numpy.random.default_rng(0).normal(size=(500, 500))
    return lambda: (matrix @ matrix, numpy.linalg.svd(matrix[:250]), numpy.sort(matrix, axis=None))


def sklearn():
    from sklearn import cluster, datasets, ensemble

    points, classes = datasets.make_classification(3000, 20, random_state=0)
    models = (
        ensemble.HistGradientBoostingClassifier(max_iter=20),
        cluster.KMeans(8, n_init=2),
        ensemble.RandomForestClassifier(10, n_jobs=2),
    )
    return lambda: [model.fit(points, classes) for model in models]


def pandas():
    import pandas

    sales = pandas.DataFrame(table())

    def step():
        means = sales.groupby("shop").price.agg(["mean", "median"]).reset_index()
        return pandas.read_csv(io.StringIO(sales.merge(means, on="shop").head(20_000).to_csv()))

    return step


def polars():
    import polars

    sales, shop = polars.DataFrame(table()), polars.col("shop")
    return lambda: (
        sales.group_by("shop").agg(polars.col("price").median()),
        sales.sort("price").select(shop.cast(polars.String).str.replace("1", "one")),
    )


def numba():
    import numba

    def roots(values):
        total = 0.0
        for index in numba.prange(len(values)):
            total += values[index] ** 0.37
        return total

    prices, kernels = table()["price"], (numba.njit(roots), numba.njit(roots, parallel=True))
    return lambda: [kernel(prices) for kernel in kernels]


def torch():
    import torch

    layer = torch.nn.TransformerEncoderLayer(128, 4, 256, batch_first=True)
    optimizer, batch = torch.optim.Adam(layer.parameters()), torch.randn(16, 64, 128)

    def step():
        optimizer.zero_grad()
        layer(batch).square().mean().backward()
        optimizer.step()

    return step


if __name__ == "__main__":
    work = globals()[sys.argv[1]]()
    work()
    print("ready", flush=True)
    while True:
        work()
