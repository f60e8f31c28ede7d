"""Running a region tile by tile, so that its intermediate values stay in the cache."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from opwire_core.conversion import convert
from opwire_core.dtypes import Array, DType
from opwire_kernels.cpu.elementwise import (
    TileFunction,
    TileKernel,
    conversion,
    tile_kernel,
    zero_divisors,
)
from opwire_kernels.cpu.gather import Gather
from opwire_kernels.cpu.threads import Workers
from opwire_kernels.tasks import Instruction, Region

TILE = 1 << 16
"""Elements in a tile. Smaller ones fit the cache better, but threads then queue for the GIL."""


class _Call(NamedTuple):
    kernel: TileKernel
    registers: tuple[int, ...]
    """The operands, then the result."""
    guarded: Instruction | None = None


class _Uniform(NamedTuple):
    """An operand that is the same for every element, in the form that some kernel takes."""

    operand: int
    dtype: DType
    expanded: bool


class RegionKernel:
    """A region as calls on registers. A register is a tile of an input, an output or scratch."""

    def __init__(self, region: Region) -> None:
        self._region = region
        self._dtypes: list[DType] = []
        self._calls: list[_Call] = []
        self._inputs: dict[int, int] = {}
        self._gathers: dict[int, tuple[int, Gather]] = {}
        self._uniforms: dict[_Uniform, int] = {}
        self._held: dict[tuple[int, DType], int] = {}
        """The register of each value of the region, in each dtype that it is needed in."""

        self._add_operands()
        for value, instruction in enumerate(region.instructions, len(region.operands)):
            self._add_instruction(value, instruction)
        self._outputs = [self._held[value, region.dtype_of(value)] for value in region.outputs]
        self._scratch = self._share_scratch()
        self._work = region.size * sum(call.kernel.cost for call in self._calls)

    def workspace(self, threads: int) -> int:
        owners = {*self._scratch.values(), *self._uniforms.values()}
        width = sum(self._dtypes[register].itemsize for register in owners)
        # The search for a zero divisor makes three masks.
        width += max(3 if call.guarded else call.kernel.temporaries for call in self._calls)
        size = self._region.size
        return width * min(size, TILE) * min(threads, -(-size // TILE))

    def compile(self) -> None:
        for _, gather in self._gathers.values():
            gather.compile()
        self._functions = [(_function(call), call.registers) for call in self._calls]

    def __call__(self, workers: Workers, *inputs: Array) -> Sequence[Array]:
        size = self._region.size
        outputs = [workers.memory.empty(size, self._dtypes[each].numpy) for each in self._outputs]
        whole = [(register, inputs[operand]) for register, operand in self._inputs.items()]
        whole += zip(self._outputs, outputs, strict=True)
        tile = (
            min(size, TILE) if self._needs_tiles else -(-workers.piece(size, self._work) // 64) * 64
        )

        def worker(pieces: Iterator[slice]) -> None:
            registers, own = self._registers(inputs, tile)
            for piece in pieces:
                if piece.stop - piece.start < tile:
                    for register in own:
                        registers[register] = registers[register][: piece.stop - piece.start]
                for register, array in whole:
                    registers[register] = array[piece]
                for register, (operand, gather) in self._gathers.items():
                    gather(inputs[operand], piece.start, registers[register])
                for function, used in self._functions:
                    function(*[registers[register] for register in used])

        workers.share(size, tile, self._work, worker)
        return outputs

    @property
    def _needs_tiles(self) -> bool:
        """One pass from inputs to output gains nothing from them."""
        if len(self._calls) > 1 or self._scratch or any(each.expanded for each in self._uniforms):
            return True
        (call,) = self._calls
        return call.guarded is not None or self._region.instructions[0].op == "cast"

    def _registers(self, inputs: Sequence[Array], tile: int) -> tuple[list[Any], list[int]]:
        """One thread's registers, and which of them are tiles of its own."""
        registers: list[Any] = [None] * len(self._dtypes)
        for register, owner in self._scratch.items():
            is_new = register == owner
            registers[register] = (
                np.empty(tile, self._dtypes[owner].numpy) if is_new else registers[owner]
            )
        own = list(self._scratch)
        for (operand, dtype, expanded), register in self._uniforms.items():
            value = convert(inputs[operand], dtype).reshape(())
            registers[register] = value
            if expanded:
                registers[register] = np.full(tile, value)
                own.append(register)
        return registers, own

    def _new_register(self, dtype: DType) -> int:
        self._dtypes.append(dtype)
        return len(self._dtypes) - 1

    def _add_operands(self) -> None:
        shape = self._region.shape
        for operand, (dtype, strides) in enumerate(self._region.operands):
            if strides and any(strides):
                register = self._held[operand, dtype] = self._new_register(dtype)
                if all(strides):
                    self._inputs[register] = operand
                else:
                    gather = Gather(dtype, shape, strides, [0] * len(shape))
                    self._gathers[register] = operand, gather

    def _add_instruction(self, value: int, instruction: Instruction) -> None:
        kernel = tile_kernel(instruction, [self._region.dtype_of(arg) for arg in instruction.args])
        operands = [
            self._register_of(arg, dtype, kernel)
            for arg, dtype in zip(instruction.args, kernel.takes, strict=True)
        ]
        result = self._call(kernel, operands, instruction if instruction.step else None)
        if kernel.gives is not instruction.dtype:
            result = self._call(conversion(kernel.gives, instruction.dtype), [result])
        self._held[value, instruction.dtype] = result

    def _register_of(self, value: int, dtype: DType, kernel: TileKernel) -> int:
        source = self._region.dtype_of(value)
        if (value, source) not in self._held:
            uniform = _Uniform(value, dtype, expanded=not kernel.broadcasts)
            if uniform not in self._uniforms:
                self._uniforms[uniform] = self._new_register(dtype)
            return self._uniforms[uniform]
        if (value, dtype) not in self._held:
            converted = self._call(conversion(source, dtype), [self._held[value, source]])
            self._held[value, dtype] = converted
        return self._held[value, dtype]

    def _call(
        self, kernel: TileKernel, operands: list[int], guarded: Instruction | None = None
    ) -> int:
        result = self._new_register(kernel.gives)
        self._calls.append(_Call(kernel, (*operands, result), guarded))
        return result

    def _share_scratch(self) -> dict[int, int]:
        """Map each scratch register to the one whose tile it uses, reusing those that are dead."""
        last_use = {used: time for time, call in enumerate(self._calls) for used in call.registers}
        owners = {register: register for register in self._gathers}
        free: defaultdict[DType, list[int]] = defaultdict(list)
        for time, call in enumerate(self._calls):
            result = call.registers[-1]
            if result not in self._outputs:
                spare = free[self._dtypes[result]]
                owners[result] = spare.pop() if spare else result
            for register in dict.fromkeys(call.registers):
                if register in owners and last_use[register] == time:
                    free[self._dtypes[register]].append(owners[register])
        return owners


def _function(call: _Call) -> TileFunction:
    function, instruction = call.kernel.build(), call.guarded
    if instruction is None:
        return function

    def guarded(x: Array, y: Array, out: Array) -> None:
        if zero_divisors(instruction.op, x, y):
            raise instruction.division_by_zero()
        function(x, y, out)

    return guarded
