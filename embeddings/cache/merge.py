"""Merge other caches into one, such as those filled on other machines."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from embeddings.backbones.spec import FeatureSpec
from embeddings.cache import migrations, schema
from embeddings.cache.checksum import get_stored_size, verify_blob
from embeddings.cache.schema import CacheDatabase
from embeddings.cache.vectors import Cache
from embeddings.runtime.errors import UserError
from embeddings.runtime.hashing import Digest

BATCH_SIZE = 1000  # vectors in memory at a time
BATCH_BYTES = 32 << 20


def merge_caches(cache: Cache, *others: str | Path, dry_run: bool = False) -> int:
    """Copy missing entries from the cache directories `others` into `cache`, and return the number of new vectors.

    The merge is atomic, and `others` are opened read-only. For a duplicate key, the earlier cache's entry wins.
    """
    with ExitStack() as stack:
        sources = [_open_source(cache, Path(other).expanduser(), stack) for other in others]
        if dry_run:
            new_digests: dict[str, set[Digest]] = {}
            for source in sources:
                for features in source.list_spaces():
                    for batch in _iter_new_vectors(cache, source, features):
                        new_digests.setdefault(features.id, set()).update(batch)
            return sum(map(len, new_digests.values()))
        with cache.lock_and_translate_errors(), cache.connection:  # one transaction for all sources
            cache.connection.execute("BEGIN IMMEDIATE")
            return sum(_copy_source(cache, source) for source in sources)


def _copy_source(cache: Cache, source: CacheDatabase) -> int:
    source.fetch_rows("BEGIN")  # read one consistent snapshot, even if another process is writing
    spaces = source.list_spaces(with_descriptors=True)
    added = sum(_copy_vectors(cache, source, features) * (not features.is_descriptors) for features in spaces)
    for table in migrations.list_portable_tables(source):
        # A row of `manifests` lists a whole split, so those are read one at a time.
        for rows in source.stream_rows(f"SELECT * FROM {table}", batch_size=1 if table == "manifests" else BATCH_SIZE):
            placeholders = ",".join("?" * len(rows[0]))
            cache.stage_rows(f"INSERT OR IGNORE INTO {table} VALUES ({placeholders})", rows)
    source.commit()
    return added


def _open_source(cache: Cache, directory: Path, stack: ExitStack) -> CacheDatabase:
    """Open and validate the cache in `directory`. `stack` closes it."""
    path = directory / schema.FILE_NAME
    no_cache = UserError(f"--merge {directory} holds no cache. Expected a directory with a {schema.FILE_NAME}.")
    if not path.is_file():
        raise no_cache
    if path.samefile(cache.path):
        raise UserError(f"--merge {directory} is the cache itself. Expected the directory of another cache.")
    source = CacheDatabase(directory, "copy it here again", read_only=True)
    stack.callback(source.connection.close)
    if not source.version:
        raise no_cache
    # Detect damage now. Otherwise the copy would fail, with an error that names `cache` instead.
    ((status,),) = source.fetch_rows("PRAGMA quick_check(1)")
    if status != "ok":
        raise source.make_corruption_error(status.splitlines()[-1])
    sql = "SELECT name FROM pragma_table_info(?)"
    for table in ("spaces", "vectors", *migrations.list_portable_tables(source)):
        if source.fetch_rows(sql, table) != cache.fetch_rows(sql, table):
            raise source.make_corruption_error(f"its table {table} is missing or has unexpected columns")
    return source


def _iter_new_vectors(cache: Cache, source: CacheDatabase, features: FeatureSpec) -> Iterator[dict[Digest, bytes]]:
    """Yield batches of the source's stored vectors that are intact, and that the cache lacks."""
    sql = f"SELECT digest, vector {schema.FROM_SPACE}"
    size = get_stored_size(features.backbone)
    for rows in source.stream_rows(sql, features.id, batch_size=max(1, min(BATCH_SIZE, BATCH_BYTES // size))):
        missing = cache.find_missing(features, (digest for digest, _ in rows))
        if batch := {digest: blob for digest, blob in rows if digest in missing and verify_blob(blob, size)}:
            yield batch


def _copy_vectors(cache: Cache, source: CacheDatabase, features: FeatureSpec) -> int:
    """Stage the new vectors of `features`, and return their count."""
    space_id = features.id
    added = 0
    for batch in _iter_new_vectors(cache, source, features):
        if not added:
            cache.stage_rows(schema.INSERT_SPACE, [(space_id, schema.serialize_features(features))])
        cache.stage_rows(schema.INSERT_VECTOR, ((space_id, digest, blob) for digest, blob in batch.items()))
        migrations.copy_unchecked(cache, source, list(batch))
        added += len(batch)
    return added
