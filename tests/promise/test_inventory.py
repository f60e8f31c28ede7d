"""What was released may grow, and never shrinks. Each JSON file here is a release's inventory."""

import inspect
import json
from pathlib import Path

import pytest

from tests.promise import inventory

RELEASES = {
    path.stem: json.loads(path.read_text()) for path in Path(__file__).parent.glob("*.json")
}


def each(section):
    return [(version, key) for version, release in RELEASES.items() for key in release[section]]


def breaks(released, current):
    """The ways in which a call written for the `released` parameters would now go wrong."""
    if current is None:
        return ["it is no longer a function"]
    old, new = (inspect.signature(eval(f"lambda {text}: 0")) for text in (released, current))
    faults = []

    def call(*args, **kwargs):
        try:
            new.bind(*args, **kwargs)
        except TypeError as error:
            faults.append(str(error))

    def names(*kinds):
        return [name for name, each in old.parameters.items() if each.kind.name in kinds]

    only_placed, only_named = names("POSITIONAL_ONLY"), names("KEYWORD_ONLY")
    either = names("POSITIONAL_OR_KEYWORD")
    required = {name for name, each in old.parameters.items() if each.default is each.empty}
    named = {name: name for name in only_named}

    call(*only_placed, *either, *names("VAR_POSITIONAL") * 9, **named)
    places = [list(each.parameters) for each in (old, new)]
    kept = [name for name in either if name in new.parameters]
    faults += [f"{n} has moved" for n in kept if places[0].index(n) != places[1].index(n)]
    call(*only_placed, **{name: name for name in either + names("VAR_KEYWORD")}, **named)
    call(
        *(name for name in only_placed + either if name in required),
        **{name: name for name in only_named if name in required},
    )
    for name in old.parameters.keys() & new.parameters.keys() - required:
        if old.parameters[name].default not in (..., new.parameters[name].default):
            faults.append(f"{name} has another default")
    return faults


@pytest.mark.parametrize(
    ("current", "is_break"),
    [
        ("x, axis=0, *, out=None", False),
        ("x=None, axis=0, keepdim=False, out=None, **more", False),
        ("input, axis=0, *, out=None", True),
        ("x, dim=0, axis=0, *, out=None", True),
        ("x, *, axis=0, out=None", True),
        ("x, /, axis=0, *, out=None", True),
        ("x, axis=1, *, out=None", True),
        ("x, axis=0", True),
        ("x, axis=0, *, out=None, dtype", True),
    ],
)
def test_a_change_of_parameters_is_a_break_only_if_some_call_would_suffer(current, is_break):
    assert bool(breaks("x, axis=0, *, out=None", current)) == is_break


@pytest.mark.parametrize(("version", "module"), each("python"))
def test_every_python_name_is_there_and_takes_the_same_calls(version, module):
    if module == "opwire.torch":
        pytest.importorskip("torch", reason="PyTorch is not installed")
    released, current = RELEASES[version]["python"][module], inventory.python_names(module)
    assert released.keys() - current.keys() == set()
    faults = {name: breaks(old, current[name]) for name, old in released.items() if old is not None}
    assert {name: found for name, found in faults.items() if found} == {}


@pytest.fixture(scope="module")
def lists():
    return inventory.lists()


@pytest.mark.parametrize(("version", "kind"), each("lists"))
def test_no_flag_route_op_code_or_metric_has_gone(version, kind, lists):
    released = set(RELEASES[version]["lists"][kind])
    assert released
    assert released - set(lists[kind]) == set()


@pytest.mark.parametrize("version", RELEASES)
def test_no_default_limit_is_lower(version):
    released, current = RELEASES[version]["limits"], inventory.limits()
    assert [name for name, value in released.items() if current[name] < value] == []
