"""`POST /api/matrix`: a matrix from uploads or gallery images."""

import io
from collections.abc import Sequence
from typing import Any

from PIL import Image

from vasr.engine.solving.matrix import solve_matrix
from vasr.web.gallery_service import GalleryService


def solve_uploaded_matrix(
    service: GalleryService, panels: Sequence[str], candidates: Sequence[str] = (), top: int | None = None
) -> dict[str, Any]:
    """Return the solution as JSON. Its drawing and its candidates, which may be cut from a strip, become uploads."""

    def store_image(image: Image.Image) -> str:
        image.save(file := io.BytesIO(), "PNG", compress_level=1)
        return service.uploads.add_image(file.getvalue())

    solution = solve_matrix(list(map(service.read_image, panels)), list(map(service.read_image, candidates)), top=top)
    ranking = [
        {
            "index": index,
            "id": store_image(solution.candidate_images[index]),
            "score": answer.score,
            "probability": answer.probability,
        }
        for index, answer in zip(solution.answer_indices, solution.ranking, strict=True)
    ]
    return {
        "reasoner": solution.reasoner,
        "ranking": ranking,
        "rules": solution.relations,
        "picture": store_image(solution.picture()),
    }
