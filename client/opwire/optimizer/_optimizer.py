"""What all optimisers share: groups of parameters, clipping, penalties, and their state."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

from opwire._graph.tracing import Composite, Tracer
from opwire._ops.creation import full, to_tensor
from opwire._ops.grad_mode import no_grad
from opwire._tensor.dispatch import call
from opwire._tensor.tensor import Tensor
from opwire._tensor.undo import atomic
from opwire.amp import auto_cast
from opwire.optimizer import _saved_state
from opwire.optimizer._saved_state import MASTER, State
from opwire.optimizer.lr import LRScheduler
from opwire.regularizer import L2Decay, WeightDecayRegularizer
from opwire_core.errors import InvalidArgumentError, InvalidDTypeError, show

Rate = float | LRScheduler
Parameters = Iterable[Tensor] | Iterable[dict[str, Any]] | None
Decay = float | WeightDecayRegularizer | None
Clip = Callable[[list[tuple[Tensor, Tensor]]], list[tuple[Tensor, Tensor]]] | None
Group = Mapping[str, Any]


class Optimizer:
    """The base of the optimisers. The state of a 16-bit parameter is float32.

    Args:
        learning_rate: A number, or a schedule of `optimizer.lr`.
        parameters: Tensors, or groups. A group is a dict with its tensors under "params", and any
            options of its own. Its "learning_rate" multiplies the optimiser's, in place of any
            `ParamAttr`'s.
        weight_decay: A penalty of `regularizer`, or the coefficient of `L2Decay`.
        grad_clip: One of `nn.ClipGradByGlobalNorm` and its kin. It acts on each group apart.
    """

    _multi_precision = False
    """Whether a 16-bit parameter is updated by way of a float32 copy, its master weight."""
    _skip: Tensor | None = None
    """A bool that `GradScaler` sets for one step. If it is true, the step changes nothing."""

    def __init__(
        self,
        learning_rate: Rate,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        if parameters is None or isinstance(parameters, Tensor | dict | set):
            raise InvalidDTypeError(
                f"parameters: expected a list, such as model.parameters(), got "
                f"{type(parameters).__name__}"
            )
        self._learning_rate = (
            learning_rate if isinstance(learning_rate, LRScheduler) else float(learning_rate)
        )
        self._name = name
        self._set_options(weight_decay=weight_decay, grad_clip=grad_clip)
        self._given_groups: list[Group] = []
        self._parameter_list: list[Tensor] = []
        self._states: dict[int, State] = {}
        """Each parameter's state, by its place in `_parameter_list`."""
        self._recorded: dict[Hashable, Tensor] = {}
        given: list[Any] = list(parameters)
        is_grouped = given and isinstance(given[0], dict)
        for group in given if is_grouped else [{"params": given, "learning_rate": None}]:
            self._add_param_group(group)

    def _set_options(self, **options: object) -> None:
        """As in Paddle, each is an attribute such as `_momentum`, which scripts schedule."""
        vars(self).update({f"_{name}": option for name, option in options.items()})

    @property
    def _groups(self) -> list[Group]:
        """Each group's own options, and the optimiser's present ones for the rest."""
        options = {name[1:]: option for name, option in vars(self).items() if name[0] == "_"}
        return [{**options, **group} for group in self._given_groups]

    def _add_param_group(self, group: Mapping[str, Any]) -> None:
        tensors = [group["params"]] if isinstance(group["params"], Tensor) else [*group["params"]]
        for x in tensors:
            if not isinstance(x, Tensor) or not (x.stop_gradient or x.is_floating_point()):
                got = x.dtype.name if isinstance(x, Tensor) else show(x)
                raise InvalidDTypeError(f"parameters: expected tensors of real floats, got {got}")
        tensors = list({id(x): x for x in tensors}.values())
        if not {*map(id, tensors)}.isdisjoint(map(id, self._parameter_list)):
            raise InvalidArgumentError("parameters: a tensor is in more than one group")
        self._given_groups.append({"learning_rate": 1.0, **group, "params": tensors})
        self._parameter_list += tensors

    # The rate

    def get_lr(self) -> float:
        """The learning rate of the next step."""
        rate = self._learning_rate
        return float(rate() if isinstance(rate, LRScheduler) else rate)

    def set_lr(self, value: float) -> None:
        """Change a learning rate that is a number."""
        if isinstance(self._learning_rate, LRScheduler):
            raise InvalidArgumentError("set_lr: a schedule sets this rate; use set_lr_scheduler")
        self._learning_rate = float(value)

    def set_lr_scheduler(self, scheduler: LRScheduler) -> None:
        """Take the learning rate from this schedule from now on."""
        self._learning_rate = scheduler

    # A step

    def step(self) -> None:
        """Update each parameter that has a gradient. Nothing is sent or read."""
        places = {id(x): place for place, x in enumerate(self._parameter_list)}
        writes: list[tuple[Tensor, Tensor]] = []
        with no_grad(), auto_cast(enable=False):
            try:
                for group in self._groups:
                    trained = (x for x in group["params"] if not x.stop_gradient)
                    pairs = [(x, x.grad) for x in trained if x.grad is not None]
                    for x, gradient in group["grad_clip"](pairs) if group["grad_clip"] else pairs:
                        writes += self._writes(places[id(x)], gradient, group)
            finally:
                self._recorded.clear()
        with atomic():  # If the batch turns out to be bad, all of these are undone.
            for target, new in writes:
                target.set_value(new)

    def _writes(self, place: int, gradient: Tensor, group: Group) -> list[tuple[Tensor, Tensor]]:
        """The tensors that a step changes for one parameter, each with its new contents."""
        x = self._parameter_list[place]
        state = self._states.get(place) or self._states.setdefault(place, self._new_state(x, group))
        weight = state.get(MASTER, x)
        if penalty := getattr(x, "regularizer", None) or self._penalty(group):
            gradient = penalty._add_slope(gradient, weight)
        own_rate = getattr(x, "optimize_attr", {}).get("learning_rate", 1.0)
        factor = group["learning_rate"]
        rate = self.get_lr() * (own_rate if factor is None else factor)
        new_weight, new_state = self._update(x, weight, gradient, state, group, rate)
        writes = [(weight, new_weight), *((state[name], new) for name, new in new_state.items())]
        if self._skip is not None:
            writes = [(old, self._once(_unless, self._skip, old, new)) for old, new in writes]
        return writes if weight is x else [*writes, (x, writes[0][1])]

    def _penalty(self, group: Group) -> WeightDecayRegularizer | None:
        decay = group["weight_decay"]
        return (
            decay
            if isinstance(decay, WeightDecayRegularizer)
            else L2Decay(decay)
            if decay
            else None
        )

    def _update(
        self, x: Tensor, weight: Tensor, gradient: Tensor, state: State, group: Group, rate: float
    ) -> tuple[Tensor, State]:
        """The new `weight`, which is `x` or its master, and what changes in its state."""
        raise NotImplementedError

    def _once(self, function: Callable[..., Tracer], *operands: Tensor | float) -> Tensor:
        """Record an op, unless this step has done so for the same values.

        Parameters that have taken the same steps thus share the arithmetic on their counters.
        """
        key = function, *(x._handle.value if isinstance(x, Tensor) else x for x in operands)
        if key not in self._recorded:
            self._recorded[key] = call(Composite(function), *operands)
        return self._recorded[key]

    def minimize(
        self,
        loss: Tensor,
        startup_program: object = None,
        parameters: object = None,
        no_grad_set: object = None,
    ) -> None:
        """`step`. As in Paddle's dynamic mode, `loss.backward()` must come first."""
        if loss._type.is_variable or parameters or no_grad_set:
            raise InvalidArgumentError(
                "minimize: opwire leaves out training in a static graph, and choosing parameters "
                "here; call loss.backward() and step() in dynamic mode"
            )
        self.step()

    def clear_grad(self, set_to_zero: bool = True) -> None:
        """Call `clear_grad` on every parameter."""
        for x in self._parameter_list:
            x.clear_grad(set_to_zero)

    clear_gradients = clear_grad

    def zero_grad(self, set_to_none: bool = True) -> None:
        """`clear_grad`, with the opposite flag."""
        self.clear_grad(not set_to_none)

    # State

    def _moments(self, group: Group) -> list[str]:
        """The names of the state that has a parameter's shape, and starts as zeros."""
        return []

    def _counters(self, group: Group) -> dict[str, float]:
        """The state that is one number, with its first values."""
        return {}

    def _new_state(self, x: Tensor, group: Group, saved: Mapping[str, Any] | None = None) -> State:
        dtype, device = "float64" if x.dtype == "float64" else "float32", x._type.device
        state = {name: full(x.shape, 0, dtype, device=device) for name in self._moments(group)}
        if self._multi_precision and x.dtype != dtype:
            state[MASTER] = to_tensor(x, dtype)
        counters = self._counters(group)
        if saved is not None:
            _saved_state.check_names(x, saved, [*self._moments(group), *counters])
            for name in state.keys() & saved.keys():
                state[name].set_value(to_tensor(saved[name], dtype, device))
            counters = {name: to_tensor(saved[name]).item() for name in counters}
        for name, number in counters.items():
            first = full([], number, dtype, device=device)
            state[name] = to_tensor(self._recorded.setdefault((number, dtype, device), first))
        return state

    def state_dict(self) -> dict[str, Any]:
        """The state under Paddle's names, such as `linear_0.w_0_moment1_0`, and the schedule's."""
        states = [(place, self._states[place]) for place in sorted(self._states)]
        saved = _saved_state.flatten(self._parameter_list, states, self._name)
        if isinstance(self._learning_rate, LRScheduler):
            saved["LR_Scheduler"] = self._learning_rate.state_dict()
        return saved

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from what `state_dict` gave, here or in Paddle. A refusal changes nothing."""
        groups = [group for group in self._groups for _ in group["params"]]
        names = {
            name for group in groups for name in (*self._moments(group), *self._counters(group))
        }
        found = _saved_state.by_parameter(self._parameter_list, state_dict, names, self._name)
        try:
            states = {
                place: self._new_state(self._parameter_list[place], groups[place], saved)
                for place, saved in found.items()
            }
        finally:
            self._recorded.clear()
        if isinstance(self._learning_rate, LRScheduler):
            if "LR_Scheduler" not in state_dict:
                raise InvalidArgumentError(
                    "set_state_dict: this optimiser has a schedule, but the state has none"
                )
            self._learning_rate.set_state_dict(state_dict["LR_Scheduler"])
        self._states = states

    load_state_dict = set_state_dict


def _unless(skip: Tracer, old: Tracer, new: Tracer) -> Tracer:
    return skip.op("where", old, new)
