"""The tables that `vasr reproduce` can measure. `published/` has the results as the papers print them."""

from itertools import product

from vasr.data.raven.omission import TEST_SPLITS
from vasr.papers.specs import Column, DatasetSpec, Row, Study, Table


def _make_columns(family: str, names: dict[str, str]) -> dict[str, Column]:
    return {column: Column(DatasetSpec(family, name)) for column, name in names.items()}


PONG = "Advancing Generalization Across a Variety of Abstract Visual Reasoning Tasks (Małkiński and Mańdziuk 2025)"
RAVEN = _make_columns("raven", {
    "I-RAVEN": "i-raven", "I-RAVEN-Mesh": "i-raven-mesh",
    "A/Color": "a-color", "A/Position": "a-position", "A/Size": "a-size", "A/Type": "a-type",
})  # fmt: skip
EXTENDED = _make_columns("raven", {
    "A/ColorSize": "a-color-size", "A/ColorType": "a-color-type", "A/SizeType": "a-size-type",
    "A/Color-P": "a-color-p", "A/Color-A": "a-color-a", "A/Color-D3": "a-color-d3",
})  # fmt: skip
PGM = _make_columns("pgm", {
    "Neutral": "neutral", "Interpolation": "interpolation", "HO-AP": "attrs.pairs", "HO-TP": "attr.rel.pairs",
    "HO-Triples": "attr.rels", "HO-LT": "attrs.line.type", "HO-SC": "attrs.shape.color",
    "Extrapolation": "extrapolation",
})  # fmt: skip
VAP = _make_columns("vap", {
    "ND Transfer": "novel.domain.transfer", "NTD LineType": "novel.target.domain.line.type",
    "NTD ShapeColor": "novel.target.domain.shape.color", "NAV Interpolation": "interpolation",
    "NAV Extrapolation": "extrapolation",
})  # fmt: skip
VASR = _make_columns("vasr", {"Random": "random", "Difficult": "difficult"})

PONG_ROW = {"PoNG": Row("pong")}


def _make_baseline_rows(*labels: str) -> dict[str, Row]:
    return {label: Row(label.lower()) for label in labels}


RAVEN_ROWS = _make_baseline_rows("CoPINet", "DRNet", "PredRNet", "RelBase", "SCL") | PONG_ROW
PGM_ROWS = _make_baseline_rows("SCL", "PredRNet", "DRNet") | PONG_ROW
VAP_ROWS = _make_baseline_rows("PredRNet") | PONG_ROW
PHOTO_ROWS = {
    "Zero-Shot ViT": Row("arithmetic", logits=True),
    "Zero-Shot Swin": Row("arithmetic", logits=True, backbone="swin-l"),
    "Supervised Concat": Row("concat"),
} | PONG_ROW
ABLATION_ROWS = PONG_ROW | {
    label: Row("pong", {"ablation": ablation})
    for label, ablation in {
        "w/o P1 and P2": "no-p1-p2", "w/o P3 and P4": "no-p3-p4", "w/o TCN": "no-tcn", "beta = 0": "no-beta",
        "gamma = 0": "no-gamma", "beta = gamma = 0": "no-beta-gamma", "union": "union",
    }.items()
}  # fmt: skip
RAVEN_NOTE = "CoPINet and DRNet are measured under their own authors' recipes, and published under the PoNG paper's."
SETUP_NOTE = (
    "The baselines are measured as for the PoNG paper's Table 1; their published results may be from other setups."
)

KIVA_NOTES = (
    "Each problem lists C itself among its three candidates, so avoid-c, which uses only that fact, scores 50.",
    "People and GPT-o1 are read off the paper's plots, to about 5 points; GPT-4V is recomputed from its authors' logs.",
    "correspondence was tuned on trials 0 to 9 of KiVA and 0 to 4 of KiVA-adults. The rows 'outside dev' omit them.",
)

OMITTED = {
    "remove-1": DatasetSpec("raven", "i-raven", ("Progression",)),
    "remove-2": DatasetSpec("raven", "i-raven", ("Progression", "Arithmetic")),
}
SEQ2SEQ = {
    label: Row("seq2seq", metric=metric, matrices=20_000)
    for label, metric in {
        "Token accuracy": "token_accuracy",
        "Choice accuracy": "accuracy",
        "F1": "f1",
        "TER": "ter",
    }.items()
}


def _make_omission_tables() -> tuple[Table, ...]:
    tables = []
    configurations = ("center", "2x2", "3x3", "o-ic", "o-ig", "l-r", "u-d")
    for number, (regime, test) in enumerate(product(OMITTED, ("different", "same")), 1):
        columns = {name: Column(OMITTED[regime], test, name) for name in configurations}
        title = f"Table {number}: seq2seq, {regime}, {test}"
        tables.append(Table(title, f"omission-{number}", columns, SEQ2SEQ, percent=False))
    columns = {f"{regime} {test}": Column(data, test) for regime, data in OMITTED.items() for test in TEST_SPLITS}
    rows = {"Seq-seq": SEQ2SEQ["Choice accuracy"], "CoPINet": Row("copinet"), "DCNet": Row("dcnet"), **PONG_ROW}
    rows["induction"] = Row("induction", matrices=5000)
    return (*tables, Table("Table 5: choice accuracy", "omission-5", columns, rows))


STUDIES = {
    "i-raven": Study(
        PONG, (Table("Table 1: RAVEN-related data sets", "pong-1", RAVEN, RAVEN_ROWS),), notes=(RAVEN_NOTE,)
    ),
    "a-i-raven": Study(
        PONG, (Table("Table 2: A-I-RAVEN, extended", "pong-2", EXTENDED, RAVEN_ROWS),), notes=(RAVEN_NOTE,)
    ),
    "pgm": Study(PONG, (Table("Table 3: PGM", "pong-3", PGM, PGM_ROWS),), notes=(SETUP_NOTE,)),
    "vap": Study(PONG, (Table("Table 4: VAP", "pong-4", VAP, VAP_ROWS, percent=False),), notes=(SETUP_NOTE,)),
    "vasr": Study(
        PONG,
        (Table("Table 5: VASR", "pong-5", VASR, PHOTO_ROWS),),
        notes=("A tie among k counts as 1/k here, and as correct in the published results of the baselines.",),
    ),
    "ablations": Study(PONG, (Table("Table 6: PoNG ablations", "pong-6", RAVEN, ABLATION_ROWS, differences=True),)),
    "rule-omission": Study(
        "A Study of Rule Omission in Raven's Progressive Matrices", _make_omission_tables(), seeds=1, has_chart=True
    ),
    "kiva": Study(
        "KiVA: Kid-inspired Visual Analogies for Testing Large Multimodal Models (Yiu et al. 2025)",
        # The tables list no columns or rows to schedule: `measure_kiva` fills them.
        tuple(Table(f"Extrapolation: {level}", level.lower(), {}, {}) for level in ("KiVA", "KiVA-adults")),
        notes=KIVA_NOTES,
    ),
}
