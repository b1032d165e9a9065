import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import vasr
from vasr.engine.evaluation.answers.choices import parse_choice

LETTERS = "ABCDEFGH"


def write_grey_table(directory, context_count, candidate_count=4, count=24):
    """Write problems whose answer is listed first, is named so, and has the grey level of the first context image."""
    (directory / "images").mkdir(parents=True)
    rows = []
    for problem in range(count):
        context = [f"q{problem}_context{i}.png" for i in range(context_count)]
        candidates = [f"q{problem}_right.png", *(f"q{problem}_wrong{i}.jpg" for i in range(1, candidate_count))]
        for names in (context, candidates):
            for i, name in enumerate(names):
                Image.new("RGB", (24, 16), (problem * 2 + 25 * i,) * 3).save(directory / "images" / name)
        row = {"candidates": json.dumps(candidates)}
        if context_count == 3:
            rows.append(row | dict(zip(("A_img", "B_img", "C_img", "D_img"), [*context, candidates[0]], strict=True)))
        else:
            rows.append(row | {"context": json.dumps(context), "answer": candidates[0]})
    pd.DataFrame(rows).to_csv(directory / "test.csv", index=False)
    return directory


def read_manifest(result):
    return [json.loads(line) for line in Path(result.manifest).read_text().splitlines()]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A data set, its export, and the answers of a system that gets the last 6 of 24 wrong."""
    directory = tmp_path_factory.mktemp("exported")
    data = write_grey_table(directory / "data", 3)
    result = vasr.export(data, out=directory / "out", cache=directory / "cache")
    key = pd.read_csv(result.key)
    truth = key.answer.map(LETTERS.index)
    index = (truth + (key.index >= 18)) % 4
    return data, result, pd.DataFrame({"id": key.id, "index": index, "truth": truth, "source_id": key.source_id})


@pytest.fixture(scope="module")
def raven(tmp_path_factory):
    directory = tmp_path_factory.mktemp("raven")
    vasr.generate("i-raven", count=80, configurations=["center"], out=directory / "data")
    return directory / "data"


@pytest.mark.parametrize(("context_count", "candidate_count"), [(3, 4), (8, 6)])
def test_solver_of_exported_files_scores_100_and_constant_scores_chance(tmp_path, context_count, candidate_count):
    data = write_grey_table(tmp_path / "data", context_count, candidate_count)
    result = vasr.export(data, out=tmp_path / "out")
    shared, records = Path(result.manifest).parent, read_manifest(result)

    def solve_record(record):
        first, *levels = (np.mean(Image.open(shared / path)) for path in [record["context"][0], *record["candidates"]])
        return record["letters"][np.abs(np.array(levels) - first).argmin()]

    ids = [record["id"] for record in records]
    assert vasr.eval(data, answers=pd.DataFrame({"id": ids, "choice": map(solve_record, records)})).accuracy == 1
    for letter in LETTERS[:candidate_count]:
        constant = vasr.eval(data, answers=pd.DataFrame({"id": ids, "choice": letter}))
        assert constant.accuracy == pytest.approx(constant.chance)

    files = [path for path in shared.rglob("*") if path.is_file()]
    assert len(files) == 1 + len(records) * (1 + context_count + candidate_count)
    assert len({path.suffix for path in files}) == 2
    assert not re.search(
        r"right\b\.|wrong|q\d", " ".join([Path(result.manifest).read_text(), *(f.name for f in files)])
    )
    assert not pd.read_csv(result.key).source_id.is_monotonic_increasing
    with pytest.raises(vasr.UserError, match="not empty"):
        vasr.export(data, out=tmp_path / "out")


def test_raven_export_shows_the_keyed_panel(raven, tmp_path):
    result = vasr.export(raven, out=tmp_path / "out")
    assert vasr.eval(raven, answers=result.key).accuracy == 1
    dataset, key = vasr.ProblemDataset(raven, "test", reads="images"), pd.read_csv(result.key).set_index("id")
    for record in read_manifest(result):
        problem = dataset[dataset.ids.index(key.source_id[record["id"]])]
        path = record["candidates"][LETTERS.index(key.answer[record["id"]])]
        np.testing.assert_array_equal(Image.open(tmp_path / "out/problems" / path), problem.candidates[problem.answer])
    with pytest.raises(vasr.UserError, match="not a problem of the dev split"):
        vasr.eval(raven, answers=result.key, split="dev")


class NearTies(vasr.Reasoner):
    """Has exact ties, and scores that differ by less than 1e-6."""

    reads = ("pixels", "vectors")

    def forward(self, context, candidates):
        return 1e-8 * (candidates.flatten(2).float().sum(2).round() % 3)


@pytest.mark.parametrize("kind", ["photos", "raven", "matrices"])
def test_predictions_get_their_reasoners_score(kind, photo_dataset, warm_cache_options, raven, tmp_path):
    options = warm_cache_options if kind == "photos" else {}
    data = {"photos": photo_dataset, "raven": raven}.get(kind) or write_grey_table(tmp_path / "data", 8)
    path = tmp_path / "predictions.csv"
    expected = vasr.eval(data, reasoner=NearTies, predictions=path, **options)
    pd.read_csv(path).to_parquet(tmp_path / "predictions.parquet")
    for answers in (path, tmp_path / "predictions.parquet"):
        actual = vasr.eval(data, answers=answers)
        assert (actual.accuracy, actual.ci95) == (expected.accuracy, expected.ci95)
        assert actual.breakdown == expected.breakdown


def test_predictions_keep_train_overlap_excluded(dataset_copy, warm_cache_options, tmp_path):
    vasr.train(dataset_copy, reasoner="concat", max_steps=1, out=tmp_path / "run", **warm_cache_options)
    test_path, train_path = (next(dataset_copy.glob(f"{split}*.csv")) for split in ("test", "train"))
    pd.concat([pd.read_csv(test_path), pd.read_csv(train_path)[:9]]).to_csv(test_path, index=False)
    path = tmp_path / "predictions.csv"
    expected = vasr.eval(dataset_copy, run=tmp_path / "run", predictions=path, **warm_cache_options)
    actual = vasr.eval(dataset_copy, answers=path)
    assert (actual.accuracy, actual.ci95, actual.seen) == (expected.accuracy, expected.ci95, 9)
    with pytest.raises(vasr.UserError, match="A_img is"):  # these are for dev, whose line numbers are also in test
        vasr.eval(dataset_copy, answers=tmp_path / "run/predictions.csv")


def to_letters(indices):
    return indices.map(LETTERS.__getitem__)


def to_scores(frame, labels):
    return {label: np.where(frame["index"] == index, -0.25, -1.5) for index, label in enumerate(labels)}


def to_source_names(frame):
    return [f"q{line - 2}_{'right.png' if row < 18 else 'wrong1.jpg'}" for row, line in enumerate(frame.source_id)]


LAYOUTS = {
    "letters": lambda f: {"Problem ID": f.id.str.upper(), "Choice": to_letters(f["index"]).str.lower()},
    "from 0": lambda f: {"id": f.id, "prediction": f["index"]},
    "from 1, as floats": lambda f: {"id": f.id, "answer": f["index"] + 1.0},
    "replies": lambda f: {"id": f.id, "response": "A cat, I think.\nThe answer is **" + to_letters(f["index"]) + "**."},
    "beside the key": lambda f: {"id": f.id, "answer": to_letters(f.truth), "pred": to_letters(f["index"])},
    "beside a key from 0": lambda f: {"id": f.id, "label": f.truth, "prediction": to_letters(f["index"])},
    "unknown column": lambda f: {"id": f.id, "gpt": to_letters(f["index"]), "gold": to_letters(f.truth)},
    "beside the options": lambda f: {"id": f.id, **{f"choice_{x}": x for x in "ABCD"}, "vlm": f["index"]},
    "sheet as id": lambda f: {"image": "sheets/" + f.id + ".jpg", "choice": to_letters(f["index"])},
    "exported names": lambda f: {"id": f.id, "choice": "images/" + f.id + "-" + to_letters(f["index"]) + ".jpg"},
    "source names": lambda f: {"id": f.source_id, "choice": to_source_names(f)},
    "scores from 1": lambda f: {"id": f.id, **to_scores(f, [f"score_{i}" for i in range(1, 5)])},
    "scores by letter": lambda f: {
        "id": f.id,
        **dict(reversed(to_scores(f, [f"logprob {x}" for x in "ABCD"]).items())),
    },
    "list of scores": lambda f: {"id": f.id, "scores": np.array(list(to_scores(f, "ABCD").values())).T.tolist()},
    "survey": lambda f: {
        "Timestamp": [1, 2],
        **{f"Problem {i}": [x, x] for i, x in zip(f.id, f["index"], strict=True)},
    },
    "exponents": lambda f: {"id": f.id, "choice": f["index"].map("{:.18e}".format)},
    "list of samples": lambda f: {"id": f.id, "samples": [[letter] * 3 for letter in to_letters(f["index"])]},
    "column for each rater": lambda f: {"id": f.id, "rater_1": f["index"], "rater_2": f["index"]},
    "row for each candidate": lambda f: pd.DataFrame({"id": f.id, **to_scores(f, "ABCD")}).melt(
        "id", var_name="choice", value_name="score"
    ),
}
WRITERS = {
    "plain.csv": lambda frame, path: frame.to_csv(path),
    "german.csv": lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=",", encoding="utf-8-sig"),
    "unicode.txt": lambda frame, path: frame.to_csv(path, index=False, sep="\t", encoding="utf-16"),
    "lines.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "records.json": lambda frame, path: frame.to_json(path, orient="records", indent=2),
    "book.xlsx": lambda frame, path: frame.to_excel(path),
    "table.parquet": lambda frame, path: frame.to_parquet(path),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_and_formats_give_one_score(exported, tmp_path, layout):
    data, _, answers = exported
    frame = pd.DataFrame(LAYOUTS[layout](answers)).sample(frac=1, random_state=0)
    for name, write_frame in WRITERS.items():
        write_frame(frame, tmp_path / name)
        result = vasr.eval(data, answers=tmp_path / name)
        assert (name, result.accuracy, result.answers.missing, result.answers.unparsable) == (name, 0.75, 0, 0)


def test_json_objects_are_read_by_id_or_by_column(exported, tmp_path):
    data, _, answers = exported
    frame = pd.DataFrame(LAYOUTS["from 0"](answers))
    for text in (frame.to_json(), frame.to_json(orient="split"), frame.set_index("id").prediction.to_json()):
        (tmp_path / "answers.json").write_text(text)
        assert vasr.eval(data, answers=tmp_path / "answers.json").accuracy == 0.75


def test_missing_and_unparsable_answers_are_wrong_and_reported(exported):
    data, _, answers = exported
    frame = pd.DataFrame({"id": answers.id, "choice": to_letters(answers.truth)})[2:]
    frame.loc[2:5, "choice"] = [None, "I cannot tell", "E", "A or B"]
    result = vasr.eval(data, answers=frame)
    assert (result.accuracy, result.labelled, result.answers.missing, result.answers.unparsable) == (0.75, 24, 3, 3)
    assert "'I cannot tell' (row 3)" in " ".join(result.notes)


def test_raters_are_averaged_within_each_problem(exported):
    data, _, answers = exported
    right = pd.DataFrame({"id": answers.id, "choice": to_letters(answers.truth)})
    wrong = right.assign(choice=to_letters((answers.truth + 1) % 4))
    result = vasr.eval(data, answers=pd.concat([right, right[:12], wrong[:12]]))
    assert (result.accuracy, result.answers.majority_accuracy) == (pytest.approx((2 / 3 + 1) / 2), 1)


@pytest.mark.parametrize(
    ("make_columns", "message"),
    [
        (lambda f: {"choice": f["index"].clip(1, 3)}, "neither 0 nor 4"),
        (lambda f: {"choice": f.index % 5}, r"both 0 \(row 2\) and 4 \(row 6\)"),
        (lambda f: {"answer": f.truth, "gpt": f["index"]}, "no single column"),
        (lambda f: {"choice": f.truth, "response": f["index"]}, "give different answers"),
        (lambda f: {"choice": "A", "model": f.index % 2}, "expected one system"),
        (lambda f: {"choice": "A", "id": f.index}, "id '0' is not a problem"),
        (lambda f: {f"p{i}": f["index"] for i in range(1, 5)}, "each candidate's score or each rater's choice"),
        (lambda f: {"choice": "no idea"}, "has no answer"),
        (lambda f: to_scores(f, ["score_0", "score_1", "score_2"]), "each of the 4 candidates"),
    ],
)
def test_ambiguous_table_is_refused(exported, make_columns, message):
    data, _, answers = exported
    with pytest.raises(vasr.UserError, match=message):
        vasr.eval(data, answers=pd.DataFrame({"id": answers.id} | make_columns(answers)))


def test_column_name_declares_the_base(exported):
    data, _, answers = exported
    frame = answers[answers.truth.between(1, 2)]
    for base in (0, 1):
        table = pd.DataFrame({"id": frame.id, f"choice_from_{base}": frame.truth + base})
        assert vasr.eval(data, answers=table).accuracy == 0.5


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        *(
            (reply, 1)
            for reply in ["b", "(B).", "Option B", "Ｂ", "B) A dog is in it", "B. It matches A.", "B\n\nA is red"]
        ),
        *((reply, 1) for reply in ['{"answer": "B"}', "<answer>B</answer>", r"So $\boxed{B}$", "I choose image B."]),
        *((reply, 1) for reply in ["The correct option is B, as A is red", "Answer: A? Final answer: B", "Hmm.\nB"]),
        *((reply, 0) for reply in ["The answer is A because it fits", "Answer: A", "the answer is a."]),
        *((reply, None) for reply in ["A dog", "The answer is a dog", "A or B", "The answer is A or B.", "A, B"]),
        *((reply, None) for reply in ["N/A", "-1", "1.5", "The answer is not A", "Answer: A. Answer: B", "Answer: -1"]),
        *(
            (reply, None)
            for reply in ["Choice B is wrong", "A: no\nB: yes\nC: no", "1. The grid is red.\n2. It turns."]
        ),
    ],
)
def test_reply_is_parsed_only_if_it_names_one_choice(reply, expected):
    choice = parse_choice(reply)
    assert (choice and choice.value) == expected


def test_answers_are_rows_in_compare_and_report(photo_dataset, warm_cache_options, exported, tmp_path):
    run, path = tmp_path / "run", tmp_path / "mine.csv"
    vasr.train(photo_dataset, reasoner="concat", max_steps=1, out=run, **warm_cache_options)
    expected = vasr.eval(photo_dataset, run=run, predictions=path, **warm_cache_options)
    key = shutil.copy(exported[1].key, tmp_path / "people.csv")
    result = vasr.compare([photo_dataset, exported[0]], runs=[path, key], max_steps=1, **warm_cache_options)
    mine, people = (row for row in result.results if row.answers)
    assert (mine.label, mine.data, mine.accuracy, mine.ci95) == (
        "mine",
        photo_dataset.name,
        expected.accuracy,
        expected.ci95,
    )
    assert (people.data, people.accuracy, people.gap) == ("data", 1, 0)

    report = vasr.report([run, path], out=tmp_path / "report.html", limit=4, **warm_cache_options)
    assert report.runs == ["run", "mine"]
    assert re.search(r'"gap": ?0.0,', (tmp_path / "report.html").read_text())
    assert vasr.report(key, data=exported[0], out=tmp_path / "people.html", limit=4).problems == 24
