"""Which problems the default reasoner hands to `EDIT_REASONER` or to `OBJECT_REASONER`."""

import torch
from torch import Tensor

from reasoners import Reasoner
from reasoners.adaptive.layout import get_layout
from reasoners.objects.analogy.gate import select_object_queries


def select_routes(reasoner: Reasoner, context: Tensor) -> tuple[Tensor, Tensor]:
    """Return two masks [b] for stored rows `context` [b, 3, width]: edits, and possible changes of objects.

    The second is only a cheap filter. The image files decide.
    """
    is_edit = reasoner.select_edit_queries(context)
    thumbnails = get_layout(reasoner.task).unpack_rows(context).thumbnail
    if not thumbnails.numel():
        return is_edit, torch.zeros_like(is_edit)
    has_objects = select_object_queries(thumbnails.float().cpu().numpy(), is_edit.cpu().numpy())
    return is_edit, torch.from_numpy(has_objects).to(is_edit.device)
