"""Reads digits with LeNet-5. Pictures go in as arrays here; base64 PNGs or a zip of class folders work too."""

import numpy as np
from PIL import Image, ImageDraw

from fitserve import Client

rng = np.random.default_rng(0)


def drawn(digit):
    picture = Image.new("L", (28, 28))
    ImageDraw.Draw(picture).text(
        tuple(rng.uniform(11, 17, 2)), str(digit), 255, anchor="mm", font_size=int(rng.integers(16, 24))
    )
    return np.asarray(picture.rotate(rng.uniform(-15, 15)))


digits = rng.integers(10, size=700)
pictures = np.array([drawn(digit) for digit in digits])

client = Client()
client.fit("digits", pictures[:600], digits[:600], kind="cnn", architecture="lenet", epochs=12)
print("Accuracy on new pictures:", client.score("digits", pictures[600:], digits[600:])["score"])
