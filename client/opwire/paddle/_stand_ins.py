"""Parts of Paddle that its libraries import whether or not a model uses them."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn

import opwire
from opwire._missing_names import FAMILIES, PUBLISHED, left_out
from opwire.io._loader import _collate
from opwire.nn._transformer import _convert_attention_mask, _for_each
from opwire.paddle import _one_process
from opwire.paddle._one_process import giving
from opwire_core.errors import InvalidArgumentError

_INTERNALS = "base", "common_ops_import", "core", "framework", "pir"
"""These also hold many of the public names."""
ATTRIBUTES = *_INTERNALS, "_C_ops", "distributed", "incubate", "utils.download"
"""Code names these without importing them."""
_OTHERS = "dataset", "fft", "inference", "io.dataloader", "profiler", "text", "vision"
PACKAGES = tuple(f"paddle.{name}." for name in (*ATTRIBUTES, *_OTHERS))
_NAMES = {
    **giving(True, "use_pir_api in_dynamic_or_pir_mode"),
    **giving(False, "in_pir_mode amp_state"),
    "_current_expected_place": lambda: opwire.empty([]).place,
    "in_dygraph_mode": opwire.in_dynamic_mode,
    "convert_dtype": lambda dtype: opwire.empty([], dtype).dtype.name,
    "is_url": lambda path: path.startswith(("http://", "https://")),
    "default_collate_fn": _collate,
    "swiglu": opwire.nn.functional.swiglu,
}


class StandIn(ModuleType):
    """A module, class or function that opwire leaves out. It can be named, but not used."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_hcg":  # Model files look for this to find peers.
            raise AttributeError(f"{self.__name__} has no attribute {name!r}")
        setattr(self, name, found := _member(f"{self.__name__}.{name}"))
        return found

    def __call__(self, *args: object, **keywords: object) -> Any:
        # Importing a file binds its name, which may be that of a function too, as `recompute` is.
        found = _member(self.__name__)
        return self._refuse() if isinstance(found, StandIn) else found(*args, **keywords)

    def __instancecheck__(self, instance: object) -> bool:
        return False

    def __mro_entries__(self, bases: object) -> tuple[type]:
        return (type(self.__name__, (), {"__init__": self._refuse}),)

    def _refuse(self, *_: object, **_options: object) -> NoReturn:
        family = FAMILIES.get(self.__name__.split(".")[1], "this part of Paddle")
        raise InvalidArgumentError(f"{self.__name__}: {left_out(family)}")


def _member(path: str) -> Any:
    package, name = path.split(".")[1], path.rpartition(".")[2]
    home = "opwire" if package in _INTERNALS else f"opwire.{package}"
    if name in PUBLISHED.get(home, ()):
        return getattr(import_module(home), name)
    return (_one_process.NAMES if package == "distributed" else _NAMES).get(name) or StandIn(path)


def _map_structure(func: Callable[..., object], *structure: Any) -> object:
    first, mapped = structure[0], partial(_map_structure, func)
    if isinstance(first, dict):
        return {key: mapped(*(each[key] for each in structure)) for key in first}
    if isinstance(first, list | tuple):
        return getattr(first, "_make", type(first))(map(mapped, *structure))
    return func(*structure)


_TO = opwire.nn.Layer.to  # ppdiffusers replaces it with a call of `_to_impl`.
_UNUSED = (
    "float8_e5m2 float8_e4m3fn nn.decode nn.HookRemoveHelper nn.utils.weight_norm "
    "metric.Auc metric.Precision metric.Recall"
)
LOOSE_NAMES: dict[str, Any] = {
    **{path: StandIn(f"paddle.{path}") for path in _UNUSED.split()},
    **giving(False, "nn.in_declarative_mode device.is_compiled_with_custom_device"),
    **giving(None, "disable_signal_handler"),
    "metric.Metric": type("Metric", (), {}),
    "device.cuda": SimpleNamespace(
        device_count=lambda: int(opwire.is_compiled_with_cuda()), **giving(None, "empty_cache")
    ),
    "DataParallel": _one_process.DataParallel,
    "io.DistributedBatchSampler": _one_process.DistributedBatchSampler,
    "nn.Layer._helper": SimpleNamespace(get_default_dtype=opwire.get_default_dtype),
    "nn.Layer._to_impl": lambda layer, device=None, dtype=None, **_: _TO(layer, device, dtype),
    "get_cuda_rng_state": opwire.get_rng_state,
    "set_cuda_rng_state": opwire.set_rng_state,
    "Tensor.block": None,
    "Tensor.is_distributed": False,
    "nn._convert_attention_mask": _convert_attention_mask,
    "nn._convert_param_attr_to_list": _for_each,
    "utils.map_structure": _map_structure,
    "utils.try_import": lambda module_name, err_msg=None: import_module(module_name),
    "version": SimpleNamespace(full_version="3.3.0", major="3", minor="3", patch="0", commit=""),
}
"""What they look for in modules and classes that opwire has."""
