"""Find, download and inspect the files of a model. `transformers` is not imported."""

import json
import re
from pathlib import Path
from typing import Any

from embeddings.backbones.download import fetch_file, fetch_optional_files
from embeddings.runtime.errors import UserError

CONFIG = "config.json"
PROCESSOR_CONFIGS = ("preprocessor_config.json", "processor_config.json")
WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
VOCABULARIES = ("tokenizer.json", "vocab.json", "spiece.model")
TOKENIZER_FILES = (*VOCABULARIES, "merges.txt", "special_tokens_map.json", "tokenizer_config.json")
TWO_TOWER_CLASSES = {"clip": "CLIPModel", "siglip": "SiglipModel"}  # by model type


def is_transformers_directory(directory: Path) -> bool:
    """Return whether a directory was written by `save_pretrained`. timm's config has `architecture`."""
    try:
        config = json.loads((directory / CONFIG).read_bytes())
    except (OSError, ValueError):
        return (directory / "adapter_config.json").is_file()
    return isinstance(config, dict) and "model_type" in config and "architecture" not in config


def load_config(source: str) -> tuple[Path, dict[str, Any]]:
    """Return the directory of a local model or of `OWNER/NAME[@REVISION]`, and its config."""
    if Path(source).is_dir() and Path(source).is_absolute():
        path = Path(source, CONFIG)
    elif re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(@.+)?", source):
        path = fetch_file(source, [CONFIG, "open_clip_config.json", "adapter_config.json"], "the model's config")
    else:
        raise UserError(f"--backbone hf:{source} must have the form hf:OWNER/NAME, as in hf:facebook/dinov2-small.")
    if not path.is_file() or path.name == "adapter_config.json":
        raise UserError(
            f"--backbone {source} is an adapter without its base model. Save the whole model with "
            "`model.merge_and_unload().save_pretrained(DIR)` and `processor.save_pretrained(DIR)`, and give DIR."
        )
    try:
        config = json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON ({error}). Restore it, or download the model again.") from error
    if path.name != CONFIG:
        raise UserError(
            f"{source} is in open_clip's format. Run `hf download {source} --local-dir DIR`, and give --backbone DIR."
        )
    if "architecture" in config:
        raise UserError(f"{source} is in timm's format. Write --backbone timm:hf-hub:{source}.")
    return path.parent, config


def has_text_tower(source: str) -> bool:
    """Return whether a model is a whole CLIP or SigLIP. A directory must also have the tokenizer."""
    directory, config = load_config(source)
    class_name = TWO_TOWER_CLASSES.get(config.get("model_type", ""))
    is_partial = any("For" in name for name in config.get("architectures") or ())  # such as a classifier
    has_tokenizer = not Path(source).is_absolute() or any((directory / name).is_file() for name in VOCABULARIES)
    return bool(class_name) and not is_partial and has_tokenizer


def fetch_weights(repository: str) -> None:
    description = f"the weights of hf:{repository}"
    path = fetch_file(repository, WEIGHTS, description)
    if path.suffix == ".json":
        for shard in sorted(set(json.loads(path.read_bytes())["weight_map"].values())):
            fetch_file(repository, [shard], description)


def fetch_tokenizer(repository: str, directory: Path) -> None:
    """Download the tokenizer's files, unless its config, which is fetched last, is in `directory` already."""
    if not (directory / TOKENIZER_FILES[-1]).is_file():
        fetch_optional_files(repository, TOKENIZER_FILES, f"the tokenizer of hf:{repository}")
