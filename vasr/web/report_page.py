"""The report as one file: the markup, styles and modules in `page/`, and the content that they show."""

import json
import posixpath
import re
from dataclasses import asdict
from importlib import resources
from string import Template
from typing import Any
from urllib.parse import quote

ASSETS = resources.files("vasr.web") / "page"
DIRECTORIES = ("shared", "report")  # in the order of the CSS cascade
RELATIVE_IMPORT = re.compile(r'(?<= from ")\.[^"]+')


def render_page(content: dict[str, Any]) -> str:
    styles = "\n".join(_read_assets(".css").values())
    imports = {path: _encode_module(path, source) for path, source in _read_assets(".js").items()}
    return Template((ASSETS / "report.html").read_text("utf-8")).substitute(
        style=styles, import_map=json.dumps({"imports": imports}), content=_encode_content(content)
    )


def _read_assets(suffix: str) -> dict[str, str]:
    """Return the text of each file with `suffix`, by its path in `page/`."""
    return {
        f"{directory}/{name}": (ASSETS / directory / name).read_text("utf-8")
        for directory in DIRECTORIES
        for name in sorted(file.name for file in (ASSETS / directory).iterdir())
        if name.endswith(suffix)
    }


def _encode_module(path: str, source: str) -> str:
    """Return a module as a data URL. That cannot resolve relative imports, so they become keys of the import map."""
    directory = posixpath.dirname(path)
    source = RELATIVE_IMPORT.sub(lambda match: posixpath.normpath(f"{directory}/{match[0]}"), source)
    return f"data:text/javascript;charset=utf-8,{quote(source)}"


def _encode_content(content: dict[str, Any]) -> str:
    """Return strict JSON, in which NaN and infinity are null, and user text cannot close the script element."""
    finite = json.loads(json.dumps(content, default=asdict), parse_constant=lambda _: None)
    return json.dumps(finite).replace("<", "\\u003c")
