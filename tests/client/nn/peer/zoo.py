"""Runs models that others wrote for Paddle: `zoo.py FOLDER MODEL...`, on Paddle or on opwire.

The first run saves each model's weights in FOLDER, and a later one loads them. Each run saves its
results and gradients there. The models' own files are imported as they are installed, from the
folders in ZOO_PATH. The rest of their packages, which need dozens of others, is stood in for.
"""

import ast
import importlib
import inspect
import os
import re
import sys
import types
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import paddle

AS_INSTALLED = (
    r"vision\.models\.\w+|paddleseg\.models\.(unet|bisenet|layers(\.\w+)?)"
    r"|paddlenlp\.transformers\.((llama|bert)\.(modeling|configuration)|linear_utils|model_outputs)"
    r"|ppdiffusers\.models\.(unet_2d\w*|resnet|attention\w*|embeddings|activations|lora|normalization"
    r"|transformer_2d|(up|down)sampling)"
)
STOOD_IN_FOR = r"(vision|paddlenlp|ppdiffusers|paddleseg|einops)(\..*)?"


class Pretrained(paddle.nn.Layer):
    def __init__(self, config=None):
        super().__init__()
        self.config = config or Config()

    dtype = "float32"

    def tie_weights(self):
        pass


class Config:
    """Any option that was not given is off."""

    tensor_parallel_degree = sep_parallel_degree = context_parallel_degree = 1

    def __init__(self, **options):
        vars(self).update(options)

    def __getattr__(self, name):
        return None

    def get(self, name, default=None):
        return vars(self).get(name, default)


def register_to_config(init):
    def with_config(self, *args, **options):
        given = inspect.signature(init).bind(self, *args, **options)
        given.apply_defaults()
        init(self, *args, **options)
        vars(self.config).update(list(given.arguments.items())[1:])

    return with_config


def unchanged(definition):
    return definition


STAND_INS = {
    **dict.fromkeys(["PretrainedModel", "ModelMixin"], Pretrained),
    **dict.fromkeys(["register_base_model", "maybe_allow_in_graph"], unchanged),
    **dict.fromkeys(["USE_PEFT_BACKEND"], False),
    "adapt_stale_fwd_patch": lambda layer, name, value: value,
    "PretrainedConfig": Config,
    "register_to_config": register_to_config,
    "is_ppxformers_available": bool,
    "get_env_device": lambda: "cpu",
    "MODELS": types.SimpleNamespace(add_component=unchanged),
}


def definition_in(file, name):
    """One class of a file whose other parts need Paddle's compiled ops."""
    tree = ast.parse(file.read_text(encoding="utf-8"))
    (definition,) = (node for node in tree.body if getattr(node, "name", None) == name)
    names = dict(vars(paddle.nn))
    exec(f"from __future__ import annotations\n{ast.unparse(definition)}", names)
    return names[name]


class StandIn(types.ModuleType):
    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        if re.fullmatch(AS_INSTALLED, f"{self.__name__}.{name}"):
            return importlib.import_module(f"{self.__name__}.{name}")
        if name == "ConvNormActivation":
            return definition_in(Path(__import__("vision").__path__[0], "ops.py"), name)
        if name == "manager":
            return self
        is_class = re.match("[A-Z]+[a-z0-9]|ModelOutput", name)
        return STAND_INS.get(name, type(name, (), {}) if is_class else MagicMock())


class Finder:
    def find_spec(self, name, path=None, target=None):
        if re.fullmatch(AS_INSTALLED, name) or not re.fullmatch(STOOD_IN_FOR, name):
            return None
        found = PathFinder.find_spec(name, path or os.environ["ZOO_PATH"].split(os.pathsep))
        spec = ModuleSpec(name, self, is_package=True)
        spec.submodule_search_locations = (found and found.submodule_search_locations) or []
        return spec

    def create_module(self, spec):
        return StandIn(spec.name)

    def exec_module(self, module):
        pass


def floats(*shape):
    return paddle.to_tensor(np.random.default_rng(0).standard_normal(shape, np.float32))


def ids(*shape):
    return paddle.to_tensor(np.random.default_rng(0).integers(1, 50, shape))


def vision(file, name, size):
    make = getattr(importlib.import_module(f"vision.models.{file}"), name)
    return make(num_classes=10), [floats(2, 1 if file == "lenet" else 3, size, size)]


def language(family, name, **options):
    package = f"paddlenlp.transformers.{family.lower()}"
    sizes = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
    make_config = getattr(importlib.import_module(f"{package}.configuration"), f"{family}Config")
    config = make_config(**sizes, num_attention_heads=4, **options)
    return getattr(importlib.import_module(f"{package}.modeling"), name)(config), [ids(2, 7)]


def diffusion():
    from ppdiffusers.models.unet_2d import UNet2DModel

    model = UNet2DModel(
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
        block_out_channels=(32, 64),
        layers_per_block=1,
    )
    return model, [floats(2, 3, 16, 16), ids(2), None, False]


def conditioned_diffusion():
    from ppdiffusers.models.unet_2d_condition import UNet2DConditionModel

    model = UNet2DConditionModel(
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        block_out_channels=(32, 64),
        layers_per_block=1,
        cross_attention_dim=16,
    )
    return model, [floats(2, 4, 16, 16), ids(2), floats(2, 5, 16), *[None] * 9, False]


def segmentation(file, name):
    return getattr(importlib.import_module(f"paddleseg.models.{file}"), name)(3), [
        floats(2, 3, 64, 64)
    ]


MODELS = {
    "lenet": lambda: vision("lenet", "LeNet", 28),
    "resnet18": lambda: vision("resnet", "resnet18", 64),
    "resnext50": lambda: vision("resnet", "resnext50_32x4d", 32),
    "mobilenet_v1": lambda: vision("mobilenetv1", "mobilenet_v1", 32),
    "mobilenet_v2": lambda: vision("mobilenetv2", "mobilenet_v2", 32),
    "mobilenet_v3": lambda: vision("mobilenetv3", "mobilenet_v3_small", 32),
    "shufflenet": lambda: vision("shufflenetv2", "shufflenet_v2_x0_25", 32),
    "squeezenet": lambda: vision("squeezenet", "squeezenet1_1", 64),
    "densenet": lambda: vision("densenet", "densenet121", 32),
    "inception": lambda: vision("inceptionv3", "inception_v3", 75),
    "llama": lambda: language("Llama", "LlamaForCausalLM", num_key_value_heads=2),
    "bert": lambda: language("Bert", "BertForSequenceClassification", num_labels=3),
    "unet_diffusion": diffusion,
    "unet_conditioned": conditioned_diffusion,
    "unet_segmentation": lambda: segmentation("unet", "UNet"),
    "bisenet": lambda: segmentation("bisenet", "BiSeNetV2"),
}


def run(folder, name):
    paddle.seed(0)
    model, inputs = MODELS[name]()
    weights = folder / f"{name}.pdparams"
    if weights.exists():
        assert model.set_state_dict(paddle.load(str(weights))) == ([], [])
    else:
        paddle.save(model.state_dict(), str(weights))
    model.eval()
    result = model(*inputs)
    result = result[0] if isinstance(result, tuple | list) else result
    (result * floats(*result.shape)).mean().backward()
    found = {key: x.grad.numpy() for key, x in model.named_parameters() if x.grad is not None}
    np.savez(folder / f"{name}.{paddle.__name__}.npz", result=result.numpy(), **found)


if __name__ == "__main__":
    sys.meta_path.insert(0, Finder())
    for each in sys.argv[2:]:
        run(Path(sys.argv[1]), each)
