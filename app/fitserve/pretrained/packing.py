"""Packs a folder in Hugging Face's layout into our one file. Only JSON and safetensors are read, so nothing can run."""

import json
import math
from pathlib import Path
from typing import Any

import msgspec
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from fitserve.pretrained.recipe import MAX_TOKENS, RECIPE, TOKENIZER, Recipe

Weights = dict[str, Tensor]

_BERT = "attention.self.query attention.self.key attention.self.value attention.output.dense attention.output.LayerNorm"
_MPNET = "attention.attn.q attention.attn.k attention.attn.v attention.attn.o attention.LayerNorm"
_BERT_REST = "intermediate.dense output.dense output.LayerNorm"
_VIT = "attention.attention.query attention.attention.key attention.attention.value attention.output.dense"
# What each architecture calls these parts of a layer.
_PARTS = "query key value mix norm1 widen narrow norm2"
_NAMES = {
    **dict.fromkeys(("bert", "roberta", "xlm-roberta"), f"{_BERT} {_BERT_REST}"),
    "mpnet": f"{_MPNET} {_BERT_REST}",
    "dinov2": f"{_VIT} norm1 mlp.fc1 mlp.fc2 norm2",
    "vit": f"{_VIT} layernorm_before intermediate.dense output.dense layernorm_after",
}
_PLAIN_MODULES = "Transformer", "Pooling", "Normalize"
_POOLINGS = {"mean": "mean", "mean_tokens": "mean", "cls": "first", "cls_token": "first"}
_FARTHEST_BUCKET = 128  # Of MPNet's distances between tokens.


class Unsupported(ValueError):
    """The message says what about the folder is."""


def pack(folder: Path, path: Path) -> None:
    """The same folder always gives the same bytes."""
    config = _json(folder / "config.json")
    if (kind := config.get("model_type")) not in _NAMES:
        raise Unsupported(f"its architecture is {kind}, and fitserve runs {', '.join(_NAMES)}")
    is_absolute = config.get("position_embedding_type", "absolute") == "absolute"
    if config.get("hidden_act", "gelu") != "gelu" or config.get("use_swiglu_ffn") or not is_absolute:
        raise Unsupported("its layers are not the usual ones, with GELU and absolute positions")
    given = {
        name.removeprefix(f"{kind.removeprefix('xlm-')}.").replace(".gamma", ".weight").replace(".beta", ".bias"): each
        for name, each in load_file(folder / "model.safetensors").items()
    }
    fields, weights = (_for_pictures if kind in ("dinov2", "vit") else _for_text)(folder, config, given)
    sizes = {"width": "hidden_size", "layers": "num_hidden_layers", "heads": "num_attention_heads"}
    fields |= {ours: config[theirs] for ours, theirs in sizes.items()} | {"epsilon": config["layer_norm_eps"]}
    recipe = msgspec.convert(fields, Recipe)
    for layer in range(recipe.layers):
        weights |= {f"{layer}.{name}": each for name, each in _layer(given, f"encoder.layer.{layer}", kind).items()}
    weights = {
        name: (each.float() if each.is_floating_point() else each).contiguous() for name, each in weights.items()
    }
    save_file(weights | {RECIPE: _as_tensor(msgspec.json.encode(recipe))}, path)


def _layer(given: Weights, prefix: str, kind: str) -> Weights:
    """Joins the three projections of attention, and folds any scaling of a block into its last matrix."""
    names, found = dict(zip(_PARTS.split(), _NAMES[kind].split(), strict=True)), Weights()
    for end in ("weight", "bias"):
        own = {part: given[f"{prefix}.{name}.{end}"].float() for part, name in names.items()}
        own["attend"] = torch.cat([own.pop(part) for part in ("query", "key", "value")])
        for part, number in (("mix", 1), ("narrow", 2)):
            if (scale := given.get(f"{prefix}.layer_scale{number}.lambda1")) is not None:
                own[part] = own[part] * (scale[:, None] if end == "weight" else scale)
        found |= {f"{part}.{end}": each for part, each in own.items()}
    return found


def _for_text(folder: Path, config: dict[str, Any], given: Weights) -> tuple[dict[str, Any], Weights]:
    modules = [each["type"].rpartition(".")[2] for each in _json(folder / "modules.json", [])]
    pooling = _json(folder / "1_Pooling/config.json", {"pooling_mode": "mean"})
    modes = [name.removeprefix("pooling_mode_") for name, on in pooling.items() if on is True and "_mode_" in name]
    mode, *others = modes or [pooling.get("pooling_mode")]
    if others or str(mode) not in _POOLINGS or set(modules) - set(_PLAIN_MODULES):
        raise Unsupported("it pools its tokens otherwise than by their mean or the first")
    first = 0 if config["model_type"] == "bert" else config["pad_token_id"] + 1
    positions = given["embeddings.position_embeddings.weight"][first:].float()
    longest = _json(folder / "sentence_bert_config.json", {}).get("max_seq_length") or MAX_TOKENS
    positions = positions[: min(longest, MAX_TOKENS)]
    weights = {
        "words": given["embeddings.word_embeddings.weight"],
        "positions": positions + given.get("embeddings.token_type_embeddings.weight", torch.zeros(1))[0],
        "norm.weight": given["embeddings.LayerNorm.weight"],
        "norm.bias": given["embeddings.LayerNorm.bias"],
        TOKENIZER: _as_tensor((folder / "tokenizer.json").read_bytes()),
    }
    if (buckets := given.get("encoder.relative_attention_bias.weight")) is not None:
        weights["distances"] = _by_distance(buckets, len(positions))
    return {"reads": {"type": "text", "max_tokens": len(positions)}, "pooling": _POOLINGS[mode]}, weights


def _by_distance(buckets: Tensor, tokens: int) -> Tensor:
    """Gives (heads, distances): the bias of attention for a key from `tokens` - 1 before its query to as many after."""
    distances, half = torch.arange(1 - tokens, tokens), len(buckets) // 2
    sizes, exact = distances.abs(), half // 2
    far = exact + (torch.log(sizes.clamp(min=1) / exact) / math.log(_FARTHEST_BUCKET / exact) * (half - exact)).long()
    return buckets[(distances > 0) * half + sizes.where(sizes < exact, far.clamp(max=half - 1))].T


def _for_pictures(folder: Path, config: dict[str, Any], given: Weights) -> tuple[dict[str, Any], Weights]:
    options, patch = _json(folder / "preprocessor_config.json"), config["patch_size"]
    resized = _side(options["size"])
    side = _side(options["crop_size"]) if (crops := options.get("do_center_crop")) else resized
    first, others = given["embeddings.position_embeddings"][0].float().tensor_split([1])
    if (trained := math.isqrt(len(others))) != (grid := side // patch):
        square = others.T.reshape(1, -1, trained, trained)
        # In double precision, every processor rounds to the same floats.
        others = torch.nn.functional.interpolate(square.double(), (grid, grid), mode="bicubic")[0].flatten(1).T
    weights = {
        "first": given["embeddings.cls_token"][0] + first,
        "positions": others,
        "patches.weight": given["embeddings.patch_embeddings.projection.weight"].flatten(1),
        "patches.bias": given["embeddings.patch_embeddings.projection.bias"],
        "norm.weight": given["layernorm.weight"],
        "norm.bias": given["layernorm.bias"],
    }
    reads = {"type": "image", "side": side, "patch": patch, "crop": side / resized if crops else None}
    reads |= {"resample": options.get("resample", 2), "means": options["image_mean"], "spreads": options["image_std"]}
    return {"reads": reads, "pooling": "first"}, weights


def _side(size: int | dict[str, int]) -> int:
    return size if isinstance(size, int) else min(size.values())


def _json(path: Path, default: Any = None) -> Any:
    return json.loads(path.read_bytes()) if default is None or path.exists() else default


def _as_tensor(content: bytes) -> Tensor:
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)
