"""Search for images by file name."""

import re
import unicodedata
from collections.abc import Sequence

FILE_NAME_CHARACTER = re.compile(r"[\d./_]")


def find_names(names: Sequence[str], text: str, names_only: bool) -> list[int]:
    """Return the indices of the `names` that contain `text`: first those whose path, base name or stem equals it.

    Unless `names_only`, plain words return no index, so that "red" finds red things even beside a file red.jpg.
    """
    key = _to_key(text.strip().replace("\\", "/")).removeprefix("./")
    if not (names_only or FILE_NAME_CHARACTER.search(key)):
        return []
    matches = {index: name for index, name in enumerate(map(_to_key, names)) if key in name}

    def compute_sort_key(index: int) -> tuple[bool, bool]:
        base_name = matches[index].rpartition("/")[2]
        return key != matches[index], key not in (base_name, base_name.rpartition(".")[0])

    return sorted(matches, key=compute_sort_key)


def _to_key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
