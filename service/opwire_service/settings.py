"""What an operator sets."""

from typing import Annotated

from pydantic import BaseModel, ByteSize, ConfigDict, Field

from opwire_kernels.engine import physical_memory

Size = Annotated[ByteSize, Field(gt=0)]
"""Plain bytes, or a text such as `512MiB`."""


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", validate_default=True)

    device: str = Field(default="auto", pattern=r"^(auto|cpu|cuda(:[0-9]+)?)$")
    threads: int | None = Field(default=None, ge=1)
    max_body: Size = ByteSize(2 << 30)
    max_memory: Size = Field(default_factory=lambda: ByteSize(physical_memory() // 2))
    store_size: Annotated[ByteSize, Field(ge=0)] = Field(
        default_factory=lambda: ByteSize(physical_memory() // 4)
    )
    store_ttl: float = Field(default=600, gt=0, allow_inf_nan=False)
