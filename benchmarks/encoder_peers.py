"""Times sentence-transformers and transformers, in an environment of their own. It takes the folder of the inputs."""

import base64
import io
import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sentence_transformers import SentenceTransformer
from sklearn.linear_model import LogisticRegressionCV
from transformers import AutoModel
from transformers.models.bit.image_processing_pil_bit import BitImageProcessorPil

PICTURES_A_BATCH = 8


def seconds_of(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


@torch.inference_mode()
def of_pictures():
    pictures = [Image.open(io.BytesIO(base64.b64decode(each))) for each in given["pictures"]]
    batches = (pictures[start : start + PICTURES_A_BATCH] for start in range(0, len(pictures), PICTURES_A_BATCH))
    return torch.cat([dino(**processor(batch, return_tensors="pt")).pooler_output for batch in batches]).numpy()


folder = Path(sys.argv[1])
given = json.loads((folder / "inputs.json").read_text())
minilm, texts = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2"), given["texts"]
dino, processor = (each.from_pretrained("facebook/dinov2-small") for each in (AutoModel, BitImageProcessorPil))
np.savez(folder / "vectors.npz", english=(vectors := minilm.encode(texts)), image=of_pictures())
seconds = {
    "english": min(seconds_of(lambda: minilm.encode(texts)) for _ in range(2)),
    "image": seconds_of(of_pictures),
    "one": float(np.median([seconds_of(lambda text=text: minilm.encode([text])) for text in texts[:200]])),
    "head": seconds_of(lambda: LogisticRegressionCV().fit(vectors, given["labels"])),
}
(folder / "seconds.json").write_text(json.dumps(seconds))
