"""The limits that are the same on every server. Those that an operator sets are its settings."""

import math

from opwire_core.errors import LimitExceededError, show

MAX_RANK = 32
MAX_NESTING = 200
"""Levels of lists and objects in a JSON document."""
MAX_JSON = 64 << 20
"""Bytes in a JSON body or a frame's document. Parsing takes many times that in memory."""
MAX_JSON_NUMBERS = 1 << 23
"""Numbers in a JSON reply."""
MAX_STEPS = 16_384
MAX_OPERANDS = 4 * MAX_STEPS
"""The `args` of all the steps of a program, added up."""
MAX_DIFFERENTIATED = 3 * MAX_STEPS
"""Operations that all the `grad` steps of a program walk back through, added up."""
MAX_ELEMENTS = 2**48
"""The product of a shape's non-zero lengths. No limit on memory would bound an empty tensor's."""
MAX_NAME = 128
MAX_LIST = 256
"""Entries in an attribute such as `shifts`."""


def fixed_limits() -> dict[str, int]:
    return {
        "max_rank": MAX_RANK,
        "max_nesting": MAX_NESTING,
        "max_json": MAX_JSON,
        "max_json_numbers": MAX_JSON_NUMBERS,
        "max_steps": MAX_STEPS,
        "max_operands": MAX_OPERANDS,
        "max_differentiated": MAX_DIFFERENTIATED,
        "max_elements": MAX_ELEMENTS,
        "max_name": MAX_NAME,
        "max_list": MAX_LIST,
    }


def check_rank(rank: int) -> None:
    if rank > MAX_RANK:
        raise LimitExceededError.past("max_rank", f"rank {rank} is past the limit of {MAX_RANK}")


def check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) > MAX_RANK or (math.prod(shape) or math.prod(filter(None, shape))) > MAX_ELEMENTS:
        check_rank(len(shape))
        raise LimitExceededError.past(
            "max_elements", f"shape {show(list(shape))} is past the limit of 2**48 elements"
        )
