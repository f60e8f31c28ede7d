"""What to say about a Paddle name that opwire lacks."""

import difflib
import sys
from collections.abc import Collection
from functools import lru_cache

_LEFT_OUT = {
    "3-d convolution": "conv3d conv3d_transpose Conv3D Conv3DTranspose",
    "3-d pooling": "avg_pool3d max_pool3d adaptive_avg_pool3d adaptive_max_pool3d "
    "AvgPool3D MaxPool3D AdaptiveAvgPool3D AdaptiveMaxPool3D",
    "FFT": "fft signal",
    "solvers": "solve lstsq inv inverse pinv det slogdet cholesky eig eigh eigvals svd qr lu",
    "order statistics and searches": "kthvalue median quantile searchsorted bucketize",
    "unique elements": "unique unique_consecutive",
    "recurrent layers": "RNN BiRNN SimpleRNN LSTM GRU SimpleRNNCell LSTMCell GRUCell RNNCellBase",
    "sparse tensors": "sparse",
    "Model.fit": "Model callbacks hapi",
    "distributed training": "distributed DataParallel DistributedBatchSampler",
    "Paddle's own data sets and models": "vision audio text dataset hub",
    "experimental names and distributions": "incubate distribution",
}
FAMILIES = {name: family for family, names in _LEFT_OUT.items() for name in names.split()}
PUBLISHED: dict[str, Collection[str]] = {}
"""The names in each public module, to tell a user who looks in the wrong one where to look."""


def left_out(family: str) -> str:
    return f"opwire leaves out {family}"


@lru_cache(maxsize=256)
def advice_on(owner: str, name: str, known: frozenset[str]) -> str:
    """The message for a missing attribute. It is cached, since `hasattr` in a loop asks too."""
    message = f"{owner} has no attribute {name!r}"
    if name.startswith("_"):
        return message
    if owner == "opwire" and name in ("jax", "torch"):
        return f"{message} until you import opwire.{name}"
    if owner == "opwire.jit" and name in ("save", "load"):
        return f"{message}: {left_out('exported programs')}; {name} a state_dict"
    if homes := [module for module, names in PUBLISHED.items() if name in names]:
        return f"{message}; use {min(homes, key=len)}.{name}"
    if owner == "opwire" and hasattr(vars(sys.modules["opwire"]).get("Tensor"), name):
        return f"{message}; it is an attribute of Tensor"
    if name in FAMILIES:
        return f"{message}: {left_out(FAMILIES[name])}"
    near = difflib.get_close_matches(name, [each for each in known if each[0] != "_"], 1, 0.8)
    return (
        f"{message}{f' (did you mean {near[0]!r}?)' if near else ''}. opwire covers the Paddle "
        "names in its docs/paddle.md, and leaves out the rest"
    )


class _LeftOutModules:
    """A last finder for imports, since `import opwire.fft` never calls a module's `__getattr__`."""

    def find_spec(self, module: str, *_: object) -> None:
        package, _dot, name = module.rpartition(".")
        if package.partition(".")[0] == "opwire" and name in FAMILIES:
            raise ModuleNotFoundError(f"No module named {module!r}: {left_out(FAMILIES[name])}")


sys.meta_path.append(_LeftOutModules())
