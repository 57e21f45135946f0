"""Translates clock times from English to German with seq2seq, and scores the result with BLEU."""

import random
from itertools import product

from fitserve import Client

HOURS = {"one": "eins", "two": "zwei", "three": "drei", "four": "vier", "five": "fünf", "six": "sechs"}
WHO = {"I come": "ich komme", "we eat": "wir essen", "she goes": "sie geht", "he sleeps": "er schläft"}
WHEN = {"today": "heute", "tomorrow": "morgen", "often": "oft", "never": "nie"}
PAST = {"at": "um", "at ten past": "um zehn nach", "at a quarter to": "um Viertel vor"}

pairs = [
    {"english": f"{who} {past} {hour} {when}", "german": f"{WHO[who]} {WHEN[when]} {PAST[past]} {HOURS[hour]}"}
    for who, past, hour, when in product(WHO, PAST, HOURS, WHEN)
]
random.Random(0).shuffle(pairs)

client = Client()
client.fit(
    "german", pairs[30:], target="german", kind="seq2seq", architecture="lstm", hidden=64, epochs=25, learning_rate=0.01
)
print(pairs[0]["english"], "→", client.predict("german", pairs[:1]).predictions[0])
print("BLEU on new sentences:", round(client.score("german", pairs[:30])["score"], 1))
