"""What an operator sets."""

import re
from typing import Annotated, ClassVar, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    SecretStr,
    field_validator,
)

from opwire_kernels.machine import usable_cpus, usable_memory


def _whole_size(size: object) -> object:
    """`ByteSize` ignores what follows a size, and would read `1,5GiB` as one byte."""
    if isinstance(size, str) and not re.fullmatch(r"\s*[0-9]*\.?[0-9]+\s*[A-Za-z]*\s*", size):
        raise ValueError("expected plain bytes, or a size such as 512MiB or 1.5GiB")
    return size


Size = Annotated[ByteSize, BeforeValidator(_whole_size)]

IDLE_MEMORY = 384 << 20
"""What the interpreter, the compiler and the plan cache take before any tensor."""
LONGEST_SILENCE = 30.0


def _share(divisor: int) -> int:
    memory = usable_memory()
    return max(memory - IDLE_MEMORY, memory // 4) // divisor


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", validate_default=True, hide_input_in_errors=True
    )

    device: str = Field(default="auto", pattern=r"^(auto|cpu|cuda(:[0-9]+)?)$")
    threads: int = Field(default_factory=lambda: usable_cpus(), ge=1)
    max_body: Size = Field(gt=0, default_factory=lambda: ByteSize(min(2 << 30, _share(2))))
    max_memory: Size = Field(gt=0, default_factory=lambda: ByteSize(_share(2)))
    max_queue: int = Field(default=256, ge=0)
    store_size: Size = Field(default_factory=lambda: ByteSize(_share(4)))
    store_ttl: float = Field(default=600, gt=0, allow_inf_nan=False)
    timeout: float = Field(default=300, gt=0, allow_inf_nan=False)
    api_keys: tuple[SecretStr, ...] = ()
    max_headers: ClassVar[int] = 64 << 10

    @property
    def stall_timeout(self) -> float:
        """Seconds for which a caller may send nothing, or read nothing, in mid-request."""
        return min(self.timeout, LONGEST_SILENCE)

    def fitted_to(self, capacity: int | None) -> Self:
        """With the limits that were left to their defaults cut down to a GPU's memory."""
        if capacity is None:
            return self
        shares = {"max_memory": capacity // 2, "store_size": capacity // 4}
        unset = shares.keys() - self.model_fields_set
        lowered = {name: ByteSize(min(shares[name], getattr(self, name))) for name in unset}
        return self.model_copy(update=lowered)

    @field_validator("api_keys")
    @classmethod
    def _check_keys(cls, keys: tuple[SecretStr, ...]) -> tuple[SecretStr, ...]:
        if not all(re.fullmatch(r"[!-~]+", key.get_secret_value()) for key in keys):
            raise ValueError("a key must be printable ASCII, with no spaces, and not empty")
        return tuple(dict.fromkeys(keys))
