"""Give a reasoner that is a class or `path/file.py:Class` a `module:Class` name, which is what runs store."""

import importlib.util
import pkgutil
import re
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path
from types import ModuleType
from typing import Any

from embeddings.runtime.errors import UserError

LOCAL_CLASSES_MODULE = "local_reasoners"  # holds the classes that have no importable name


def to_reasoner_name(reasoner: Any) -> Any:
    """Return the name of a class or of `path/file.py:Class`, whose file is imported. A name or None is unchanged."""
    if isinstance(reasoner, type):
        return _register_class(reasoner)
    if reasoner is None:
        return None
    if not isinstance(reasoner, str | Path):
        raise UserError(f"reasoner must be a name or a class, got an instance of {type(reasoner).__name__}.")
    path, _, class_name = str(reasoner).rpartition(":")
    if class_name.endswith(".py"):
        raise UserError(f"--reasoner {reasoner} names no class. Write {reasoner}:Class.")
    if not path.endswith(".py"):
        return str(reasoner)
    module = _import_file(Path(path).expanduser().resolve())
    if not hasattr(module, class_name):
        classes = [name for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        raise UserError(f"{path} has no class {class_name!r}. It defines: {', '.join(classes) or 'nothing'}.")
    return f"{module.__name__}:{class_name}"


def _register_class(reasoner_class: type) -> str:
    name = f"{reasoner_class.__module__}:{reasoner_class.__qualname__}"
    with suppress(ImportError, AttributeError, ValueError):
        if pkgutil.resolve_name(name) is reasoner_class:
            return name
    # It was defined in a function, or has been redefined.
    classes = vars(sys.modules.setdefault(LOCAL_CLASSES_MODULE, ModuleType(LOCAL_CLASSES_MODULE)))
    aliases = (reasoner_class.__name__ + (f"_{number}" if number > 1 else "") for number in count(1))
    alias = next(alias for alias in aliases if classes.setdefault(alias, reasoner_class) is reasoner_class)
    return f"{LOCAL_CLASSES_MODULE}:{alias}"


def _import_file(path: Path) -> ModuleType:
    """Import a file once, under its stem, which is numbered if another module has that name."""
    if not path.is_file():
        raise UserError(f"The reasoner's file {path} does not exist. Give its path, as in models/mine.py:Class.")
    stem = re.sub(r"\W|^(?=\d)", "_", path.stem)
    for number in count(1):
        name = stem + (f"_{number}" if number > 1 else "")
        if name in sys.modules:
            origin = getattr(sys.modules[name], "__file__", None)
            if origin and Path(origin).resolve() == path:
                return sys.modules[name]
        elif not (other := importlib.util.find_spec(name)) or (other.origin and Path(other.origin).resolve() == path):
            break
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # for the modules beside it; last, so that they shadow no library
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:  # the traceback shows the line of the user's file
        del sys.modules[name]
        raise
    return module
