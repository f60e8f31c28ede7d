"""The parts of `paddle.utils` that models use."""

from opwire._namespaces import publish as _publish
from opwire.utils import unique_name as unique_name

_publish(globals())
