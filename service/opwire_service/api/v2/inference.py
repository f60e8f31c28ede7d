"""Inference requests and replies, translated to and from the documents of `/v1`."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import orjson
from pydantic import BaseModel, Field
from starlette.datastructures import Headers

from opwire_core import dtypes, requests
from opwire_core.attributes import check_fields, read_flag
from opwire_core.errors import (
    InvalidArgumentError,
    MalformedRequestError,
    OpwireError,
    show,
    suggest,
)
from opwire_core.graph import TensorType
from opwire_core.program import type_of
from opwire_core.requests import Document, expect
from opwire_core.wire import JSON, frames, json_tensors, parsing
from opwire_service.api.schemas import Elements, Shape
from opwire_service.api.v2.models import DATATYPES, VERSION, Model
from opwire_service.api.v2.parameters import read_parameters
from opwire_service.serving.bodies import Body
from opwire_service.serving.formats import Decoded, Reply

BINARY = "application/octet-stream"
JSON_LENGTH = "Inference-Header-Content-Length"


class InferenceOutput(BaseModel):
    name: str
    parameters: dict[str, Any] = {}


class InferenceTensor(InferenceOutput):
    datatype: str = Field(examples=list(DATATYPES.values()))
    shape: Shape
    data: Elements | None = None


class InferenceRequest(BaseModel):
    id: str | None = None
    parameters: dict[str, Any] = Field({}, description='Attributes. A list is text: `"1,2"`.')
    inputs: list[InferenceTensor]
    outputs: list[InferenceOutput] = []


class InferenceReply(BaseModel, protected_namespaces=()):
    model_name: str
    outputs: list[InferenceTensor]


class Inference:
    """One request to a model. It is a `Format` of the pipeline."""

    def __init__(self, model: Model, headers: Headers) -> None:
        self._model, self._headers = model, headers
        self._about = {"model_name": model.name, "model_version": VERSION}
        self._binary_by_default = False
        self._asked: dict[str, bool] = {}
        """The outputs that are named, each with whether it is to be binary."""

    async def read_text(self, body: Body) -> bytes:
        encoding = self._headers.get("content-encoding", "").lower()
        if encoding in ("gzip", "x-gzip", "deflate"):
            body.inflate()
        elif encoding not in ("", "identity"):
            raise MalformedRequestError(f"Content-Encoding: {show(encoding)}; use gzip or deflate")
        length = self._headers.get(JSON_LENGTH)
        if length is None:
            return await body.read_json()
        if not re.fullmatch("[0-9]{1,18}", length) or int(length) > (body.size or 1 << 62):
            raise MalformedRequestError(
                f"{JSON_LENGTH}: got {show(length)}, expected the size of the body's JSON"
            )
        return await body.read_json(int(length))

    def decode(self, text: bytes, body: Body) -> Decoded:
        request = parsing.parse(text)
        check_fields(
            request, ("id", "parameters", "inputs", "outputs", "model_name", "model_version")
        )
        if isinstance(id := request.get("id"), str):
            self._about["id"] = id
        elif id is not None:
            raise InvalidArgumentError(f"id: expected a string, got {show(id)}")
        parameters = _parameters(request)
        self._binary_by_default = read_flag(parameters.get("binary_data_output", False))
        inputs = expect(request.get("inputs"), list, "inputs")
        operands = self._model.op.operand_names(len(inputs))
        input_names = set(self._model.inputs(operands))
        fields = read_parameters(parameters, self._model.op, input_names)
        self._add_inputs(inputs, input_names, fields)
        outputs = expect(request.get("outputs") or [], list, "outputs")
        self._add_outputs(outputs, {*self._model.outputs(operands), "out"}, fields)

        frame = body.frame(fields, self._model.op)
        read = requests.read_backward if self._model.backward else requests.read_forward
        return Decoded(
            read(self._model.op.name, frame.document), frame.buffers(), frame.check_filled
        )

    def written_as_json(self, fetched: Mapping[str, TensorType]) -> Sequence[TensorType]:
        return [tensor for name, tensor in fetched.items() if not self._is_binary(name)]

    def encode(self, reply: Document) -> Reply:
        arrays = {f"grad_{name}": grad for name, grad in reply.pop("grads", {}).items()} | reply
        outputs: list[dict[str, Any]] = []
        data = []
        for name in self._asked or arrays:
            array = arrays[name]
            output = {
                "name": name,
                "datatype": DATATYPES[type_of(array).dtype],
                "shape": array.shape,
            }
            if self._is_binary(name):
                outputs.append({**output, "parameters": {"binary_data_size": array.nbytes}})
                data.append(frames.bytes_of(array))
            else:
                outputs.append({**output, "data": orjson.Fragment(json_tensors.write_data(array))})
        text = orjson.dumps({**self._about, "outputs": outputs})
        if not data:
            return Reply([text], JSON)
        return Reply([text, *data], BINARY, {JSON_LENGTH: str(len(text))})

    def _is_binary(self, output: str) -> bool:
        return self._asked.get(output, self._binary_by_default)

    def _add_inputs(self, inputs: list[object], names: Collection[str], fields: Document) -> None:
        offset = 0
        for each in inputs:
            name, given = _named(each, "inputs", names)
            try:
                if name in fields:
                    raise InvalidArgumentError("it is given twice")
                check_fields(given, ("name", "datatype", "shape", "parameters", "data"))
                dtype = dtypes.parse(json_tensors.required(given, "datatype"))
                shape = json_tensors.read_shape(json_tensors.required(given, "shape"))
                fields[name] = {"dtype": dtype.name, "shape": list(shape)}
                size, expected = (
                    _parameters(given).get("binary_data_size"),
                    TensorType(dtype, shape).nbytes,
                )
                if size is None:
                    fields[name]["data"] = json_tensors.required(given, "data")
                elif size != expected or given.get("data") not in (None, []):  # as KServe sends
                    raise MalformedRequestError(
                        f"binary_data_size: got {show(size)}, expected {expected} and no data"
                    )
                else:
                    fields[name]["offset"], offset = offset, offset + expected
            except OpwireError as error:
                raise error.at(name) from None

    def _add_outputs(self, outputs: list[object], names: Collection[str], fields: Document) -> None:
        for each in outputs:
            name, given = _named(each, "outputs", names)
            check_fields(given, ("name", "parameters"))
            parameters = _parameters(given)
            for extension in parameters.keys() & {"classification", "shared_memory_region"}:
                if parameters[extension]:  # to ignore it would give the caller something else
                    raise InvalidArgumentError(f"{name}: there is no {extension} here")
            self._asked[name] = read_flag(parameters.get("binary_data", self._binary_by_default))
        if self._asked and self._model.backward:
            wrt = [name.removeprefix("grad_") for name in self._asked if name != "out"]
            fields.update(wrt=wrt or None, return_out="out" in self._asked)


def _named(value: object, field: str, names: Collection[str]) -> tuple[str, Document]:
    given = expect(value, dict, field)
    name = given.get("name")
    if not isinstance(name, str) or name not in names:
        raise InvalidArgumentError(
            f"{field}: unknown name {show(name)}; {suggest(name, sorted(names))}"
        )
    return name, given


def _parameters(owner: Document) -> Document:
    parameters: Document = expect(owner.get("parameters") or {}, dict, "parameters")
    return parameters
