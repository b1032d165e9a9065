"""`vasr reproduce`."""

import logging
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from embeddings.runtime.errors import UserError, require_positive
from embeddings.runtime.process import is_main_process
from vasr.core import distributed
from vasr.core.config import DataConfig, to_list
from vasr.core.files import to_public_name
from vasr.core.reasoner_names import to_reasoner_name
from vasr.data import fetch_dataset
from vasr.papers import kiva
from vasr.papers.catalogue import STUDIES
from vasr.papers.downloads import format_download_advice
from vasr.papers.estimate import estimate_seconds
from vasr.papers.jobs import Job, run_jobs
from vasr.papers.migrations import preserve_earlier_tables
from vasr.papers.provenance import describe_provenance
from vasr.papers.render import check_outputs
from vasr.papers.report import ReproduceResult, add_study, get_output_stem
from vasr.papers.results import collect_measurements
from vasr.papers.schedule import Schedule, list_distinct_jobs

log = logging.getLogger("vasr")


def reproduce(
    table: str,
    *,
    data: str | Path | None = None,
    out: str | Path = "runs/papers",
    budget: float = 1.0,
    seeds: int | None = None,
    reasoners: Sequence[str] | None = None,
    dry_run: bool = False,
    log_with: str | None = None,
    backbone: str | Path | None = None,
    fast: bool = False,
    images: str | Path | None = None,
    cache: str | Path | None = None,
    device: str | None = None,
) -> ReproduceResult:
    """Measure a paper's table, or "all", beside the published results. Finished runs are saved, so it resumes.

    `budget` is the fraction of each split and of the epochs to use. `dry_run` stops after the time estimate.
    """
    require_positive(budget=budget, seeds=seeds)
    table = table.lower()
    if table not in (*STUDIES, "all"):
        raise UserError(f"There is no table {table!r}. Choose from {', '.join(STUDIES)}, or all.")
    if budget > 1:
        raise UserError(f"--budget is a fraction of the data and the epochs, so it must be at most 1, got {budget}.")
    if (backbone or fast or images) and table not in ("vasr", "kiva", "all"):
        raise UserError(f"--backbone, --fast and --images are for vasr and kiva; {table} uses pixels. Omit them.")
    distributed.get_device(device)  # raises if the device is unavailable, and joins the process group

    precision = None if fast else "fp32"
    data_config = DataConfig(
        backbone=backbone, fast=fast, precision=precision, cache=cache, device=device, images=images, share=budget
    )
    requested = list(map(to_reasoner_name, to_list(reasoners)))
    root = None if data is None else fetch_dataset(data)
    studies = {name: study for name, study in STUDIES.items() if table in (name, "all")}
    kiva_dataset = kiva.find_kiva(root, data_config) if "kiva" in studies else None
    is_kiva_missing = not kiva_dataset and studies.pop("kiva", None) is not None
    stems = {name: get_output_stem(Path(out), name, budget) for name in studies}
    if not dry_run:
        for stem in stems.values() if is_main_process() else ():
            preserve_earlier_tables(stem)
        distributed.wait_for_processes()
        for name, study in studies.items():
            check_outputs(stems[name], study)

    schedule = Schedule(Path(out), root, data_config, seeds, requested, log_with)
    study_jobs = {
        name: [schedule.make_cell_jobs(study, part) for part in study.tables] for name, study in studies.items()
    }
    jobs = list_distinct_jobs(chain.from_iterable(study_jobs.values()))
    if requested:  # the finished runs of other reasoners are still shown
        jobs = [job for job in jobs if job.train_config.reasoner in requested]
    advice = format_download_advice(schedule.missing) + ([kiva.DOWNLOAD_ADVICE] if is_kiva_missing else [])
    if not kiva_dataset and (not jobs or (data is not None and not any(schedule.discovered.values()))):
        advice = advice or ["Name each directory or archive after its kind, such as i-raven, or omit --data."]
        reason = (
            f"{data} holds none of the data sets of {table}" if data else f"The data of {table} cannot be generated"
        )
        raise UserError(f"{reason}. {' '.join(advice)}")
    for line in advice:
        log.warning("Some cells have no data. %s", line)

    pending = [job for job in jobs if not job.load_result()]
    distributed.require_same_on_all_processes([job.directory.name for job in pending], f"finished runs in {out}")
    preparation, training = estimate_seconds(pending)
    if pending:
        log.info(
            "%d of %d runs are left: about %s to prepare the data, and %s to train and score if none stops early",
            len(pending), len(jobs), _format_duration(preparation), _format_duration(training),
        )  # fmt: skip

    kiva_reasoners = requested if requested and table == "kiva" else kiva.REASONERS
    kiva_measurements = kiva.measure_kiva(kiva_dataset, kiva_reasoners, dry_run) if kiva_dataset else []

    def write_results() -> ReproduceResult:
        result = ReproduceResult(budget, len(pending), preparation + training)
        for name, study in studies.items():
            if name == "kiva" and kiva_dataset:
                measurements = kiva_measurements
                provenance = [f"Measured on {to_public_name(str(kiva_dataset.config.backbone))}."]
            else:
                table_jobs = zip(study.tables, study_jobs[name], strict=True)
                measurements = [collect_measurements(study, part, requested, cells) for part, cells in table_jobs]
                provenance = describe_provenance(list_distinct_jobs(study_jobs[name]))
            add_study(
                result, study, measurements, provenance, stems[name] if is_main_process() and not dry_run else None
            )
        result.notes = list(dict.fromkeys(result.notes + advice))
        return result

    if not dry_run:
        for job in filter(Job.load_result, jobs):
            job.save_fingerprints()  # an earlier release's cells have none
        for _ in run_jobs(pending):
            write_results()  # so that the files are current if the command is interrupted
    return write_results()


def _format_duration(seconds: float) -> str:
    for unit, length in {"days": 86_400, "hours": 3600, "minutes": 60}.items():
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} s"
