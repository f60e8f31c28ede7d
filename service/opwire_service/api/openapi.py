"""The OpenAPI document, derived from the table of ops."""

import inspect
from collections.abc import Mapping
from typing import Any

from opwire_core import __version__, dtypes, ops
from opwire_core.graph import Op
from opwire_core.limits import MAX_NAME, MAX_RANK, MAX_STEPS
from opwire_core.program import GRAD, ID_PATTERN
from opwire_core.requests import DEVICE_PATTERN, RETURN_OUT, has_backward, operand_pattern
from opwire_core.wire import FRAME, JSON, PROBLEM
from opwire_service.api.v2.models import DATATYPES, MODELS

Schema = dict[str, Any]


def _schema(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _object(properties: Mapping[str, Schema], *required: str, closed: bool = False) -> Schema:
    extra = {"additionalProperties": False} if closed else {}
    return {"type": "object", "properties": properties, "required": list(required), **extra}


def _list(items: Schema, **more: object) -> Schema:
    return {"type": "array", "items": items, **more}


def _map(values: Schema) -> Schema:
    return {"type": "object", "additionalProperties": values}


def _nullable(schema: Schema) -> Schema:
    return {"anyOf": [schema, {"type": "null"}]}


_TEXT = {"type": "string"}
_NAME = {"type": "string", "minLength": 1, "maxLength": MAX_NAME}
_ID = {"type": "string", "pattern": ID_PATTERN}
_SHAPE = _list({"type": "integer", "minimum": 0}, maxItems=MAX_RANK)
_DEVICE = _nullable({"type": "string", "pattern": DEVICE_PATTERN})
_DTYPE = {"type": "string", "enum": [dtype.name for dtype in dtypes.ALL]}
_STATUS = _object({"status": {"const": "ok"}}, "status")

_PROGRAM_EXAMPLE = {
    "inputs": {"x": [0.5, 0, 2], "p": 2},
    "steps": [
        {"op": "pow", "args": ["x", "p"], "out": "a"},
        {"op": "cumprod", "args": ["a"], "attrs": {"dim": 0}, "out": "b"},
        {"op": "sum", "args": ["b"], "out": "loss"},
        {"op": "grad", "args": ["loss", "x"], "out": "dx"},
    ],
    "fetch": ["loss", "dx"],
}


def _step(name: str, least: int, most: int, attrs: Schema) -> Schema:
    fields = {
        "op": {"const": name},
        "args": _list(_NAME, minItems=least, maxItems=most),
        "attrs": attrs if attrs["required"] else _nullable(attrs),
        "out": _NAME,
    }
    optional = {"args": not most, "attrs": not attrs["required"]}
    return _object(fields, *(name for name in fields if not optional.get(name)), closed=True)


def _attributes(op: Op) -> Schema:
    required = (each.name for each in op.attributes if each.required)
    return _object(
        {name: each.schema() for each in op.attributes for name in each.names},
        *required,
        closed=True,
    )


def _schemas() -> dict[str, Schema]:
    written = {
        "dtype": {**_TEXT, "description": "In any case, or an alias such as `FP32` or `bf16`."},
        "shape": _nullable(_SHAPE),
        "data": {"anyOf": [_schema("Element"), _schema("Elements")]},
    }
    steps = [
        _step(
            op.name,
            len(op.operands),
            MAX_STEPS if op.variadic else len(op.operands),
            _attributes(op),
        )
        for op in ops.OPS.values()
    ]
    return {
        "Float": {"anyOf": [{"type": "number"}, {"enum": ["NaN", "Infinity", "-Infinity"]}]},
        "Element": {
            "description": "A complex element is `[re, im]`. An integer may be a string.",
            "type": ["number", "boolean", "string"],
        },
        "Elements": _list({"anyOf": [_schema("Element"), _schema("Elements")]}),
        "Operand": {
            "anyOf": [
                {"title": "Tensor", **_object(written, "dtype", "data", closed=True)},
                {"title": "Nested list, read as float64", **_schema("Elements")},
                {"title": "Weak number", "anyOf": [_schema("Float"), {"type": "boolean"}]},
                {
                    "title": "Weak complex number",
                    "minProperties": 1,
                    **_object({"real": _schema("Float"), "imag": _schema("Float")}, closed=True),
                },
                {"title": "Stored tensor", **_object({"ref": _ID}, "ref", closed=True)},
            ]
        },
        "Tensor": _object(
            {
                "dtype": _DTYPE,
                "shape": _SHAPE,
                "data": _list(
                    {
                        "anyOf": [
                            _schema("Float"),
                            {"type": "boolean"},
                            _list(_schema("Float"), minItems=2, maxItems=2),
                        ]
                    },
                    description="Flat, in row-major order.",
                ),
            },
            "dtype",
            "shape",
            "data",
        ),
        "Step": {"anyOf": [*steps, _step(GRAD, 2, 3, _object({}, closed=True))]},
        "Problem": _object(
            {
                "title": _TEXT,
                "status": {"type": "integer"},
                "code": _TEXT,
                "detail": _TEXT,
                "missing": _list(_ID, description="With `tensor_not_found`: the IDs."),
                "limit": {
                    **_TEXT,
                    "description": "With `limit_exceeded`: the limit's name in `/v1/info`.",
                    "examples": ["max_body"],
                },
            },
            "status",
            "code",
            "detail",
        ),
    }


def _content(schema: Schema, **more: object) -> Schema:
    frame = {"schema": {"type": "string", "format": "binary"}}
    return {JSON: {"schema": schema, **more}, FRAME: frame}


def _operation(
    id: str, tag: str, text: str, reply: Schema | None, body: Schema | None = None
) -> Schema:
    """`reply` and `body` are maps from media types."""
    summary, _, description = text.partition("\n\n")
    success = {"200": {"description": "The result.", "content": reply}}
    problem = {"description": "An error.", "content": {PROBLEM: {"schema": _schema("Problem")}}}
    return {
        "operationId": id,
        "tags": [tag],
        "summary": summary.replace("`", ""),
        "description": description,
        **({"requestBody": {"required": True, "content": body}} if body else {}),
        "responses": {
            **(success if reply else {"204": {"description": "Done."}}),
            "default": problem,
        },
    }


def _op_paths(op: Op) -> dict[str, Schema]:
    attributes = _attributes(op)
    operands = op.operand_names(0)  # those that every call has
    fields = {name: _schema("Operand") for name in operands} | attributes["properties"]
    required = (*operands, *attributes["required"])
    tag = "The five ops" if op in ops.FIVE else "Companions"

    def body(**more: Schema) -> Schema:
        schema = _object({**fields, **more, "device": _DEVICE}, *required, closed=True)
        if op.variadic:
            schema["patternProperties"] = {operand_pattern(op): _schema("Operand")}
        return _content(schema, example=op.example)

    out = _content(_object({"out": _schema("Tensor")}, "out"))
    forward = _operation(op.name, tag, inspect.getdoc(op) or "", out, body())
    paths = {f"/v1/ops/{op.name}": {"post": forward}}
    if has_backward(op):
        names: Schema = (
            {"pattern": operand_pattern(op)} if op.variadic else {"enum": list(operands)}
        )
        operand = {**_TEXT, **names}
        backward = _operation(
            f"{op.name}_backward",
            tag,
            f"The gradients of {op.name}.\n\n`grad_out` defaults to ones, and `wrt` to every "
            "float or complex tensor operand.",
            _content(
                _object({"grads": _map(_schema("Tensor")), "out": _schema("Tensor")}, "grads")
            ),
            body(
                grad_out=_schema("Operand"),
                wrt=_nullable({"anyOf": [operand, _list(operand, minItems=1)]}),
                return_out=RETURN_OUT.schema(),
            ),
        )
        paths[f"/v1/ops/{op.name}/backward"] = {"post": backward}
    return paths


def _program_path() -> Schema:
    fields = {
        "inputs": _map(_schema("Operand")),
        "steps": _list(_schema("Step"), maxItems=MAX_STEPS),
        "fetch": _list(_NAME),
        "keep": _map(_ID),
        "release": _list(_ID),
        "device": _DEVICE,
    }
    operation = _operation(
        "program",
        "Programs",
        "Run many steps, forward and backward, in one request.\n\nEach name is assigned once, "
        "before its use. `grad` takes an output, any earlier value and an optional seed. `fetch` "
        "is required, unless something is kept or released.",
        _content(_object({"outputs": _map(_schema("Tensor"))}, "outputs")),
        _content(_object(fields, closed=True), example=_PROGRAM_EXAMPLE),
    )
    return {"post": operation}


def _tensor_path() -> Schema:
    tag = "Stored tensors"
    put = _object({"tensor": _schema("Operand"), "device": _DEVICE}, "tensor", closed=True)
    put_body = _content(put, example={"tensor": [1, 2, 3]})
    tensor = _content(_object({"tensor": _schema("Tensor")}, "tensor"))
    return {
        "parameters": [
            {"name": "id", "in": "path", "required": True, "schema": _ID, "example": "w"}
        ],
        "put": _operation("put", tag, "Store a tensor, or replace one.", None, put_body),
        "get": _operation("get", tag, "Read a stored tensor.", tensor),
        "delete": _operation("delete", tag, "Release a tensor, if it is there.", None),
    }


def _server_paths() -> dict[str, Schema]:
    op = _object(
        {
            "name": _TEXT,
            "description": _TEXT,
            "operands": _list(_TEXT),
            "variadic": {
                "type": "boolean",
                "description": "Whether its operand is repeated, as `x0`, `x1` and so on.",
            },
            "attributes": _map({"type": "object"}),
            "dtypes": _list(_DTYPE),
            "differentiable": {"type": "boolean"},
        },
        "name",
        "operands",
        "attributes",
        "dtypes",
    )
    info = {
        "version": _TEXT,
        "device": _TEXT,
        "devices": _list(_TEXT),
        "limits": _map({"type": ["number", "null"]}),
    }
    routes = {
        "/v1/ops": (
            "The ops, with operands, attributes and dtypes.",
            _object({"ops": _list(op)}, "ops"),
        ),
        "/v1/info": ("The version, the devices and the limits.", _object(info, *info)),
        "/healthz": ("Whether the process is alive.", _STATUS),
        "/readyz": ("Whether the server can take work.", _STATUS),
    }
    paths = {
        path: {"get": _operation(path.split("/")[-1], "Server", text, {JSON: {"schema": schema}})}
        for path, (text, schema) in routes.items()
    }
    for probe in ("/healthz", "/readyz"):
        paths[probe]["get"]["security"] = []
    text = {"text/plain": {"schema": _TEXT}}
    paths["/metrics"] = {"get": _operation("metrics", "Server", "Prometheus metrics.", text)}
    return paths


def _inference_paths() -> dict[str, Schema]:
    tensor: dict[str, Schema] = {
        "name": _TEXT,
        "datatype": {**_TEXT, "examples": list(DATATYPES.values())},
        "shape": _SHAPE,
        "data": _schema("Elements"),
        "parameters": {"type": "object"},
    }
    tensors = _list(_object(tensor, "name", "datatype", "shape"))
    request = {
        "id": _TEXT,
        "parameters": {"type": "object", "description": 'Attributes. A list is text: `"1,2"`.'},
        "inputs": tensors,
        "outputs": _list(_object({"name": _TEXT, "parameters": {"type": "object"}}, "name")),
    }
    example = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [3], "data": [3, 0, 5]}]}
    binary = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
    reply = _object({"model_name": _TEXT, "outputs": tensors}, "model_name", "outputs")
    model = {"name": "name", "in": "path", "required": True, "example": "cumprod_backward"}
    model["schema"] = {"type": "string", "enum": list(MODELS)}
    error = {
        "description": "An error.",
        "content": {JSON: {"schema": _object({"error": _TEXT}, "error")}},
    }

    def operation(id: str, text: str, reply: Schema, body: Schema | None = None) -> Schema:
        described = _operation(id, "Open Inference Protocol", text, reply, body)
        described["responses"]["default"] = error
        return described

    metadata = {JSON: {"schema": _object({"name": _TEXT}, "name")}}
    return {
        "/v2": {"get": operation("v2", "The server's metadata.", metadata)},
        "/v2/models/{name}": {
            "parameters": [model],
            "get": operation("v2_model", "A model's metadata.", metadata),
        },
        "/v2/models/{name}/infer": {
            "parameters": [model],
            "post": operation(
                "v2_infer",
                "Run an op, or its gradients.",
                {JSON: {"schema": reply}, **binary},
                {JSON: {"schema": _object(request, "inputs"), "example": example}, **binary},
            ),
        },
    }


def document() -> Schema:
    paths = {path: item for op in ops.OPS.values() for path, item in _op_paths(op).items()}
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "opwire",
            "version": __version__,
            "description": "Exact tensor ops and their gradients, in JSON or as raw frames.",
        },
        "servers": [{"url": "."}],  # beside this document, so also under a proxy's path prefix
        "paths": {
            **paths,
            "/v1/programs": _program_path(),
            "/v1/tensors/{id}": _tensor_path(),
            **_server_paths(),
            **_inference_paths(),
        },
        "components": {
            "schemas": _schemas(),
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"key": []}, {}],  # a server may have no keys
    }
