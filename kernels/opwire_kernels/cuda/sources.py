"""The CUDA source in `source/`. A `.cuh` file is a header, and a `.cu` file a kernel template."""

from functools import cache
from pathlib import Path


@cache
def files_by_name() -> dict[str, str]:
    folder = Path(__file__).with_name("source")
    paths = sorted(folder.rglob("*.cu*"))
    return {path.relative_to(folder).as_posix(): path.read_text("utf-8") for path in paths}


def headers() -> dict[str, str]:
    return {name: text for name, text in files_by_name().items() if name.endswith(".cuh")}
