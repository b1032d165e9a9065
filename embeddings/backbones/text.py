"""The text tower of an open_clip backbone, which embeds phrases in the same space as its images."""

import json
import shlex
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from embeddings.backbones import linears
from embeddings.backbones.download import fetch_file
from embeddings.backbones.loading import hash_weights, load_open_clip_model, translate_load_errors
from embeddings.backbones.names import BackboneRequest
from embeddings.backbones.prefix_tree import encode_with_shared_prefixes, has_causal_tower
from embeddings.backbones.spec import BackboneSpec, FeatureSpec
from embeddings.runtime.device import choose_device
from embeddings.runtime.errors import UserError
from embeddings.runtime.process import tune_allocator
from embeddings.runtime.progress import create_progress_bar

BATCH_TOKENS = 1024
TOKENIZER, TOKENIZER_CONFIG = "tokenizer.json", "tokenizer_config.json"

Tokenizer = Callable[[list[str]], Tensor]  # phrases -> [n, context length]


class TextTower:
    def __init__(self, request: BackboneRequest, device: str | None = None) -> None:
        tune_allocator()
        self.device = choose_device(device)
        with translate_load_errors(request):
            self.model, _, config, self.repository = load_open_clip_model(request)
            self.tokenize = _load_tokenizer(request, config["text_cfg"])
        self.model.visual = None
        self.model.eval().requires_grad_(False).to(self.device)
        architecture = json.dumps({"text": config["text_cfg"], "quick_gelu": config.get("quick_gelu", False)})
        spec = BackboneSpec(request.name, hash_weights(self.model), architecture, "", "text", config["embed_dim"])
        self.features = FeatureSpec(spec, "fp32")
        if self.device.type == "cpu" and linears.can_use_kernel(linears.PackedLinear):
            # Not the final projection: open_clip checks whether that is an `nn.Linear`.
            blocks = getattr(self.model, "text", self.model).transformer
            linears.replace_linears(blocks, linears.PackedLinear, keep_weights=True)
        self.shares_prefixes = has_causal_tower(self.model) and torch.backends.mkldnn.enabled

    def __call__(self, phrases: Sequence[str]) -> np.ndarray:
        """Return float32 [len(phrases), width]. Phrases are truncated to the context length."""
        tokens = self._tokenize_phrases(phrases)
        rows_by_length = defaultdict(list)
        for row, token_ids in enumerate(tokens):
            rows_by_length[len(token_ids)].append(row)
        vectors = np.empty((len(phrases), self.features.backbone.width), np.float32)
        with create_progress_bar("Embedding text", len(phrases), "phrases") as bar:
            for length, rows in rows_by_length.items():
                for batch in batched(rows, BATCH_TOKENS // length + 1):
                    vectors[list(batch)] = self._encode_tokens(torch.stack([tokens[row] for row in batch]))
                    bar.update(len(batch))
        return vectors

    def _tokenize_phrases(self, phrases: Sequence[str]) -> list[Tensor]:
        return [ids[: ids.argmax() + 1] if self.shares_prefixes else ids for ids in self.tokenize(list(phrases))]

    @torch.no_grad()
    def _encode_tokens(self, tokens: Tensor) -> np.ndarray:
        if self.shares_prefixes:
            return encode_with_shared_prefixes(self.model, tokens).cpu().numpy()
        return self.model.encode_text(tokens.to(self.device)).cpu().numpy()


def _load_tokenizer(request: BackboneRequest, config: dict[str, Any]) -> Tokenizer:
    import open_clip

    name = f"local-dir:{request.source}" if request.is_local else request.source.partition("/")[0]
    repository = config.get("hf_tokenizer_name")
    if not repository:
        return open_clip.get_tokenizer(name)
    # SigLIP's tokenizers are plain ones from the Hub. open_clip would need all of transformers to read them.
    if config.get("tokenizer_kwargs") == {"clean": "canonicalize"}:
        return _load_siglip_tokenizer(request, repository, config["context_length"])
    if not request.is_local:
        # Not every repository has a TOKENIZER_CONFIG; config.json then implies the tokenizer's class.
        for alternatives in ([TOKENIZER_CONFIG, TOKENIZER], [TOKENIZER], ["config.json"]):
            fetch_file(repository, alternatives, f"the tokenizer of {request.name}")
    return open_clip.get_tokenizer(name, local_files_only=True)


def _load_siglip_tokenizer(request: BackboneRequest, repository: str, length: int) -> Tokenizer:
    """Load the tokenizer from a local backbone's directory, or else from `repository`."""
    import tokenizers
    from open_clip.tokenizer import get_clean_fn

    for filename in (TOKENIZER, TOKENIZER_CONFIG):
        if not request.is_local:
            path = fetch_file(repository, [filename], f"the tokenizer of {request.name}")
        elif not (path := Path(request.source, filename)).is_file():
            raise UserError(
                f"The backbone {request.source} lacks {filename}, a file of its tokenizer. Run `hf download "
                f"{repository} {TOKENIZER} {TOKENIZER_CONFIG} --local-dir {shlex.quote(request.source)}`."
            )
    tokenizer = tokenizers.Tokenizer.from_file(str(path.parent / TOKENIZER))
    pad_token = json.loads((path.parent / TOKENIZER_CONFIG).read_bytes())["pad_token"]
    tokenizer.enable_padding(length=length, pad_id=tokenizer.token_to_id(pad_token), pad_token=pad_token)
    tokenizer.enable_truncation(length)
    clean = get_clean_fn("canonicalize")
    return lambda phrases: torch.tensor([tokenizer.encode(clean(phrase)).ids for phrase in phrases])
