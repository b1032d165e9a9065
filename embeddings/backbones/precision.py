"""The precisions of a backbone's vectors: which one a request computes, and which cached ones satisfy it.

A request is "auto", "fast" or one of `STORED_PRECISIONS`.
"""

from embeddings.backbones.names import BackboneRequest, parse_backbone

MERGED = "int8-merged"  # int8, with similar tokens merged in the second half of the network
EARLY_MERGED = "int8-early-merged"  # the same, from the first half on
MAX_MERGED = "int8-max-merged"  # the same, to fewer tokens
FLOAT_PRECISIONS = ("fp32", "bf16")
MERGED_PRECISIONS = (MERGED, EARLY_MERGED, MAX_MERGED)
STORED_PRECISIONS = (*FLOAT_PRECISIONS, "int8", *MERGED_PRECISIONS)  # most precise first
PRECISIONS = ("auto", "fast", *STORED_PRECISIONS)
# What "auto" and "fast" mean on an x86 CPU, for the backbones whose accuracy scripts/study_precision.py has confirmed.
CONFIRMED_PRECISIONS = {
    parse_backbone("clip-b32").key: {"auto": EARLY_MERGED, "fast": MAX_MERGED},
    parse_backbone("siglip2-b16").key: {"auto": MERGED, "fast": EARLY_MERGED},
}
UNCONFIRMED_PRECISIONS = {"fast": MERGED}  # any other backbone could be sensitive to quantisation


def get_cpu_precision(requested: str, request: BackboneRequest) -> str:
    """Return the precision that `requested` means on an x86 CPU, or "auto" for its fastest floating-point one."""
    if request.parts:  # joined vectors have the precision of their least precise part
        return max((get_cpu_precision(requested, part) for part in request.parts), key=PRECISIONS.index)
    precision = CONFIRMED_PRECISIONS.get(request.key, UNCONFIRMED_PRECISIONS).get(requested, requested)
    # Merging would discard the individual patches.
    return "int8" if precision in MERGED_PRECISIONS and request.uses_intermediates else precision


def list_accepted_precisions(requested: str, request: BackboneRequest) -> tuple[str, ...]:
    """Return the cached precisions that satisfy `requested`, most precise first."""
    lowest = get_cpu_precision(requested, request)
    if lowest == "auto":
        return FLOAT_PRECISIONS
    if lowest in FLOAT_PRECISIONS:
        return (lowest,)
    highest = "fp32" if requested == "auto" else "int8"
    return STORED_PRECISIONS[STORED_PRECISIONS.index(highest) : STORED_PRECISIONS.index(lowest) + 1]
