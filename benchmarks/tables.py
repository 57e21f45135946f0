"""Seeded, synthetic tables."""

import numpy as np
import pyarrow as pa


def correlated(rows, columns, rng):
    """Unit-variance columns that share a few factors, and the same in mixed units."""
    loadings = rng.normal(size=(8, columns)) / np.sqrt(8)
    plain = rng.normal(size=(rows, 8)) @ loadings + 0.5 * rng.normal(size=(rows, columns))
    plain /= plain.std(0)
    units = 10.0 ** rng.uniform(-3, 4, columns)
    return plain, (plain + rng.normal(size=columns) * 3) * units


def dense(rows, columns, classes=0, used=None, seed=0):
    """With no classes the target is a number. Only the first `used` columns matter."""
    rng = np.random.default_rng(seed)
    plain, measured = correlated(rows, columns, rng)
    effects = rng.normal(size=(columns, max(classes, 1))) / np.sqrt(used or columns)
    effects[used or columns :] = 0
    scores = plain @ effects
    y = (scores + rng.gumbel(size=scores.shape)).argmax(1) if classes else scores[:, 0] + rng.normal(size=rows)
    return pa.table({f"x{index}": values for index, values in enumerate(np.ascontiguousarray(measured.T))} | {"y": y})


def levels(rows, count, rng):
    """Codes whose frequencies fall off as real ones do."""
    shares = 1 / (np.arange(count) + 10)
    return rng.choice(count, rows, p=shares / shares.sum())


def mixed(rows, family, sizes=(400, 150, 80, 40, 15, 10, 5), numbers=4, seed=0):
    rng = np.random.default_rng(seed)
    plain, measured = correlated(rows, numbers, rng)
    eta = plain @ rng.normal(size=numbers) * 0.15
    columns = {f"x{index}": np.round(measured[:, index], 6) for index in range(numbers)}
    for index, size in enumerate(sizes):
        codes = levels(rows, size, rng)
        eta += rng.normal(size=size)[codes] * 0.2
        columns[f"c{index}"] = pa.array([f"level-{code}" for code in range(size)]).take(codes)
    mu = np.exp(eta)
    draw = {
        "poisson": lambda: rng.poisson(mu / 2),
        "gamma": lambda: rng.gamma(2, mu * 500),
        "tweedie": lambda: rng.gamma(rng.poisson(np.sqrt(mu) / 2), np.sqrt(mu) * 200),
        "binomial": lambda: (rng.random(rows) < mu**2 / (1 + mu**2)).astype(int),
    }
    return pa.table(columns | {"y": draw[family]()})


def documents(rows, vocabulary=60_000, mean_words=40, seed=0):
    rng = np.random.default_rng(seed)
    letters = np.array(list("etaoinshrdlcumwfgypbvk"))
    words = list(dict.fromkeys("".join(rng.choice(letters, rng.integers(3, 10))) for _ in range(vocabulary)))
    lengths = rng.poisson(mean_words, rows) + 1
    starts = np.append(0, lengths.cumsum())
    ids = levels(starts[-1], len(words), rng)
    eta = np.add.reduceat(rng.normal(size=len(words))[ids], starts[:-1]) * 3 / np.sqrt(lengths)
    spelt = np.array(words, object)[ids]
    texts = [" ".join(spelt[starts[row] : starts[row + 1]]).capitalize() + "." for row in range(rows)]
    return pa.table({"text": texts, "y": (eta - eta.mean() + rng.logistic(size=rows) > 0).astype(int)})
