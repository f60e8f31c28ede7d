"""All that a release promises to keep: names, parameters, flags, routes, codes, metrics, limits.

At a release, write it down: `python -m tests.promise.inventory > tests/promise/VERSION.json`.
Such a file is never edited.
"""

import importlib
import inspect
import json
import pkgutil
from unittest.mock import patch

from prometheus_client.parser import text_string_to_metric_families
from starlette.testclient import TestClient
from typer.main import get_command

import opwire
from opwire_cli import app as command
from opwire_core import dtypes
from opwire_core.errors import OpwireError
from opwire_service import settings
from opwire_service.api.app import create_app

_CALLED_WITH_NAMES = {"__init__", "__call__", "__array__", "__dlpack__"}
"""Python calls any other special method by position, so only its presence is promised."""
_MACHINERY = {"__getattr__", "__reduce__"}


def python_names(module_name):
    """Each public name, with its parameters if it has any."""
    module = importlib.import_module(module_name)
    found = {}
    for name in module.__all__:
        value = getattr(module, name)
        found[name] = _parameters(value)
        if inspect.isclass(value):
            for owner in value.__mro__:
                if owner.__module__.startswith("opwire"):
                    found |= {f"{name}.{key}": each for key, each in _members(value, owner)}
    return dict(sorted(found.items()))


def _members(cls, owner):
    """The public ones that `cls` has from `owner`."""
    for name in vars(owner).keys() - _MACHINERY:
        member = getattr(cls, name, None)
        if not name.startswith("_") or name in _CALLED_WITH_NAMES:
            yield name, _parameters(member)
        elif name.startswith("__") and inspect.isfunction(member):
            yield name, None


def _parameters(value):
    """As a lambda would take them. A default that is no plain literal is `...`."""
    if not inspect.isfunction(value) and not inspect.ismethod(value):
        return None
    parameters = []
    for each in inspect.signature(value).parameters.values():
        default = each.default
        if default is not each.empty and type(default) not in (type(None), bool, int, float, str):
            default = ...
        parameters.append(each.replace(annotation=each.empty, default=default))
    return str(inspect.Signature(parameters))[1:-1].replace("=Ellipsis", "=...")


def flags():
    root = get_command(command)
    return sorted(
        f"{name} {spelling}"
        for name, each in {"opwire": root, **root.commands}.items()
        for parameter in each.params
        if parameter.param_type_name == "option"
        for spelling in filter(None, [*parameter.opts, parameter.envvar])
    )


def errors():
    """Each code with its status, and what catches each public exception."""
    classes = [OpwireError, *OpwireError.__subclasses__()]
    codes = {f"{each.code} {each.status}" for each in classes}
    caught = {
        f"{each.__name__} is a {base.__name__}"
        for each in classes
        if each.__name__ in opwire.__all__
        for base in each.__bases__
    }
    return sorted(codes | caught)


def http():
    """What a server says of itself."""
    app = create_app(settings.Settings(device="cpu"))
    with TestClient(app) as web:
        ops = web.get("/v1/ops").json()["ops"]
        document = web.get("/openapi.json").json()
        models = document["paths"]["/v2/models/{name}"]["parameters"][0]["schema"]["enum"]
        metadata = [web.get(f"/v2/models/{name}").json() for name in models]
        families = list(text_string_to_metric_families(web.get("/metrics").text))
    return {
        "routes": sorted(
            f"{method} {route.path}"
            for route in app.routes
            for method in getattr(route, "methods", ())
        ),
        "ops": sorted(fact for op in ops for fact in _of_op(op)),
        "fields": sorted(_fields(document)),
        "models": sorted(
            f"{model['name']} {side} {each['name']} {each['datatype']}"
            for model in metadata
            for side in ("inputs", "outputs")
            for each in model[side]
        ),
        "metrics": sorted(
            {f"{family.name} {family.type}" for family in families}
            | {
                f"{sample.name} by {label}"
                for family in families
                for sample in family.samples
                for label in sample.labels
            }
        ),
    }


def _of_op(op):
    name = op["name"]
    yield f"{name}({', '.join(op['operands'])})"
    yield from (f"{name} takes {dtype}" for dtype in op["dtypes"])
    for attribute, schema in op["attributes"].items():
        yield f"{name} has {attribute}"
        if not schema["required"]:
            yield f"{name} has {attribute}={schema['default']}"


def _fields(document):
    for path, item in document["paths"].items():
        for method in item.keys() - {"parameters"}:
            sides = {"request": item[method].get("requestBody"), **item[method]["responses"]}
            for side, body in sides.items():
                schema = (
                    (body or {}).get("content", {}).get("application/json", {}).get("schema", {})
                )
                yield from (
                    f"{method} {path} {side} {name}" for name in schema.get("properties", ())
                )


def limits():
    """The defaults, on a machine of each of several sizes."""
    found = {}
    for gib in 1, 8, 64:
        with patch.object(settings, "usable_memory", return_value=gib << 30):
            app = create_app(settings.Settings(device="cpu"))
        with TestClient(app) as web:
            in_force = web.get("/v1/info").json()["limits"]
        found |= {f"{name} with {gib} GiB": value for name, value in in_force.items()}
    return found


def lists():
    return {"flags": flags(), "errors": errors(), "dtypes": sorted(dtypes.BY_NAME), **http()}


if __name__ == "__main__":
    submodules = (each.name for each in pkgutil.iter_modules(opwire.__path__))
    modules = ["opwire", *(f"opwire.{name}" for name in submodules if not name.startswith("_"))]
    python = {module: python_names(module) for module in modules}
    print(json.dumps({"python": python, "limits": limits(), "lists": lists()}, indent=1))
