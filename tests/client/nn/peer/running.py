"""Running an expression about layers or optimisers, in Paddle or in opwire.

Paddle has an environment of its own, where this file is a script: it reads a pickled list of
expressions from one file, and writes their outcomes to another.
"""

import importlib
import inspect
import pickle
import random
import re
import sys
from pathlib import Path

import numpy as np


class Library:
    """Its public methods, and a few modules, are the names that an expression may use."""

    def __init__(self, name, dtype):
        self.paddle, self.dtype = importlib.import_module(name), dtype
        self.is_paddle = name == "paddle"
        self.random = np.random.default_rng(0)

    def names(self):
        paddle = self.paddle
        modules = {"paddle": paddle, "nn": paddle.nn, "F": paddle.nn.functional, "np": np}
        modules |= {"I": paddle.nn.initializer, "opt": paddle.optimizer, "io": paddle.io}
        modules |= {"lr": paddle.optimizer.lr, "T": paddle.to_tensor}
        return modules | {name: getattr(self, name) for name in dir(self) if name[0] != "_"}

    def x(self, *shape):
        """Normal numbers that need a gradient."""
        array = self.random.standard_normal(shape) * 2
        return self.paddle.to_tensor(array.astype(self.dtype), stop_gradient=False)

    def joints(self):
        """The places where an activation's pieces meet, and some between them."""
        array = np.array([-7, -6, -3, -2.5, -1, -0.5, -0.25, 0, 0.25, 0.5, 1, 2.5, 3, 6, 7])
        return self.paddle.to_tensor(array.astype(self.dtype), stop_gradient=False)

    def chances(self, *shape, axis=-1):
        array = self.random.random(shape) + 0.1
        return self.paddle.to_tensor((array / array.sum(axis, keepdims=True)).astype(self.dtype))

    def ids(self, count, *shape):
        return self.paddle.to_tensor(self.random.integers(count, size=shape))

    def filled(self, layer):
        for name, x in layer.state_dict().items():
            values = self.random.standard_normal(x.shape) / 2
            x.set_value((abs(values) + 0.5 if "variance" in name else values).astype(self.dtype))
        return layer

    def through(self, f, *inputs, **keywords):
        """The results of a layer or a function, every gradient, and the layer's state."""
        is_layer = isinstance(f, self.paddle.nn.Layer)
        result = (self.filled(f) if is_layer else f)(*inputs, **keywords)
        first = result[0] if isinstance(result, tuple) else result
        seed = self.paddle.to_tensor(np.asarray(self.random.random(first.shape), self.dtype))
        (first * seed).sum().backward()
        tensors = [x for x in inputs if hasattr(x, "grad")] + (f.parameters() if is_layer else [])
        gradients = [x.grad for x in tensors if not x.stop_gradient]
        names = [(x.name, x.stop_gradient) for x in f.parameters()] if is_layer else []
        return [result, gradients, f.state_dict() if is_layer else {}, names]

    def net(self, **attrs):
        nn = self.paddle.nn
        first = nn.Linear(3, 4, self.paddle.ParamAttr(**attrs))
        return self.filled(nn.Sequential(first, nn.Tanh(), nn.Linear(4, 2)))

    def train(self, make, net=None, between=lambda net: None):
        """The weights and the optimiser's state after four steps. `make` gets the parameters."""
        net = net or self.net()
        optimizer = make(net.parameters())
        for _ in range(4):
            net(self.x(5, 3)).square().mean().backward()
            between(net)
            optimizer.step()
            optimizer.clear_grad()
            getattr(optimizer._learning_rate, "step", int)()
        return [net.state_dict(), dict(sorted(optimizer.state_dict().items()))]

    def rates(self, schedule, metrics=None):
        found = []
        for step in range(20):
            found.append(float(schedule()))
            schedule.step(*[metrics[step % len(metrics)]] if metrics else [])
        return [found, schedule.state_dict()]

    def spread(self, make):
        """The mean, the deviation, and two quantiles that tell the distributions apart."""
        array = make.numpy().astype("float64")
        std = array.std()
        return Rough([array.mean() / std, np.log(std), *np.quantile(array / std, [0.02, 0.7])])

    def drawn(self, initializer, *shape):
        shape = shape or (300, 200)
        return self.spread(self.paddle.create_parameter(shape, self.dtype, attr=initializer))

    def batches(self, samples, **options):
        class Samples(self.paddle.io.Dataset):
            def __getitem__(self, index):
                return samples[index]

            def __len__(self):
                return len(samples)

        np.random.seed(0)
        loader = self.paddle.io.DataLoader(Samples(), **options)
        return [len(loader), list(loader)]

    def draws(self, is_stream, epochs=2, **options):
        """What each worker draws, and what the caller then does."""
        io = self.paddle.io

        def sample(index):
            return np.array([index, io.get_worker_info().id, np.random.rand(), random.random()])

        class Samples(io.Dataset):
            def __getitem__(self, index):
                return sample(index)

            def __len__(self):
                return 7

        class Stream(io.IterableDataset):
            count = 3

            def __iter__(self):
                return map(sample, range(self.count))

        np.random.seed(0)
        loader = io.DataLoader((Stream if is_stream else Samples)(), batch_size=2, **options)
        return [[[*iter(loader)] for _ in range(epochs)], np.random.rand()]

    def signature(self, member):
        taken = inspect.signature(member.__init__ if inspect.isclass(member) else member)
        return [
            (x.name, x.kind.name, None if x.default is x.empty else x.default)
            for x in taken.parameters.values()
        ]


class Rough(list):
    """Statistics of random numbers, which agree only roughly."""


def plain(result):
    if isinstance(result, dict):
        return [[key, plain(each)] for key, each in result.items()]
    if isinstance(result, Rough):
        return {"rough": np.array(result)}
    if isinstance(result, list | tuple):
        return [plain(each) for each in result]
    if hasattr(result, "stop_gradient"):
        return {"dtype": re.sub(r".*\.", "", str(result.dtype)), "data": np.array(result.numpy())}
    return {"dtype": "float64", "data": np.array(result)} if isinstance(result, float) else result


def evaluate(name, expression, dtype):
    library = Library(name, dtype)
    library.paddle.seed(0)
    library.paddle.set_default_dtype(dtype)
    try:
        with library.paddle.utils.unique_name.guard():
            return plain(eval(expression, library.names()))
    finally:
        library.paddle.set_default_dtype("float32")


def _outcome_in_paddle(expression, dtype):
    try:
        return evaluate("paddle", expression, dtype)
    except Exception as error:
        return RuntimeError(f"{type(error).__name__} in Paddle: {error}")


if __name__ == "__main__":
    importlib.import_module("paddle").disable_signal_handler()  # It hangs after a crash.
    jobs = pickle.loads(Path(sys.argv[1]).read_bytes())
    Path(sys.argv[2]).write_bytes(pickle.dumps({job: _outcome_in_paddle(*job) for job in jobs}))
