"""Read the cells and tables that `reproduce` stored before run format 3, which have no behaviour fingerprints."""

from pathlib import Path
from typing import Any

from vasr.core.files import read_json
from vasr.core.outputs import STUDY
from vasr.engine.runs.behaviour import Fingerprint

# Their directory names include these hashes of each reasoner's source code at that release.
CODE_HASHES = {
    "relation": "ba3dc2ccf350ea0777654b0bafa20b4e",
    "facets": "6965fd436520ba1f5b0d7e55e667acbd",
    "direction": "3886438496b74ca47f0251288d0e80f4",
    "correspondence": "4684b6498931ec121a10d05a82decd98",
    "arithmetic": "8bc4a6796a65858123ad2644e754b226",
    "concat": "10505ff72e90ca80dbf2896f8197ef32",
    "supervised-arithmetic": "10505ff72e90ca80dbf2896f8197ef32",
    "pong": "bdc9482a5d2bc2d9453179663513efd6",
    "copinet": "f640ce83be27019c79c52c3ef6fb4a9e",
    "dcnet": "ccd92ab438ef29a2f1b824d95587a0f7",
    "scl": "53deccc32f7e63629ecfe4fe4c3a2cd6",
    "relbase": "8ddcc00c3bbccd71b8057e6a9e80ac0b",
    "predrnet": "4f86f1c5b8e4a9f3fcab4937372e84a8",
    "drnet": "fc7b886711a8654c5663721eb5f9aafd",
    "seq2seq": "cb43f1609e737ba6e36398c9c5e922d1",
    "induction": "ad6f6babecaaafa43fce29400a30a8da",
    "pixel-induction": "f31e39e386eb149f0677a52f148ff40d",
    "candidates-only": "2a48c7ccac449bf50a11a5b99817cbc0",
    "nearest-b": "8bc4a6796a65858123ad2644e754b226",
    "nearest-c": "8bc4a6796a65858123ad2644e754b226",
    "farthest-a": "8bc4a6796a65858123ad2644e754b226",
    "avoid-c": "8bc4a6796a65858123ad2644e754b226",
}
# What that release's trainer and metrics give on the probes.
TRAINER_FINGERPRINT: Fingerprint = {
    "outputs": [
        [1.299862, 1.673683, -0.063705],
        [12.0, 3.0],
        [1.164332, 1.799459, 0.235323],
        [24.0, 3.0],
        [1.496322, 1.706899, -0.049163],
        [6.0, 1.0],
    ],
    "tolerances": [0.00017, 0.0012, 0.00018, 0.0024, 0.00017, 0.0006],
}
METRICS_FINGERPRINT: Fingerprint = {
    "outputs": [
        [
            0.278333,
            0.199943,
            0.373124,
            0.255,
            0.179743,
            0.348384,
            0.313333,
            0.202039,
            0.451264,
            0.243333,
            0.145577,
            0.377715,
        ],
        [0.1875, 0.4, 0.775],
        [-9.09375],
    ],
    "tolerances": [4.5e-05, 7.7e-05, 0.00091],
}


def get_metrics_fingerprint(result: dict[str, Any], trainable: bool) -> Fingerprint | None:
    """Return None for a run on photos, which is evaluated again: copies of its training images were not excluded."""
    return None if trainable and result["training"]["backbone"] else METRICS_FINGERPRINT


def preserve_earlier_tables(stem: Path) -> None:
    """Rename that release's tables to `STEM.old.SUFFIX`. They have no checksum to show whether they were edited."""
    paths = [Path(f"{stem}{suffix}") for suffix in STUDY.suffixes]
    paths = [path for path in paths if not STUDY.is_replaceable(path)]
    results = stem.parent.glob("runs/*/result.json")
    if paths and any("metrics_fingerprint" not in read_json(result) for result in results):
        for path in paths:
            if not (backup := path.with_stem(f"{path.stem}.old")).exists():
                path.rename(backup)
