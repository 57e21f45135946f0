"""The usual tutorial code: a DataLoader, Adam at its default rate, and a fixed number of epochs."""

import base64
import io

import numpy as np
import torch
from PIL import Image
from sklearn.neural_network import MLPClassifier
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence
from torch.utils.data import DataLoader

from peers import on_design

START, END = 1, 2

scikit_mlp = on_design(lambda _: MLPClassifier(early_stopping=True, random_state=0))


def in_batches(predict):
    return lambda test: np.concatenate([predict(part) for part in test.to_batches(256)])


def loop(network, rows, collate, loss, epochs, batch_size=64):
    optimizer = torch.optim.Adam(network.parameters())
    for _ in range(epochs):
        for batch in DataLoader(rows, batch_size, shuffle=True, collate_fn=collate):
            optimizer.zero_grad()
            loss(*batch).backward()
            optimizer.step()
    network.eval().requires_grad_(False)


def lenet(train, _):
    def block(inputs, outputs, padding):
        return (
            nn.Conv2d(inputs, outputs, 5, padding=padding, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(),
            nn.MaxPool2d(2),
        )

    def pixels(table):
        files = (io.BytesIO(base64.b64decode(cell)) for cell in table["image"].to_pylist())
        return torch.tensor(np.array([np.asarray(Image.open(file)) for file in files]))[:, None] / 255

    dense = nn.Flatten(), nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)
    network = nn.Sequential(*block(1, 6, 2), *block(6, 16, 0), *dense)
    rows = list(zip(pixels(train), train["y"].to_pylist(), strict=True))
    loop(network, rows, None, lambda x, y: nn.functional.cross_entropy(network(x), y), epochs=15)
    return in_batches(lambda test: network(pixels(test)).softmax(1).numpy())


def numbering(texts):
    words = {
        word: index for index, word in enumerate(dict.fromkeys(word for text in texts for word in text.split()), 4)
    }
    return words, lambda text: torch.tensor([words.get(word, 3) for word in text.split()])


def padded(rows):
    return pad_sequence(list(rows), batch_first=True)


def lstm(train, _):
    words, ids = numbering(train["text"].to_pylist())
    parts = nn.ModuleList(
        [
            nn.Embedding(len(words) + 4, 128),
            nn.LSTM(128, 128, batch_first=True, bidirectional=True),
            nn.Linear(512, 2),
            nn.Dropout(0.4),
        ]
    )

    def forward(x):
        packed = pack_padded_sequence(parts[3](parts[0](x)), (x > 0).sum(1), batch_first=True, enforce_sorted=False)
        states, (ends, _) = parts[1](packed)
        return parts[2](parts[3](torch.cat([pad_packed_sequence(states, True, -9)[0].amax(1), *ends], 1)))

    def collate(batch):
        return padded(row for row, _ in batch), torch.tensor([label for _, label in batch])

    rows = list(zip(map(ids, train["text"].to_pylist()), train["y"].to_pylist(), strict=True))
    loop(parts, rows, collate, lambda x, y: nn.functional.cross_entropy(forward(x), y), epochs=5)
    return in_batches(lambda test: forward(padded(map(ids, test["text"].to_pylist()))).softmax(1).numpy())


def transformer(train, _):
    words, ids = numbering(train["s"].to_pylist() + train["y"].to_pylist())
    core = nn.Transformer(192, 4, 3, 3, 576, 0.1, batch_first=True, norm_first=True)
    parts = nn.ModuleList(
        [core, nn.Embedding(len(words) + 4, 192), nn.Embedding(64, 192), nn.Linear(192, len(words) + 4)]
    )

    def forward(source, before):
        x, y = (parts[1](each) + parts[2](torch.arange(each.shape[1])) for each in (source, before))
        causal, blank = core.generate_square_subsequent_mask(before.shape[1]), source == 0
        return parts[3](core(x, y, tgt_mask=causal, src_key_padding_mask=blank, memory_key_padding_mask=blank))

    def predict(test):
        source = padded(map(ids, test["s"].to_pylist()))
        written, names = torch.full((len(source), 1), START), dict(enumerate(words, 4))
        for _ in range(2 * source.shape[1]):
            written = torch.cat([written, forward(source, written)[:, -1:].argmax(2)], 1)
            if (written == END).any(1).all():
                break
        return [" ".join(names.get(each, "?") for each in row[1 : [*row, END].index(END)]) for row in written.tolist()]

    targets = (torch.cat([torch.tensor([START]), ids(text), torch.tensor([END])]) for text in train["y"].to_pylist())
    rows = list(zip(map(ids, train["s"].to_pylist()), targets, strict=True))
    loop(
        parts,
        rows,
        lambda batch: map(padded, zip(*batch, strict=True)),
        lambda x, y: nn.functional.cross_entropy(forward(x, y[:, :-1]).mT, y[:, 1:], ignore_index=0),
        epochs=6,
    )
    return in_batches(predict)
