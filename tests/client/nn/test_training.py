"""What a training loop costs, and what it survives."""

import contextlib
import copy
import io
import pickle

import numpy as np
import pytest

import opwire as paddle
import opwire.nn.functional as F
from opwire import amp, nn, optimizer


def new_net():
    paddle.seed(0)
    layers = nn.Linear(4, 64), nn.BatchNorm1D(64), nn.ReLU(), nn.Linear(64, 3)
    return nn.Sequential(*layers)


def batch(seed=0):
    random = np.random.default_rng(seed)
    return paddle.to_tensor(random.standard_normal((8, 4), "f")), paddle.to_tensor(
        random.integers(3, size=8)
    )


def step(net, adam, x, labels):
    loss = F.cross_entropy(net(x), labels)
    loss.backward()
    adam.step()
    adam.clear_grad()
    return loss


def state(*owners):
    return [x.tolist() for owner in owners for x in owner.state_dict().values()]


def test_a_new_model_uploads_nothing(programs):
    net = nn.Sequential(
        nn.Embedding(500, 160, 0), nn.Conv2D(8, 160, 3), nn.MultiHeadAttention(160, 2)
    )
    paddle.fetch(*(x.sum() for x in copy.deepcopy(net).parameters()))
    assert 0 < len(programs) < 3
    assert sum(each["uploads"] for each in programs) < 2000


def test_a_step_is_one_request_of_one_program_whatever_its_rate(programs):
    net, scaler = new_net(), amp.GradScaler(init_loss_scaling=8)
    schedule = optimizer.lr.LinearWarmup(optimizer.lr.CosineAnnealingDecay(0.1, 3), 4, 0, 0.1)
    adam = optimizer.AdamW(
        schedule, parameters=net.parameters(), grad_clip=nn.ClipGradByGlobalNorm(1)
    )
    for count in range(9):
        x, labels = batch(count)
        with amp.auto_cast():
            loss = F.cross_entropy(net(x), labels)
        scaler.scale(loss).backward()
        scaler.minimize(adam)
        adam.clear_grad()
        schedule.step()
        assert len(programs) == count
        loss.item()
    assert len(programs) == 9
    assert len({repr(each["steps"]) for each in programs[2:]}) == 1


def test_a_bad_label_undoes_the_whole_step():
    net = new_net()
    del net[1]
    adam = optimizer.Adam(0.1, parameters=net.parameters())
    x, labels = batch()
    step(net, adam, x, labels).item()
    before = state(net, adam)
    with pytest.raises(IndexError):
        step(net, adam, x, labels + 3).item()
    assert state(net, adam) == before
    step(net, adam, x, labels).item()
    assert state(net, adam) != before


def test_a_scaler_skips_a_step_that_overflows_and_adjusts_its_scale():
    w = nn.Parameter(paddle.ones([1]))
    adam = optimizer.Adam(0.25, parameters=[w])
    scaler, seen = amp.GradScaler(init_loss_scaling=4, incr_every_n_steps=2), []
    for slope in 1, 1e38, 1, 1:
        scaler.scale((w * slope).sum()).backward()
        scaler.step(adam)
        scaler.update()
        adam.clear_grad()
        seen.append((round(w.item(), 4), scaler.state_dict()["scale"].item()))
    assert seen == [(0.75, 4), (0.75, 2), (0.5, 2), (0.25, 4)]
    resumed = amp.GradScaler()
    resumed.load_state_dict(scaler.state_dict())
    assert resumed.scale(paddle.ones([])).item() == 4


def test_auto_cast_picks_each_ops_dtype_and_leaves_the_gradients_wide():
    linear, conv, x = nn.Linear(2, 2), nn.Conv2D(1, 1, 1), paddle.ones([1, 1, 2, 2])
    with amp.auto_cast(dtype="bfloat16", custom_black_list=["elementwise_add"]):
        y = linear(x)
        results = y, conv(x), x @ x, F.relu(y), F.softmax(y), y + y, x.astype("float64").sum()
        with amp.auto_cast(enable=False):
            assert linear(x).dtype == "float32"
    assert [each.dtype for each in results] == [*["bfloat16"] * 4, "float32", "float32", "float64"]
    y.sum().backward()
    assert (linear.weight.grad.dtype, linear.bias.grad.tolist()) == ("float32", [2, 2])


def test_master_weights_keep_steps_too_small_for_16_bits():
    net = nn.Sequential(nn.Linear(1, 1, nn.initializer.Constant(1), False), nn.BatchNorm1D(1))
    sgd = optimizer.SGD(2**-12, net.parameters())
    amp.decorate(net, sgd, "O2", "bfloat16")
    for _ in range(16):
        net[0].weight.sum().backward()
        sgd.step()
        sgd.clear_grad()
    assert (net[0].weight.item(), net[1].weight.dtype) == (1 - 2**-8, "float32")


def test_a_model_that_is_built_again_resumes_to_the_bit(tmp_path):
    first, second = new_net(), new_net()
    adam, other = (optimizer.AdamW(0.1, parameters=net.parameters()) for net in (first, second))
    step(first, adam, *batch())
    paddle.save({"net": first.state_dict(), "adam": adam.state_dict()}, tmp_path / "all")
    saved = paddle.load(tmp_path / "all")
    second.set_state_dict(saved["net"])
    other.set_state_dict(saved["adam"])
    for net, each in (first, adam), (second, other):
        step(net, each, *batch(1))
    assert state(first, adam) == state(second, other)
    with pytest.raises(ValueError, match="no parameter is called"):
        optimizer.AdamW(parameters=nn.PReLU().parameters()).set_state_dict(saved["adam"])
    with pytest.raises(ValueError, match="not a part of this kind"):
        optimizer.Momentum(parameters=first.parameters()).set_state_dict(saved["adam"])


def test_a_huge_gradient_is_clipped_and_not_zeroed():
    ((_, clipped),) = nn.ClipGradByGlobalNorm(5)([(None, paddle.to_tensor([3e30, 4e30]))])
    np.testing.assert_allclose(clipped.numpy(), [3, 4], 1e-6)


def test_a_pickled_model_gives_the_same_results():
    net, (x, _) = nn.Sequential(*new_net(), nn.LeakyReLU(0.5)).eval(), batch()
    assert pickle.loads(pickle.dumps(net))(x).tolist() == net(x).tolist()


@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_target_network_takes_its_weights_by_copy_and_passes_no_gradient_back(is_frozen):
    online, target = nn.Parameter([3.0]), nn.Parameter([0.0], not is_frozen)
    target.copy_(online, False)
    (online * target).sum().backward()
    assert (online.grad.tolist(), target.stop_gradient, target.is_leaf) == ([3], is_frozen, True)


def test_bare_parameters_resume_with_their_own_state_whatever_order_they_are_saved_in():
    def build():
        net = nn.ParameterList([nn.Parameter([0.0]), nn.Parameter([0.0])])
        return net, optimizer.Momentum(1, parameters=[net[1], net[0]])

    with paddle.utils.unique_name.guard():
        net, momentum = build()
        (net[0] + 2 * net[1]).backward()
        momentum.step()
        paddle.save(net.state_dict(), io.BytesIO())
        saved = momentum.state_dict()
    with paddle.utils.unique_name.guard():
        _, resumed = build()
        resumed.set_state_dict(saved)
    assert state(resumed) == state(momentum) == [[2], [1]]


@pytest.mark.parametrize("steps_first", [False, True])
def test_a_scaler_goes_on_after_a_bad_batch_that_shows_before_its_update(steps_first):
    w, scaler = nn.Parameter(paddle.ones([2])), amp.GradScaler()
    sgd = optimizer.SGD(0.25, [w])
    for count in 1, 5, 1:
        with contextlib.suppress(IndexError):
            loss = w[paddle.ones([count]).sum().astype("int64")]
            scaler.scale(loss).backward()
            (scaler.step if steps_first else scaler.unscale_)(sgd)
            loss.item()
            if not steps_first:
                scaler.step(sgd)
            scaler.update()
        sgd.clear_grad()
    assert w.tolist() == [1, 0.5]


def test_an_option_that_a_script_changes_acts_on_the_next_step():
    w = nn.Parameter([8.0])
    momentum = optimizer.Momentum(1, 0.9, [w])
    momentum._grad_clip, momentum._momentum = nn.ClipGradByValue(1), 0.5
    for _ in range(2):
        (3 * w).backward()
        momentum.step()
    assert w.item() == 8 - 1 - 1.5


@pytest.mark.parametrize(("group", "moved"), [(None, 4), ({}, 1), ({"learning_rate": 2}, 2)])
def test_a_groups_rate_replaces_a_parameters_own(group, moved):
    attr = paddle.ParamAttr(learning_rate=4)
    w = paddle.create_parameter([1], "float32", attr=attr, is_bias=True)
    w.sum().backward()
    optimizer.SGD(1, [w if group is None else {"params": [w], **group}]).step()
    assert w.item() == -moved


@pytest.mark.parametrize("sparse", [False, True])
def test_lazy_mode_leaves_the_unused_rows_of_a_sparse_embedding_alone(sparse):
    table, first_rows = nn.Embedding(2, 3, sparse=sparse), []
    adam = optimizer.Adam(0.1, parameters=table.parameters(), lazy_mode=True)
    for row in 0, 1:
        table(paddle.to_tensor([row])).sum().backward()
        adam.step()
        adam.clear_grad()
        first_rows.append(table.weight[0].tolist())
    assert (first_rows[0] == first_rows[1]) == sparse


def moved(rule, gradients, **options):
    """A weight that started at 1, and the optimiser's state, after these gradients."""
    weight = nn.Parameter(paddle.ones([1]))
    stepper = rule(0.125, parameters=[weight], **options)
    for gradient in gradients:
        weight.grad = paddle.to_tensor([gradient])
        stepper.step()
    return weight.item(), stepper.state_dict()


def test_adam_moves_while_its_second_moment_fits_although_the_square_does_not():
    assert moved(optimizer.Adam, [5e20])[0] == pytest.approx(0.875)


@pytest.mark.parametrize(
    ("rule", "options", "moment"),
    [
        (optimizer.Adam, {}, "moment2_0"),
        (optimizer.AdamW, {"weight_decay": 0, "amsgrad": True}, "moment2_0"),
        (optimizer.RMSProp, {}, "mean_square_0"),
        (optimizer.RMSProp, {"centered": True}, "mean_square_0"),
    ],
)
def test_a_second_moment_that_cannot_fit_is_infinite_and_holds_its_weight(rule, options, moment):
    weight, saved = moved(rule, [1e30, 1.0], **options)
    assert weight == 1
    assert [x.item() for name, x in saved.items() if name.endswith(moment)] == [np.inf]


def test_an_average_with_no_memory_forgets_an_overflow():
    assert moved(optimizer.RMSProp, [1e30, 1.0], rho=0)[0] == pytest.approx(0.875)
    assert moved(optimizer.Adam, [1e30, 1.0], beta1=0, beta2=0)[0] == pytest.approx(0.875)


def test_a_steady_gradient_never_has_a_negative_variance():
    weight = nn.Parameter(paddle.ones([64]))
    stepper = optimizer.RMSProp(0.125, rho=0.25, centered=True, parameters=[weight])
    weight.grad = paddle.linspace(100, 200, 64)
    for _ in range(20):
        stepper.step()
    assert (weight < 1).all()
