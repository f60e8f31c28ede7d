"""A pickle names public paths only, so that the private modules are free to move."""

import importlib
import io
import pickle

import pytest

import opwire
from opwire import static
from opwire._missing_names import PUBLISHED


def public_names(module):
    return PUBLISHED[module.__name__]


class PublicOnly(pickle.Unpickler):
    def find_class(self, module, name):
        if module.startswith("opwire"):
            assert module.partition(".")[0] == "opwire"
            assert "._" not in module
            assert name.partition(".")[0] in public_names(importlib.import_module(module))
        return super().find_class(module, name)


def through_public_paths(thing):
    return PublicOnly(io.BytesIO(pickle.dumps(thing))).load()


@pytest.mark.parametrize(
    "module",
    [
        opwire,
        opwire.amp,
        opwire.device,
        opwire.jit,
        opwire.linalg,
        static,
        opwire.nn,
        opwire.nn.functional,
        opwire.nn.initializer,
        opwire.nn.utils,
        opwire.optimizer,
        opwire.optimizer.lr,
        opwire.io,
        opwire.metric,
        opwire.regularizer,
    ],
)
def test_every_public_function_and_class_is_pickled_by_a_public_path(module):
    for name in public_names(module):
        if callable(member := getattr(module, name)):
            assert through_public_paths(member) is member


def test_a_function_of_several_namespaces_goes_by_the_shortest_path():
    members = opwire.sum, opwire.nn.functional.tanh, opwire.linalg.norm, opwire.nn.Parameter.numpy
    paths = [f"{each.__module__}.{each.__qualname__}" for each in members]
    assert paths == ["opwire.sum", "opwire.tanh", "opwire.norm", "opwire.Tensor.numpy"]


def test_an_error_with_no_public_class_keeps_its_code(server):
    with pytest.raises(opwire.OpwireError) as caught:
        opwire.Client(f"{server.url}/elsewhere").info()
    copy = through_public_paths(caught.value)
    assert (copy.code, copy.status, str(copy)) == ("not_found", 404, str(caught.value))
