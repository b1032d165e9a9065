import runpy
import sys

import numpy as np
import pytest


@pytest.mark.parametrize(("platform", "is_exact"), [("win32", True), ("darwin", True), ("linux", False)])
def test_search_is_exact_at_any_size_where_faiss_is_not_used(monkeypatch, platform, is_exact):
    from embeddings.images import neighbours

    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        module_globals = runpy.run_path(neighbours.__file__)
    assert np.isinf(module_globals["MAX_EXACT_SEARCH_SIZE"]) == is_exact
