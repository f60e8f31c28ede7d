"""Reading the calls that a client sends as the plain programs that they stand for."""

from opwire._repeats import Repeats
from opwire._residency.connection import Connection, current
from opwire._residency.structures import structure_of


class Templates(dict):
    """The templates that have crossed, by name."""

    def program(self, call):
        """The call with its template's fields, and with the IDs that it keeps written out."""
        if "template" not in call:
            return call
        given = call["template"]
        template = self.get(given, {}) if isinstance(given, str) else given
        parameters = call.get("parameters", {})
        keep = {name: id.format(**parameters) for name, id in template.get("keep", {}).items()}
        inputs = template.get("inputs", {}) | call["inputs"]
        return {"release": [], **call, **template, "inputs": inputs, "keep": keep}

    def learn(self, call, reply):
        if isinstance(call.get("template"), dict) and "template" in reply:
            self[reply["template"]] = call["template"]


def intercept(monkeypatch, look):
    """Call `look(program)` before each call of a template is sent. It may raise."""
    templates, send, sender_of = Templates(), Connection.call, Connection.repeat
    structure_of.cache_clear()  # so that each template crosses whole at first
    monkeypatch.setattr(current(), "repeats", Repeats())

    def call(connection, body):
        look(templates.program(body))
        reply = send(connection, body)
        templates.learn(body, reply)
        return reply

    def repeat(connection, pattern):
        send = sender_of(connection, pattern)

        def send_again(values):
            look(templates.program(pattern.body(values)))
            return send(values)

        return send_again

    monkeypatch.setattr(Connection, "call", call)
    monkeypatch.setattr(Connection, "repeat", repeat)
