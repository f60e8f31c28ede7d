"""The CUDA source in `source/`. A `.cuh` file is a header, and a `.cu` file a kernel template."""

from functools import cache
from importlib.resources import files


@cache
def files_by_name() -> dict[str, str]:
    folder = files("opwire_kernels.cuda") / "source"
    return {file.name: file.read_text("utf-8") for file in folder.iterdir() if file.is_file()}


def headers() -> dict[str, str]:
    return {name: text for name, text in files_by_name().items() if name.endswith(".cuh")}


@cache
def instantiate(template: str, **parameters: object) -> str:
    """A template after definitions of what it needs: integers are constants, and the rest types."""
    definitions = (
        f"constexpr int {name} = {value:d};"
        if isinstance(value, int)
        else f"using {name} = {value};"
        for name, value in parameters.items()
    )
    return "\n".join(['#include "summaries.cuh"', *definitions, files_by_name()[template]])
