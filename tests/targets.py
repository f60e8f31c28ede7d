"""The calls of `opwire.Client`, straight on an engine: no client, no codec, no web stack."""

from opwire._arrays import as_array_in_any_layout
from opwire_core import ops, requests
from opwire_kernels.engine import Engine


class EngineTarget:
    """Runs on any back end. The checker's `verify` takes one."""

    def __init__(self, backend):
        self.engine = Engine([backend])

    def run(self, op, /, *operands, **attrs):
        return self._answer(requests.read_forward(op, _document(op, operands, attrs)))["out"]

    def backward(self, op, /, *operands, grad_out=None, **attrs):
        document = _document(op, operands, attrs)
        if grad_out is not None:
            document["grad_out"] = _value(grad_out)
        reply = self._answer(requests.read_backward(op, document))
        return reply.pop("grads") | reply

    def execute(self, steps, inputs, fetch):
        return self.prepare(steps, inputs, fetch).run()

    def prepare(self, steps, inputs, fetch, **options):
        """The engine's job for a program, which knows its plan and its peak memory."""
        inputs = {name: _value(given) for name, given in inputs.items()}
        request = requests.read_program({"inputs": inputs, "steps": steps, "fetch": list(fetch)})
        return self.engine.prepare(request.program, "", **options)

    def _answer(self, request):
        return request.reply(self.engine.prepare(request.program).run())


def _document(op, operands, attrs):
    names = ops.lookup(op).operand_names(len(operands))
    return dict(zip(names, map(_value, operands), strict=True)) | attrs


def _value(given):
    if type(given) in (bool, int, float, complex):
        return given
    return as_array_in_any_layout(given)
