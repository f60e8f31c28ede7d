"""Twenty functions and layers, as a user of Paddle would write them.

Paddle runs this same text, with its own name in the imports.
"""

import math

import numpy as np

import opwire as paddle
import opwire.nn.functional as F
from opwire import nn

# Noise schedules


def cosine_betas(steps, offset=0.008):
    t = paddle.linspace(0, steps, steps + 1, dtype="float64")
    level = paddle.cos((t / steps + offset) / (1 + offset) * math.pi * 0.5) ** 2
    level = level / level[0]
    return paddle.clip(1 - level[1:] / level[:-1], 0, 0.999).astype(paddle.float32)


def with_no_final_signal(betas):
    signal = paddle.cumprod(1.0 - betas, dim=0).sqrt()
    first, last = signal[0].clone(), signal[-1].clone()
    signal -= last
    signal *= first / (first - last)
    kept = signal**2
    return 1 - paddle.concat([kept[0:1], kept[1:] / kept[:-1]])


def add_noise(clean, noise, betas, timesteps):
    kept = paddle.cumprod(1 - betas, 0)[timesteps].flatten()
    while len(kept.shape) < len(clean.shape):
        kept = kept.unsqueeze(-1)
    return kept**0.5 * clean + (1 - kept) ** 0.5 * noise


def posterior(betas, t, like):
    kept = paddle.cumprod(x=1 - betas, dim=0)
    before = F.pad(kept[:-1], [1, 0], value=1.0)
    variance = paddle.log((betas * (1 - before) / (1 - kept)).clip(min=1e-20))
    picked = paddle.gather(variance, t).reshape([t.shape[0], *[1] * (like.ndim - 1)])
    return picked.expand([t.shape[0], *like.shape[1:]])


def timestep_embedding(timesteps, width, period=10000):
    half = width // 2
    rates = paddle.exp(-math.log(period) * paddle.arange(0, half, dtype="float32") / half)
    angles = timesteps[:, None].cast("float32") * rates[None]
    table = paddle.concat([angles.cos(), angles.sin()], axis=-1)
    return paddle.concat([table, paddle.zeros_like(table[:, :1])], axis=-1) if width % 2 else table


# Shifted windows


def windows_of(image, size):
    batch, height, width, channels = image.shape
    image = image.reshape([batch, height // size, size, width // size, size, channels])
    return image.transpose([0, 1, 3, 2, 4, 5]).reshape([-1, size * size, channels])


def window_mask(side, size, shift):
    regions = paddle.zeros((1, side, side, 1))
    cuts = slice(0, -size), slice(-size, -shift), slice(-shift, None)
    count = 0
    for rows in cuts:
        for columns in cuts:
            regions[:, rows, columns, :] = count
            count += 1
    regions = windows_of(regions, size).squeeze(-1)
    apart = regions.unsqueeze(1) - regions.unsqueeze(2)
    return paddle.where(apart != 0, paddle.full_like(apart, -100.0), apart)


def position_bias(table, size):
    grid = paddle.stack(paddle.meshgrid([paddle.arange(size), paddle.arange(size)]))
    flat = paddle.flatten(grid, 1)
    offsets = (flat.unsqueeze(2) - flat.unsqueeze(1)).transpose([1, 2, 0])
    offsets[:, :, 0] += size - 1
    offsets[:, :, 1] += size - 1
    offsets[:, :, 0] *= 2 * size - 1
    bias = paddle.index_select(table, offsets.sum(-1).reshape([-1]))
    return bias.reshape([size * size, size * size, -1]).transpose([2, 0, 1])


def shifted_attention(image, size, shift):
    image = F.pad(image, [0, -image.shape[2] % size, 0, -image.shape[1] % size], data_format="NHWC")
    rolled = paddle.roll(image, shifts=(-shift, -shift), axis=(1, 2))
    tokens = windows_of(rolled, size)
    scores = paddle.mm(tokens * tokens.shape[-1] ** -0.5, tokens.transpose([0, 2, 1]))
    mask = window_mask(image.shape[1], size, shift).astype(scores.dtype)
    return nn.Softmax(axis=-1)(scores + mask) @ tokens


# Volume rendering


def render(density, colours, depths):
    gaps = depths[..., 1:] - depths[..., :-1]
    far = paddle.to_tensor([1e3], dtype=gaps.dtype).expand(gaps[..., :1].shape)
    opacity = 1.0 - paddle.exp(-F.relu(density) * paddle.concat([gaps, far], -1))
    clear = paddle.concat([paddle.ones_like(opacity[:, :1]), 1.0 - opacity + 1e-3], -1)
    weights = opacity * paddle.cumprod(clear, -1)[:, :-1]
    pixel = paddle.sum(weights[..., None] * F.sigmoid(colours), -2)
    return pixel + (1.0 - weights.sum(-1)[..., None]), (weights * depths).sum(axis=-1)


def distortion(weights, middles):
    before = paddle.cumsum(weights, axis=-1) - weights
    moment = paddle.cumsum(weights * middles, axis=-1) - weights * middles
    return (2 * weights * (middles * before - moment)).sum(-1).mean() + weights.pow(2).mean() / 3


def rays(height, width, pose):
    rows, columns = paddle.meshgrid(
        paddle.linspace(0, height - 1, height), paddle.linspace(0, width - 1, width)
    )
    toward = paddle.stack([columns - width / 2, -(rows - height / 2), -paddle.ones_like(rows)], -1)
    world = paddle.sum(toward.astype(pose.dtype)[..., np.newaxis, :] * pose[:3, :3], -1)
    unit = world / paddle.linalg.norm(world, axis=-1, keepdim=True)
    return paddle.broadcast_to(pose[:3, -1], unit.shape), unit


# Rotary embeddings


class Rotary(nn.Layer):
    def __init__(self, width, longest=8, base=10000):
        super().__init__()
        rates = 1.0 / base ** (paddle.cast(paddle.arange(0, width, 2), "float32") / width)
        angles = paddle.einsum("i,j->ij", paddle.arange(longest, dtype="float32"), rates)
        self.register_buffer("angles", paddle.concat([angles, angles], axis=-1), persistable=False)

    def forward(self, x, positions):
        cos, sin = (f(self.angles)[positions].cast(x.dtype) for f in (paddle.cos, paddle.sin))
        first, second = paddle.chunk(x, 2, axis=-1)
        return x * cos + paddle.concat([-second, first], axis=-1) * sin


def rotate_pairs(x):
    rates = paddle.pow(paddle.to_tensor(100.0), -paddle.arange(x.shape[-1] // 2) / 2.0)
    angles = paddle.outer(paddle.arange(x.shape[-2]).astype("float32"), rates).astype(x.dtype)
    turned = paddle.complex(x[..., 0::2], x[..., 1::2]) * paddle.complex(angles.cos(), angles.sin())
    return paddle.stack([turned.real(), turned.imag()], axis=-1).flatten(-2)


# Norms


class RMSNorm(nn.Layer):
    def __init__(self, width, dtype):
        super().__init__()
        self.weight = paddle.create_parameter(
            shape=[width], dtype=dtype, default_initializer=nn.initializer.Constant(1.5)
        )

    def forward(self, hidden):
        with paddle.amp.auto_cast(False):
            power = hidden.pow(2).mean(-1, keepdim=True)
            return paddle.rsqrt(power + 1e-6) * hidden * self.weight


def pooled_by_power(features, power):
    pooled = features.clip(min=1e-6).pow(power).flatten(start_axis=1).mean(axis=1, keepdim=True)
    return paddle.divide(features[:, 0], pooled.pow(1.0 / power))


# Losses


def focal_loss(logits, labels, alpha=0.25, gamma=2.0):
    target = F.one_hot(labels, logits.shape[-1] + 1)[..., :-1].astype(logits.dtype)
    chance = F.sigmoid(logits)
    right = chance * target + (1 - chance) * (1 - target)
    losses = F.binary_cross_entropy_with_logits(logits, target, reduction="none")
    return ((alpha * target + (1 - alpha) * (1 - target)) * losses * (1 - right) ** gamma).sum()


def hardest_triplets(features, labels, margin=0.3):
    count = features.shape[0]
    features = F.normalize(features, axis=-1)
    squares = paddle.pow(features, 2).sum(axis=1, keepdim=True).expand([count, count])
    gaps = paddle.addmm(squares + squares.t(), features, features.t(), alpha=-2.0, beta=1.0)
    gaps = paddle.clip(gaps, min=0.05).sqrt()
    same = labels.expand([count, count]).equal(labels.expand([count, count]).t())
    furthest = paddle.max(gaps * same.astype(gaps.dtype), axis=1)
    nearest = paddle.min(gaps.masked_fill(same, 9.0), axis=1)
    return F.softplus(furthest - nearest + margin).mean()


def complete_iou(boxes, truth, eps=1e-3):
    (x1, y1, w1, h1), (x2, y2, w2, h2) = (paddle.split(b, 4, axis=-1) for b in (boxes, truth))
    across = (paddle.minimum(x1 + w1, x2 + w2) - paddle.maximum(x1, x2)).clip(eps)
    down = (paddle.minimum(y1 + h1, y2 + h2) - paddle.maximum(y1, y2)).clip(eps)
    iou = across * down / (w1 * h1 + w2 * h2 - across * down + eps)
    skew = 4 / math.pi**2 * paddle.pow(paddle.atan(w1 / h1) - paddle.atan(w2 / h2), 2)
    weight = skew / (1 - iou + skew + eps)
    weight.stop_gradient = True
    return paddle.mean(1 - iou + weight * skew)


def angular_margin(features, labels, margin=0.5):
    cosine = features / paddle.norm(features, 2, 1, True)
    sine = paddle.sqrt(1.0 - paddle.square(cosine))
    target = paddle.zeros_like(cosine)
    target[paddle.arange(labels.shape[0]), labels] = 1
    pushed = cosine * math.cos(margin) - sine * math.sin(margin)
    logs = F.log_softmax(8 * paddle.where(target > 0, pushed, cosine), axis=1)
    return -paddle.take_along_axis(logs, labels.unsqueeze(1), 1).mean()
