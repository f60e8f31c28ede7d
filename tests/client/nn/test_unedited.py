"""Scripts and models that were written for Paddle give its results under `opwire.paddle`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.client.paddle.test_against_paddle import PYTHON, ROOT
from tests.servers import clean_environment

EXAMPLES = ROOT / "examples" / "models"
ZOO = Path(os.environ.get("PADDLE_ZOO") or ROOT / ".peers/zoo")
OPWIRE, PADDLE = (sys.executable, "-m", "opwire.paddle"), (PYTHON, "-I")
needs_paddle = pytest.mark.skipif(not PYTHON.exists(), reason=f"Paddle's {PYTHON} is missing")


def output(*command, **variables):
    return subprocess.check_output(command, env=clean_environment(**variables), text=True)


def test_every_module_and_spawned_process_gets_opwire(tmp_path, server):
    (tmp_path / "model.py").write_text("from paddle.nn.layer.common import Linear")
    (tmp_path / "script.py").write_text("""
import multiprocessing, sys
import paddle, paddle.nn.functional as F
from model import Linear

def work():
    print(paddle.__name__, F.relu(Linear(1, 1).bias + 2).item(), *sys.argv[1:], flush=True)

if __name__ == "__main__":
    work()
    (child := multiprocessing.get_context("spawn").Process(target=work)).start()
    child.join()
""")
    printed = output(*OPWIRE, tmp_path / "script.py", "-h", OPWIRE_URL=server.url)
    assert printed.splitlines() == ["opwire 2.0 -h", "opwire 2.0 -h"]


def test_a_script_for_many_processes_runs_as_one_and_no_stand_in_computes(tmp_path):
    (tmp_path / "script.py").write_text("""
import numpy as np, paddle, paddle.distributed as dist, pytest
from paddle.distributed.fleet.recompute.recompute import recompute
from paddle.distributed.fleet.meta_parallel import ColumnParallelLinear, PipelineLayer
from paddle.vision.models import resnet18

dist.init_parallel_env()
net, x, gathered = paddle.DataParallel(paddle.nn.Linear(2, 1)), paddle.ones([2]), []
dist.all_reduce(x, op=dist.ReduceOp.SUM)
dist.all_gather(gathered, x)
recompute(net, *gathered, use_reentrant=False).backward()
assert (dist.get_rank(), dist.get_world_size(), dist.ParallelEnv().nranks) == (0, 1, 1)
assert net.state_dict()["weight"].grad.tolist() == [[1], [1]]
assert dist.fleet.recompute(abs, -1) == 1 and not isinstance(net, ColumnParallelLinear)
sampler = paddle.io.DistributedBatchSampler(range(5), 5, shuffle=True)
assert [*sampler, *sampler] == [list(np.random.RandomState(n).permutation(5)) for n in (0, 1)]

class Stages(PipelineLayer): ...

for left_out in Stages, ColumnParallelLinear, dist.scatter, resnet18, paddle._C_ops.matmul:
    with pytest.raises(paddle.OpwireError, match="opwire leaves out"):
        left_out()
print("done")
""")
    assert output(*OPWIRE, tmp_path / "script.py") == "done\n"


@needs_paddle
@pytest.mark.full_sweep
@pytest.mark.parametrize("first", [OPWIRE, PADDLE], ids=["opwire", "paddle"])
def test_either_library_resumes_from_the_others_files(first, tmp_path):
    script, finals = EXAMPLES / "train_and_resume.py", []
    output(*first, script, tmp_path / "start")
    for number, library in enumerate([OPWIRE, PADDLE]):
        folder = shutil.copytree(tmp_path / "start", tmp_path / str(number))
        assert output(*library, script, folder).splitlines()[-1] == "epoch 10: 100% right"
        finals.append(np.load(folder / "net.pdparams", allow_pickle=True)["2.weight"])
    np.testing.assert_allclose(*finals, 0, 2e-3)


@needs_paddle
@pytest.mark.full_sweep
def test_both_libraries_see_the_same_in_a_picture(tmp_path):
    hub = pytest.importorskip("huggingface_hub", reason="huggingface_hub is not installed")
    image = pytest.importorskip("PIL.Image", reason="pillow is not installed")
    files = "config.json", "model.safetensors"
    folder, _ = (Path(hub.hf_hub_download("microsoft/resnet-50", name)).parent for name in files)
    squares = np.indices((224, 224)) // 28
    image.fromarray((squares.sum(0) % 2 * 255).astype("uint8")).save(tmp_path / "board.png")
    ours, theirs = (
        output(*library, EXAMPLES / "classify.py", folder, tmp_path / "board.png")
        for library in (OPWIRE, PADDLE)
    )
    assert (ours, len(ours.splitlines())) == (theirs, 3)


@needs_paddle
@pytest.mark.full_sweep
@pytest.mark.parametrize(
    ("package", "models"),
    [
        ("", "resnet18 mobilenet_v2"),
        ("paddlenlp", "llama bert"),
        ("ppdiffusers", "unet_conditioned"),
    ],
)
def test_others_models_give_paddles_results_and_gradients(package, models, tmp_path):
    if package and not (ZOO / package).exists():
        pytest.skip(f"pip install --no-deps --target {ZOO} {package} has not been run")
    where = "import importlib.util as u; print(u.find_spec('paddle').submodule_search_locations[0])"
    path = os.pathsep.join([str(ZOO), output(*PADDLE, "-c", where).strip()])
    for library in PADDLE, OPWIRE:
        script = Path(__file__).with_name("peer") / "zoo.py"
        output(*library, script, tmp_path, *models.split(), ZOO_PATH=path)
    for model in models.split():
        ours, theirs = (dict(np.load(tmp_path / f"{model}.{x}.npz")) for x in ("opwire", "paddle"))
        result = theirs.pop("result")
        np.testing.assert_allclose(ours.pop("result"), result, 0, 1e-4 * abs(result).max())
        assert ours.keys() == theirs.keys()
        largest = max(abs(each).max() for each in theirs.values())
        assert largest > 0
        for name, gradient in theirs.items():
            np.testing.assert_allclose(ours[name], gradient, 0, 1e-4 * largest, err_msg=name)
