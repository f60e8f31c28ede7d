"""A running product of float32, four elements at a time, which no compiler vectorises unaided.

The product of any four float32 is in the range of float64, so they can be multiplied first.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

_NARROW, _WIDE = ir.VectorType(ir.FloatType(), 4), ir.VectorType(ir.DoubleType(), 4)
_LANES = ir.VectorType(ir.IntType(32), 4)


def _is_float32(_: Any, array: Any) -> Any:
    answer = array.dtype == types.float32
    return types.boolean(array), lambda context, *_: context.get_constant(types.boolean, answer)


def _extend_product(_: Any, product: Any, x: Any, at: Any, out: Any, to: Any) -> Any:
    """Write `product` times the prefixes of `x[at:at + 4]` to `out[to:]`, and give the last."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if x.dtype != types.float32:  # never called, but it is compiled
            return args[0]

        def address(kind: Any, array: Any, index: Any) -> Any:
            data = context.make_array(kind)(context, builder, array).data
            return builder.bitcast(builder.gep(data, [index]), _NARROW.as_pointer())

        def lanes(vector: Any, *picks: int) -> Any:
            """Lane 4 is a one."""
            return builder.shuffle_vector(vector, _WIDE([1.0] * 4), _LANES(list(picks)))

        prefixes = builder.fpext(builder.load(address(x, *args[1:3]), align=4), _WIDE)
        prefixes = builder.fmul(prefixes, lanes(prefixes, 4, 0, 1, 2))
        prefixes = builder.fmul(prefixes, lanes(prefixes, 4, 4, 0, 1))
        before = lanes(builder.insert_element(prefixes, args[0], _LANES.element(0)), 0, 0, 0, 0)
        rounded = builder.fptrunc(builder.fmul(before, prefixes), _NARROW)
        builder.store(rounded, address(out, *args[3:]), align=4)
        return builder.fmul(args[0], builder.extract_element(prefixes, _LANES.element(3)))

    return product(product, x, types.intp, out, types.intp), generate


is_float32 = intrinsic(_is_float32)
extend_product = intrinsic(_extend_product)
