"""The model card, with which a run directory can be uploaded to the Hub unchanged."""

import re
import shlex
from pathlib import Path
from typing import Any

from vasr.core.files import to_public_name, write_text
from vasr.core.outputs import MODEL_CARD
from vasr.engine.runs.config import RunConfig


def _format_code_span(text: object) -> str:
    """Return `text` as a Markdown code span that is safe in a table cell."""
    return "`" + re.sub(r"[`|\r\n]", " ", str(text)) + "`"


def write_model_card(path: Path, config: RunConfig, summary: dict[str, Any]) -> None:
    task, backbone, recipe = config.task, config.backbone, config.recipe

    inputs = (
        f"{backbone.pooling} vectors of {_format_code_span(to_public_name(backbone.name))}" if backbone else task.cell
    )
    reasoner_option = f" --reasoner {shlex.quote(config.reasoner)}" if ":" in config.reasoner else ""
    properties = {
        "Task": f"{task.rows}×{task.columns} grid, {task.candidates} candidates",
        "Inputs": inputs,
        "Options": _format_code_span(config.options) if config.options else "defaults",
        "Data": f"{_format_code_span(to_public_name(config.data))}, {config.problems['train']:,} training problems",
        "Training": f"{summary['epochs']:g} epochs at batch {recipe.batch_size}, seed {config.seed}",
        "Dev accuracy": f"{summary['dev_accuracy']:.1%} of {config.problems['dev']:,} problems",
        "Written by": f"vasr {config.versions['vasr']}",
    }
    rows = "\n".join(f"| {name} | {value} |" for name, value in properties.items())
    card = f"""---
library_name: vasr
tags: [visual-analogy, abstract-visual-reasoning]
---

# {_format_code_span(config.reasoner)}, trained with vasr

| | |
|---|---|
{rows}

The dev split chose the checkpoint and calibrated the probabilities, so its accuracy is optimistic.
{" ".join(summary["notes"])}
Score the run on a test split, from this directory or from the Hub:

```sh
vasr eval DATA --run hf:OWNER/NAME{reasoner_option}
```
"""
    write_text(path, card, MODEL_CARD)
