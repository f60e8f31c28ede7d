"""Layers, and the limits on gradients that an optimiser takes."""

# ruff: noqa: F403
from opwire._namespaces import publish as _publish
from opwire.nn import functional as functional
from opwire.nn import initializer as initializer
from opwire.nn import utils as utils
from opwire.nn._activations import *
from opwire.nn._clip import *
from opwire.nn._common import *
from opwire.nn._containers import *
from opwire.nn._layer import Layer as Layer
from opwire.nn._losses import *
from opwire.nn._norms import *
from opwire.nn._parameter import Parameter as Parameter
from opwire.nn._transformer import *
from opwire.nn._windows import *

_publish(globals())
