"""Write the text vectors that ship with the package. Run it after a change to the general facets or their templates."""

import argparse

from embeddings.backbones.names import parse_backbone
from embeddings.backbones.text import TextTower
from embeddings.cache.bundled_text import write_bundle
from embeddings.cache.vectors import Cache
from embeddings.text import hash_phrase
from reasoners.vector.vocabulary import GENERAL_FACETS
from reasoners.vector.words import make_phrases


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=["clip-b32", "siglip2-b16"])
    phrases = make_phrases(GENERAL_FACETS)
    for name in parser.parse_args().presets:
        tower = TextTower(parse_backbone(name), "cpu")
        assert tower.repository, f"{name} is not from the Hub."
        vectors = dict(zip(map(hash_phrase, phrases), tower(phrases), strict=True))
        write_bundle(tower.features.backbone, tower.repository, vectors, Cache())


if __name__ == "__main__":
    main()
