import copy
import pickle

import pytest

import opwire as paddle
from opwire import nn


class Scale(nn.Layer):
    def __init__(self, start):
        super().__init__()
        self.register_buffer("count", paddle.zeros([1], "int64"))
        self.register_buffer("cache", paddle.ones([1]), persistable=False)
        self.weight = self.create_parameter([2], default_initializer=nn.initializer.Assign(start))
        self.bias = self.create_parameter([2], attr=False, is_bias=True)

    def forward(self, x):
        self.count += 1
        return x * self.weight


class Model(nn.Layer):
    def __init__(self):
        super().__init__()
        self.gain = self.create_parameter(
            [], paddle.ParamAttr(initializer=nn.initializer.Constant(3))
        )
        self.blocks = nn.LayerList([Scale([1, 2]), nn.Sequential(Scale([5, 5]), nn.Dropout(1.0))])
        self.again = self.blocks[0]

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return self.gain * x


def names(pairs):
    return [name for name, _ in pairs]


def test_members_are_listed_once_under_dotted_names():
    model = Model()
    assert names(model.named_parameters()) == ["gain", "blocks.0.weight", "blocks.1.0.weight"]
    assert names(model.blocks[0].named_buffers()) == ["count", "cache"]
    assert names(model.named_sublayers()) == [
        "blocks",
        "blocks.0",
        "blocks.1",
        "blocks.1.0",
        "blocks.1.1",
    ]
    assert len(model.parameters(include_sublayers=False)) == 1
    assert list(model.state_dict()) == [
        *("gain", "blocks.0.weight", "blocks.0.count", "blocks.1.0.weight", "blocks.1.0.count"),
        *("again.weight", "again.count"),
    ]


def test_train_and_eval_reach_every_sublayer_and_gradients_reach_every_parameter(connected):
    model = Model()
    assert model(paddle.ones([2])).tolist() == [0, 0]
    result = model.eval()(paddle.ones([2]))
    result.backward()
    assert type(result) is paddle.Tensor
    assert [x.grad.tolist() for x in model.parameters()] == [15, [15, 15], [3, 6]]
    assert model.state_dict()["again.count"].item() == 2
    model.clear_gradients()
    assert (model.gain.grad.item(), model.train().blocks[1][1].training) == (0, True)


def test_a_state_dict_is_loaded_whole_or_not_at_all():
    layer = Scale([1, 2])
    with pytest.raises(ValueError, match="count: got shape"):
        layer.set_state_dict({"weight": [7, 8], "count": [1, 2]})
    assert layer.weight.tolist() == [1, 2]
    assert layer.set_state_dict({"weight": [7, 8], "stray": 0}) == (["count"], ["stray"])
    assert (layer.weight.tolist(), layer.weight.stop_gradient) == ([7, 8], False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_parameters_of_its_own(duplicate):
    model = Model()
    copied = duplicate(model).eval()
    copied(paddle.ones([2])).backward()
    assert (len(copied.parameters()), copied.gain.grad.item(), model.gain.grad) == (3, 15, None)
    assert copied.again is copied.blocks[0]


def test_to_converts_only_floats_and_keeps_the_parameters():
    layer = Scale([1, 2])
    weight = layer.weight
    layer.to(dtype="float64")(1).backward()
    assert (weight.dtype, weight.grad.dtype, layer.count.dtype) == ("float64", "float64", "int64")


def test_to_static_leaves_a_layer_a_layer():
    layer = paddle.jit.to_static(Scale([1, 2]), [paddle.static.InputSpec([2])])
    assert (layer(paddle.ones([2])).tolist(), len(layer.parameters())) == ([1, 2], 1)
    with pytest.raises(ValueError, match="input_spec"):
        layer(paddle.ones([3]))


def test_a_layer_with_no_forward_says_so():
    with pytest.raises(NotImplementedError, match="Layer has no forward"):
        nn.Layer()(1)


def test_an_assignment_that_would_drop_a_member_is_refused():
    model = Model()
    with pytest.raises(TypeError, match="gain is a parameter"), paddle.no_grad():
        model.gain -= 0.5
    with pytest.raises(TypeError, match="count is a buffer"):
        model.again.count = 1
    with pytest.raises(TypeError, match="again is a sublayer"):
        model.again = paddle.ones([1])
    assert (model.gain.item(), len(model.state_dict())) == (3, 7)
    model.gain, model.again = nn.Parameter(model.gain * 2), None
    assert (model.parameters()[0].item(), len(model.state_dict())) == (6, 5)


def test_hooks_replace_inputs_and_results_until_they_are_removed():
    layer = nn.Identity()
    first = layer.register_forward_pre_hook(lambda _, inputs: inputs[0] + 1)
    layer.register_forward_post_hook(lambda _, inputs, result: result * 10)
    layer.register_forward_post_hook(lambda _, inputs, result: result + inputs[0], prepend=True)
    assert layer(1) == 40
    first.remove()
    assert layer(1) == 20


def test_lists_and_dicts_of_layers_can_be_edited():
    a, b, c = nn.ReLU(), nn.Tanh(), nn.GELU()
    layers = nn.LayerList([a, a]).insert(1, b)
    layers[-1] = c
    del layers[0]
    assert list(layers.named_children()) == [("0", b), ("1", c)]
    table = nn.LayerDict({"train": a, "x": b})
    assert (table.eval().train().pop("x"), dict(table.items())) == (b, {"train": a})


def test_the_older_batch_norm_stays_in_float32_unless_told_otherwise():
    net = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm(2)).float16()
    assert [layer.weight.dtype for layer in net] == ["float16", "float32"]
    assert net(net[0].weight).dtype == "float16"
    assert net.bfloat16([])[1].weight.dtype == "bfloat16"
