"""What to say about a Paddle name that opwire lacks."""

import difflib
from collections.abc import Iterable


def missing_name(owner: str, name: str, known: Iterable[str]) -> AttributeError:
    message = f"{owner} has no attribute {name!r}"
    if name.startswith("_"):
        return AttributeError(message)
    if (owner, name) == ("opwire", "torch"):
        return AttributeError(f"{message} until you import opwire.torch")
    near = difflib.get_close_matches(name, [each for each in known if each[0] != "_"], 1, 0.8)
    return AttributeError(
        f"{message}{f' (did you mean {near[0]!r}?)' if near else ''}. opwire covers Paddle's "
        "divide, pow, cumprod, sgn and roll, and a few companions; for anything else, "
        "read the tensor with .numpy() and use NumPy or Paddle"
    )
