"""The text tower of a CLIP or SigLIP model in `transformers` format."""

import json
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from embeddings.backbones.huggingface import files
from embeddings.backbones.huggingface.models import BEHAVIOUR_KEYS, hash_tensors, import_transformers, load_model
from embeddings.backbones.loading import translate_load_errors
from embeddings.backbones.names import BackboneRequest
from embeddings.backbones.spec import BackboneSpec, FeatureSpec
from embeddings.backbones.text import TextTower
from embeddings.runtime.device import choose_device


class TransformersTextTower(TextTower):
    def __init__(self, request: BackboneRequest, device: str | None = None) -> None:
        self.device = choose_device(device)
        self.repository = None if request.is_local else request.source
        with translate_load_errors(request), import_transformers(request) as transformers:
            directory, _ = files.load_config(request.source)
            if self.repository:
                files.fetch_tokenizer(self.repository, directory)
            self.model = load_model(transformers, request)
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(
                directory, local_files_only=True, trust_remote_code=False
            )
        self.model.vision_model = None
        config, projection = self.model.config.text_config, getattr(self.model, "text_projection", None)
        architecture = json.dumps({"text": {key: getattr(config, key) for key in BEHAVIOUR_KEYS}})
        weights_hash = hash_tensors(self.model.text_model, projection)
        width = (projection or self.model.text_model.head).out_features
        self.features = FeatureSpec(BackboneSpec(request.name, weights_hash, architecture, "", "text", width), "fp32")
        self.model.to(self.device)

    def _tokenize_phrases(self, phrases: Sequence[str]) -> list[Tensor]:
        # SigLIP was trained on padded lower-case text, and pools at the last position. CLIP's mask hides any padding.
        tokens = self.tokenizer(
            [phrase.lower() for phrase in phrases],
            padding="max_length" if self.model.config.model_type == "siglip" else False,
            truncation=True,
            max_length=self.model.config.text_config.max_position_embeddings,
        )
        return list(map(torch.tensor, tokens["input_ids"]))

    @torch.no_grad()
    def _encode_tokens(self, tokens: Tensor) -> np.ndarray:
        return self.model.get_text_features(input_ids=tokens.to(self.device)).pooler_output.cpu().numpy()
