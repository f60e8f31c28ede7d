import pytest

import opwire
from opwire._residency.connection import Connection, current


def test_a_missing_gpu_is_an_error_and_never_a_fallback(advertise):
    advertise(device="cpu", devices=["cpu"])
    assert (opwire.get_device(), opwire.is_compiled_with_cuda()) == ("cpu", False)
    assert opwire.ones([1]).place == opwire.CPUPlace()
    for place in ("gpu", "gpu:0", opwire.CUDAPlace(0)):
        for use in (
            opwire.set_device,
            opwire.static.Executor,
            lambda p: opwire.to_tensor(1, place=p),
        ):
            with pytest.raises(opwire.DeviceUnavailableError, match="has no GPU"):
                use(place)
    with pytest.raises(ValueError, match="got 'tpu'"):
        opwire.set_device("tpu")


def test_each_op_runs_where_its_operands_are(advertise, monkeypatch):
    advertise(device="cuda:1", devices=["cuda:1", "cpu"])
    devices, send = [], Connection.call

    def on_the_cpu(connection, program):
        devices.append(program.pop("device", None))
        return send(connection, program)

    monkeypatch.setattr(Connection, "call", on_the_cpu)
    assert opwire.get_device() == "gpu:0"
    with opwire.device.device_guard("cpu"):
        host = opwire.ones([300]) * 2
    total = (opwire.to_tensor(3.0, place="gpu") * host).sum()
    assert (host.place, total.place) == (opwire.CPUPlace(), opwire.CUDAPlace(0))
    assert total.item() == 1800
    assert devices == ["cpu", "cuda"]


def test_a_with_block_restores_the_connection_and_its_tensors_stay_usable(server):
    before = current().client
    with opwire.connect(server.url, timeout=60) as client:
        assert current().client is client
        y = opwire.ones([300]) * 2
        assert y.sum().item() == 600
    assert current().client is before
    assert (y + 1).sum().item() == 900


def test_a_tensor_moves_between_places_and_its_gradient_comes_back(advertise):
    advertise(device="cpu", devices=["cpu", "cuda:0"])
    x = opwire.to_tensor([1.0], stop_gradient=False)
    moved = x.cuda()
    assert (moved.place, moved.cpu().place) == (opwire.CUDAPlace(0), opwire.CPUPlace())
    assert (x.cpu() is x, moved.to("gpu") is moved, moved.stop_gradient) == (True, True, False)
    assert opwire.grad(moved * 2, x)[0].place == opwire.CPUPlace()
