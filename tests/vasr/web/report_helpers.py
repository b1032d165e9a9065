"""Reports of photo analogies and of matrices, and helpers that read their pages."""

import json
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest

import vasr

MARKUP = "</script><img src=x onerror=\"document.title='ran'\">"  # the first problem's relation label
FORMULA = '=1+1 "<b>".jpg'  # the first problem's A
CONTROL = "@control & <i>#1"  # a run's name
TIED_ROW, HIDDEN_ROW = 1, 2  # rows of the test split
PAGE_SIZE = 30


@dataclass
class ReportCase:
    """Three runs, their report, and the `vasr eval` results of each."""

    data: Path
    runs: Path
    url: str
    evaluations: dict
    predictions: dict

    def list_ids(self, rows):
        return [str(id_) for id_ in self.predictions["concat"].id[rows]]

    def list_exclusive_errors(self, wrong, right):
        return self.list_ids((self.predictions[wrong].correct < 1) & (self.predictions[right].correct == 1))


def add_edge_cases(data):
    frame, images = pd.read_csv(data / "test.csv"), data / "images"
    shutil.copy(images / frame.A_img[0], images / FORMULA)
    frame.loc[0, ["A_img", "different_key"]] = FORMULA, MARKUP
    duplicates = [f"duplicate-{k}.jpg" for k in range(4)]
    for duplicate in duplicates:
        shutil.copy(images / frame.D_img[TIED_ROW], images / duplicate)
    frame.loc[TIED_ROW, ["D_img", "candidates"]] = duplicates[3], json.dumps(duplicates)
    frame.loc[HIDDEN_ROW, "D_img"] = "?"
    frame.to_csv(data / "test.csv", index=False)


def build_report_case(photo_dataset, warm_cache_options, tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    data, runs = shutil.copytree(photo_dataset, directory / "data"), directory / "runs"
    add_edge_cases(data)
    vasr.train(data, reasoner="concat", epochs=3, out=runs / "concat", **warm_cache_options)
    vasr.train(data, reasoner="arithmetic", out=runs / "arithmetic", **warm_cache_options)
    vasr.train(data, reasoner="candidates-only", epochs=5, out=runs / CONTROL, **warm_cache_options)
    training = json.loads((runs / CONTROL / "metrics.json").read_text())
    training["history"][0]["dev_loss"] = 500
    (runs / CONTROL / "metrics.json").write_text(json.dumps(training))

    evaluations, predictions = {}, {}
    for name in ("concat", "arithmetic", CONTROL):
        evaluations[name] = vasr.eval(data, run=runs / name, predictions=directory / "p.csv", **warm_cache_options)
        predictions[name] = pd.read_csv(directory / "p.csv")
    vasr.report(runs, out=directory / "report.html", cache=warm_cache_options["cache"])
    return ReportCase(data, runs, (directory / "report.html").as_uri(), evaluations, predictions)


def build_matrix_report(directory):
    cache = directory / "cache"
    vasr.generate("i-raven", count=10, configurations=["center", "o-ig"], out=directory / "data")
    for reasoner in ("candidates-only", "induction"):
        vasr.train(directory / "data", reasoner=reasoner, max_steps=1, out=directory / "runs" / reasoner, cache=cache)
    vasr.report(directory / "runs", out=directory / "report.html", cache=cache)
    return (directory / "report.html").as_uri()


def get_select(page, name):
    return page.locator(f"select[name={name}]:visible")


def get_link(page, name):
    return page.get_by_role("link", name=name)


def list_card_ids(page):
    return page.locator("article").evaluate_all("cards => cards.map(card => card.dataset.id)")


def read_rows(parent):
    """Return the visible text of each cell of a table's body."""
    return parent.locator("tbody tr").evaluate_all("rows => rows.map(row => [...row.cells].map(c => c.innerText))")


def parse_numbers(text):
    return [float(number) for number in re.findall(r"-?\d+\.\d+", text.replace("−", "-"))]


def approx_percent(*fractions):
    return pytest.approx([100 * fraction for fraction in fractions], abs=0.051)


def export_csv(page):
    with page.expect_download() as download:
        page.click("#export")
    return download.value.suggested_filename, pd.read_csv(download.value.path())
