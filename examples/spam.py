"""A text classifier with no options: it finds the text column itself, and says which words decide."""

import random

from fitserve import Client

random.seed(0)
PHRASES = {  # Made-up messages.
    "spam": [
        "win a free prize",
        "claim your cash now",
        "urgent offer ends today",
        "click this link",
        "you are a winner",
    ],
    "ham": [
        "see you at lunch",
        "the meeting has moved",
        "call me when you land",
        "thanks for today",
        "are you home now",
    ],
}
labels = random.choices(list(PHRASES), k=200)
messages = [{"text": ", ".join(random.sample(PHRASES[label], 3)), "label": label} for label in labels]

client = Client()
client.fit("spam", messages, target="label", positive="spam")
new = [{"text": "Claim your FREE prize!"}, {"text": "lunch at home today?"}]
for row, label, why in zip(new, client.predict("spam", new).predictions, client.explain("spam", new), strict=True):
    print(f"{row['text']!r} is {label}, mostly for {list(why['words']['text'])[:2]}")
