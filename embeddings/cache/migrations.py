"""Everything that reads caches of format 1, and the CPU-dependent weight hashes of early format 2 caches."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import IO, Any

from embeddings.backbones.names import BackboneRequest
from embeddings.backbones.spec import BackboneSpec, FeatureSpec
from embeddings.cache.schema import FORMAT, FORMAT_2_TABLES, CacheDatabase
from embeddings.images import colour, decode, formats, repair
from embeddings.images.source import ImageSource
from embeddings.runtime.hashing import Digest

ZEROED_BYTES = 512  # no backbone ends a vector with this many zero bytes, but a lost disk block does


def upgrade_schema(cache: CacheDatabase) -> None:
    """Add format 2's tables, as temporary ones if `cache` is read-only, and mark existing vectors as unchecked."""
    with cache.lock_and_translate_errors(), cache.connection as connection:
        if cache.writable:
            connection.execute("BEGIN IMMEDIATE")
            if connection.execute("PRAGMA user_version").fetchone()[0] == FORMAT:  # another process upgraded it
                return
            connection.execute(f"PRAGMA user_version = {FORMAT}")
        for table in FORMAT_2_TABLES:
            connection.execute(f"CREATE {'' if cache.writable else 'TEMP '}TABLE {table}")
        connection.execute("INSERT OR IGNORE INTO unchecked SELECT digest FROM vectors ORDER BY digest")


def list_portable_tables(cache: CacheDatabase) -> list[str]:
    """Return the tables of `cache` whose rows can be copied unchanged to another cache."""
    return ["files", "backbones", "manifests", *(["thumbnails"] if cache.version > 1 else [])]


def verify_format_1_blob(blob: bytes) -> bytes | None:
    """Return a vector that was stored without a checksum, or None if its end has been zeroed."""
    return None if blob.endswith(bytes(min(len(blob), ZEROED_BYTES))) else blob


def find_unchecked(cache: CacheDatabase, digests: Sequence[Digest]) -> list[Digest]:
    """Return those of `digests` whose vectors may come from format 1's decoder, in the given order."""
    if not cache.fetch_rows("SELECT 1 FROM unchecked LIMIT 1"):
        return []
    unchecked = {digest for (digest,) in cache.lookup_rows("SELECT digest FROM unchecked WHERE digest", digests)}
    return [digest for digest in digests if digest in unchecked]


def copy_unchecked(cache: CacheDatabase, source: CacheDatabase, digests: Sequence[Digest]) -> None:
    """Stage the `unchecked` rows for vectors that are merged from `source`. In format 1, all are unchecked."""
    unchecked = digests if source.version == 1 else find_unchecked(source, digests)
    cache.stage_rows("INSERT OR IGNORE INTO unchecked VALUES (?)", [(digest,) for digest in unchecked])


def delete_outdated_vectors(cache: CacheDatabase, source: ImageSource, names: Mapping[Digest, str]) -> None:
    """Delete the vectors of the images in `names` that format 1 decoded incorrectly. Each image is checked once."""
    unchecked = find_unchecked(cache, list(names))
    outdated = []
    for digest in unchecked:
        with source.open_file(names[digest])[0] as stream:
            if _has_decoding_changed(stream):
                outdated.append(digest)
    if outdated:
        cache.delete_entries(outdated)
    cache.write_if_writable("DELETE FROM unchecked WHERE digest = ?", [(digest,) for digest in unchecked])


def _has_decoding_changed(stream: IO[bytes]) -> bool:
    """Return whether format 1 decoded this file to other pixels. For most files the header decides."""
    if stream.read(len(repair.JPEG_SIGNATURE)) == repair.JPEG_SIGNATURE:
        return False
    stream.seek(0)
    try:
        with formats.use_pillow_settings():
            image = formats.open_image(stream)
            if image.format == "TIFF" and image.tell():  # its first frame is a thumbnail
                return True
            if colour.is_high_bit_depth_grey(image):
                values = colour.to_float_array(image)
                peak = float(values.max())
                levels = (white for white in (1, 255, colour.WHITE_16_BIT) if peak <= white)
                format_1_white = colour.WHITE_16_BIT if ";16" in image.mode else next(levels, peak)
                return colour.estimate_white_level(values, image.mode) != format_1_white
            if decode.is_16_bit_rgb(image):
                image.load()
                stream.seek(0)
                return decode.rescale_16_bit_rgb(image, stream.read()) is not None
    except Exception as error:  # any other undecodable file never had a vector
        return isinstance(error, formats.ThumbnailOnlyError)
    return False


def lacks_portable_hash(request: BackboneRequest, record: dict[str, Any], spec: BackboneSpec) -> bool:
    """Return whether `record` identifies a resized backbone only by one CPU's hash. Loading it gives the others."""
    return bool(request.size) and "hashes" not in record and len(spec.weight_hashes) == 1


def find_stored_features(features: FeatureSpec, cache: CacheDatabase) -> FeatureSpec:
    """Return `features`, under the equivalent hash of its weights for which `cache` has the most vectors."""
    backbone = features.backbone
    if len(backbone.weight_hashes) == 1:
        return features
    matches = [stored for stored in cache.list_spaces() if stored.backbone == backbone]
    weights = max(matches, key=cache.count_vectors, default=features).backbone.weights
    backbone = replace(backbone, weights=weights, equivalent_weights=tuple(backbone.weight_hashes))
    return FeatureSpec(backbone, features.precision)
