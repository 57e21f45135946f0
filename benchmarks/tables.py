"""Seeded, synthetic tables."""

import base64
import io

import numpy as np
import pyarrow as pa
from PIL import Image, ImageDraw
from scipy import sparse


def correlated(rows, columns, rng):
    """Unit-variance columns that share a few factors, and the same in mixed units."""
    loadings = rng.normal(size=(8, columns)) / np.sqrt(8)
    plain = rng.normal(size=(rows, 8)) @ loadings + 0.5 * rng.normal(size=(rows, columns))
    plain /= plain.std(0)
    units = 10.0 ** rng.uniform(-3, 4, columns)
    return plain, (plain + rng.normal(size=columns) * 3) * units


def outcome(scores, classes, rng):
    """With no classes it is a number."""
    return (
        (scores + rng.gumbel(size=scores.shape)).argmax(1) if classes else scores[:, 0] + rng.normal(size=len(scores))
    )


def numbered(values, y):
    columns = enumerate(np.ascontiguousarray(values.T))
    return pa.table({f"x{index}": pa.array(column, from_pandas=True) for index, column in columns} | {"y": y})


def dense(rows, columns, classes=0, used=None, missing=0, seed=0):
    """Only the first `used` columns matter."""
    rng = np.random.default_rng(seed)
    plain, measured = correlated(rows, columns, rng)
    effects = rng.normal(size=(columns, max(classes, 1))) / np.sqrt(used or columns)
    effects[used or columns :] = 0
    if missing:
        measured[rng.random(measured.shape) < missing] = np.nan
    return numbered(measured, outcome(plain @ effects, classes, rng))


def ill_conditioned(rows, columns, classes=0, condition=1e5, seed=0):
    """The weakest directions matter as much as the strongest, so stopping early gives another answer."""
    rng = np.random.default_rng(seed)
    factors, rotation = rng.normal(size=(rows, columns)), np.linalg.qr(rng.normal(size=(columns, columns))).Q
    effects = rng.normal(size=(columns, max(classes, 1))) / np.sqrt(columns)
    values = factors * np.geomspace(1, 1 / condition, columns) @ rotation
    return numbered(values, outcome(factors @ effects, classes, rng))


def mostly_zeros(rows, columns, share=0.01, seed=0):
    rng = np.random.default_rng(seed)
    counts = (rng.random((rows, columns)) < share) * rng.integers(1, 4, (rows, columns), np.int8)
    return numbered(counts, outcome(counts @ rng.normal(size=(columns, 2)) * 0.2, 2, rng))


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
        "gaussian": lambda: eta + rng.normal(size=rows),
        "negative_binomial": lambda: rng.negative_binomial(2, 2 / (2 + 3 * mu)),
        "poisson": lambda: rng.poisson(mu / 2),
        "gamma": lambda: rng.gamma(2, mu * 500),
        "tweedie": lambda: rng.gamma(rng.poisson(np.sqrt(mu) / 2), np.sqrt(mu) * 200),
        "binomial": lambda: (rng.random(rows) < mu**2 / (1 + mu**2)).astype(int),
    }
    return pa.table(columns | {"y": draw[family]()})


def documents(rows, vocabulary=60_000, mean_words=40, classes=2, seed=0):
    rng = np.random.default_rng(seed)
    letters = np.array(list("etaoinshrdlcumwfgypbvk"))
    words = list(dict.fromkeys("".join(rng.choice(letters, rng.integers(3, 10))) for _ in range(vocabulary)))
    lengths = rng.poisson(mean_words, rows) + 1
    starts = np.append(0, lengths.cumsum())
    ids = levels(starts[-1], len(words), rng)
    counts = sparse.csr_matrix((np.ones(len(ids)), ids, starts), (rows, len(words)))
    scores = counts @ rng.normal(size=(len(words), classes)) * 2 / np.sqrt(lengths)[:, None]
    spelt = np.array(words, object)[ids]
    texts = [" ".join(spelt[starts[row] : starts[row + 1]]).capitalize() + "." for row in range(rows)]
    return pa.table({"text": texts, "y": outcome(scores - scores.mean(0), classes, rng)})


def curved(rows, numbers=10):
    """Bends, steps and products, which no line fits."""
    table, rng = mixed(rows, "binomial", sizes=(30, 12, 5), numbers=numbers), np.random.default_rng(1)
    x = [(values - values.mean()) / values.std() for values in (table[f"x{index}"].to_numpy() for index in range(10))]
    effects = rng.normal(size=30)[table["c0"].combine_chunks().dictionary_encode().indices]
    eta = 1.5 * np.sin(2 * x[0]) + x[1] * x[2] + 1.5 * (x[3] > 0.5) - np.abs(x[4]) + effects * (1 + x[5] / 2)
    return table.drop_columns("y").append_column("y", pa.array((eta + rng.logistic(size=rows) / 2 > 0).astype(int)))


def digits(rows):
    rng, images = np.random.default_rng(0), []
    for digit in (y := rng.integers(10, size=rows)):
        picture = Image.new("L", (28, 28))
        ImageDraw.Draw(picture).text(
            tuple(rng.uniform(9, 19, 2)), str(digit), 200, anchor="mm", font_size=int(rng.integers(12, 24))
        )
        noisy = np.asarray(picture.rotate(rng.uniform(-25, 25))) + rng.normal(40, 30, (28, 28))
        Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "PNG")
        images.append(base64.b64encode(file.getvalue()).decode())
    return pa.table({"image": images, "y": y})


def sentences(rows):
    table = documents(rows, vocabulary=2000, mean_words=14)
    return table.set_column(0, "text", pa.array([text.lower().rstrip(".") for text in table["text"].to_pylist()]))


def spellings(rows):
    """Each letter's sound depends on the next, and some letters are silent."""
    rng = np.random.default_rng(0)
    sounds = rng.integers(24, size=(20, 3))
    words = [rng.integers(20, size=rng.integers(4, 11)) for _ in range(rows)]
    said = [
        [f"S{sounds[one, after % 3]}" for one, after in zip(word, [*word[1:], 0], strict=True) if one > 1] or ["S0"]
        for word in words
    ]
    return pa.table(
        {"s": [" ".join(chr(97 + each) for each in word) for word in words], "y": list(map(" ".join, said))}
    )
