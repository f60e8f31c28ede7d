"""The lines that both libraries run. `evaluation` says what their one-letter inputs are.

Each table gives lines, one to a row or parted by `|`, under the dtypes that they are run in.
An operand is detached where Paddle gives it no gradient, and opwire does.
"""

import random

FLOATS = "float32", "float64", "float16", "bfloat16"
REALS = *FLOATS, "int32", "int64"
NUMBERS = *REALS, "complex64"
ALL = *NUMBERS, "bool", "uint8"

_NAMES = {
    ALL: """
x[1] | x[-1, 2] | x[1, 2, 3] | x[:, 1:] | x[..., ::2] | x[::-1, None, :, -1] | x[:, 5:] | x[()]
x[:, 2:0:-1] | s[None] | s[...] | x[T(1)] | x[:, T(-1), 1:] | x[np.int64(1)] | x[:, T(1):T([3])]
m[i] | m[:, j] | m[i, j] | m[[0, -1]] | m[[[0], [2]], [1, 3]] | x[0, :, [1, 2]]
x[[0, 1], :, [1, 2]] | m[np.array([[0, 1], [2, 2]])] | m[range(2)] | x[[True, False]]
m[i.astype("int32")] | list(m) | z = x.clone(); z[1] = m; z | z = x.clone(); z[:, 1:, ::2] = 1; z
z = x.clone(); z[0, 1] = v; z | z = m.clone(); z[1] = v[None]; z | z = m.clone(); z[:, b] = 1; z
z = v.clone(); z[b] = s.detach(); z | z = v.clone(); z[T(2)] = s; z | x[:, :1].squeeze()
x[:1, :1].squeeze(1) | paddle.squeeze(x[:1], axis=[0, 1]) | x[:1].squeeze(dim=0) | x.flatten()
x.flatten(1) | paddle.flatten(x, start_axis=0, stop_axis=-2) | s.flatten() | x.transpose([2, 0, 1])
x.transpose(perm=(0, -1, 1)) | x.transpose(0, 2) | m.t() | x.T | v.T | paddle.t(v) | x.mT
x.transpose(dim0=1, dim1=2) | m.unsqueeze([0, 2]) | m.reshape(2, 6) | paddle.concat([x, y])
paddle.concat(x=(x, y[:, :1], x), axis=1) | paddle.concat([v, w[:0]], -1)
paddle.cat([x, y], dim=T(2)) | paddle.stack([x, y], axis=-1) | paddle.stack((s, s))
paddle.stack(x=[m]) | x.split(2) | paddle.split(x, [1, -1, 2], axis=2)
paddle.split(x, num_or_sections=3, axis=-2) | x.chunk(2, axis=-1) | paddle.chunk(x, chunks=2, dim=2)
x.unbind(1) | paddle.unbind(x, axis=-1) | v.expand([3, 4]) | v.expand(2, 1, 4)
paddle.expand(m[:, :1], shape=[2, -1, 5]) | v.expand_as(m) | paddle.broadcast_to(v, T([2, 4]))
v.expand([T(2), 4]) | m.tile([2]) | paddle.tile(v, (2, 1, 3)) | x.tile(repeat_times=[1, 2, 2])
x.flip(1) | paddle.flip(x, axis=[0, -1]) | m.repeat_interleave(2)
paddle.repeat_interleave(x, repeats=3, axis=1) | paddle.slice(x, [1, 2], [1, -3], [9, -1])
paddle.where(b, m, v) | paddle.where(condition=b, x=v, y=s) | b.where(v, w) | m.masked_fill(b, 1)
paddle.masked_fill(m, b, s.detach()) | z = m.clone(); z.masked_fill_(b, 0); z | paddle.gather(m, i)
m.gather(j, axis=1) | paddle.gather(m, T(1), 1) | paddle.gather(m, i[:, None])
m.gather(1, j[None]) | paddle.gather(m, dim=0, index=i[None])
paddle.gather_nd(x, T([[1, 2], [0, 0], [1, 2]])) | x.gather_nd(T([1, 0, 3])) | m.index_select(i)
paddle.index_select(x=m, index=j, axis=-1) | m.index_select(1, j) | m.take_along_axis(i[None], 0)
paddle.take_along_axis(m, T([[3, 0]]), axis=1) | m.take_along_axis(T([[3]]), 1, broadcast=False)
m.tril() | paddle.triu(x, diagonal=1) | x.tril(-1) | x.equal(y) | paddle.not_equal(x, m) | x == x
x.all() | paddle.any(x, axis=[0, 2], keepdim=True) | paddle.logical_and(x, y) | x.logical_or(y)
paddle.logical_xor(x, y) | paddle.logical_not(x) | paddle.assign(x) | paddle.meshgrid(v, w[:3])
paddle.meshgrid([v, w, v[:2]], indexing="xy") | z = m.clone(); z.fill_(1); z
z = m.clone(); z.zero_(); z | x.numel() | paddle.numel(s) | x.dim() | x.data | x.cpu() | x.float()
x.to("float64") | x.to("cpu", dtype=paddle.float32) | paddle.is_tensor(x) | F.pad(m, [1, 0, 0, 2])
F.pad(x, [1, 2], value=1) | F.pad(x, [1, 2], data_format="NLC") | F.pad(x[None], [1, 2, 0, 1])
F.pad(x[None], (1, 2, 0, 1), data_format="NHWC") | F.pad(x, [2, 1, 0, 1])
F.pad(m, [1, 0, 0, 2], pad_from_left_axis=False) | F.pad(x, [-1, 1]) | paddle.roll(m, (1,), [])
""",
    ("float32", "float64", "int64", "bfloat16"): """
x.view([4, -1]) | x.view(6, 4) | paddle.view(m, shape_or_dtype=(2, 6)) | x.permute(2, 0, 1)
paddle.permute(x, dims=[1, 0, -1]) | x.moveaxis(0, -1) | paddle.moveaxis(x, [0, 2], [1, 0])
x.swapaxes(0, 2) | x.unflatten(2, [2, -1]) | x.unstack(-1) | paddle.unstack(m, num=3) | m.diag()
paddle.diag(m, -1) | n.diag(offset=2) | v.diag() | paddle.diag(v, -2, padding_value=7)
paddle.strided_slice(x, [1, 2], [0, -1], [9, 0], [2, -2]) | m.strided_slice([1], [3], [-5], [-1])
paddle.add_n([x, y, x]) | paddle.add_n(x) | m.repeat(2, 1, 3) | v.repeat([2]) | paddle.clone(x)
m.repeat_interleave(T([2, 0, 1]), 0) | v.repeat_interleave(T([1, 2, 0, 3]), output_size=6)
x.clip(min=0).nonzero() | paddle.nonzero(v > 0, as_tuple=True) | paddle.where(m > 0) | x[x > 0]
paddle.nonzero(m > 99) | m.masked_select(b) | paddle.masked_select(v, m > 0) | m[:, b]
m.index_sample(T([[0, 3], [1, 1], [2, 0]])) | paddle.scatter(m, T([2, 0]), n.T[:2])
n.scatter(j, m.T, overwrite=False) | m.put_along_axis(T([[1], [0], [3]]), s.detach(), 1)
paddle.put_along_axis(m, i[None], v[None], 0, "add") | x.amax(1) | paddle.amin(x, [0, 2], True)
m.detach().put_along_axis(T([[1, 1]]), n.detach()[:2], 1, "add", False, broadcast=False)
x.mul(y) | paddle.sub(x, y, alpha=2) | x.floor_mod(y) | x.eq(y), x.ne(y), x.lt(y), x.le(y), x.ge(y)
x.gt(y) | x.equal_all(x), x.equal_all(y), paddle.equal_all(x, m) | paddle.tolist(v) | x.type_as(i)
z = x.clone(); z.scale_(2, 1); z | z = x.detach().clone(); z.copy_(y.detach()); z
z = x.detach().abs(); z.bool(), z.byte(), z.char(), z.short(), z.int(), z.long() | x.double()
paddle.get_device(x), x.get_device(), paddle.is_complex(x), paddle.is_floating_point(input=x)
z = paddle.zeros([2], x.dtype); paddle.ones([2], x.dtype, out=z); z
""",
    REALS: """
x.clip(-1, 2) | paddle.clip(x, min=0) | x.clip(max=1) | x.clip(-0.5, 1.5) | x.clamp(T(-1), T([1]))
z = x.clone(); z.clip_(0, 1); z | paddle.maximum(x, m) | x.minimum(y) | paddle.maximum(x, x.flip(1))
x.floor() | x.ceil() | x.round() | paddle.trunc(x) | x % 2 | paddle.remainder(x, m) | 5 % m | +x
x.scale(2, 1) | paddle.scale(x, scale=3.0, bias=1.0, bias_after_scale=False) | x.mod(y) | x < y
x.less_than(m) | paddle.less_equal(x, x) | x.greater_than(y) | paddle.greater_equal(x, s)
x.equal(1) | (x > 0) & (y > 0) | ~(x > 0) | (x > 0) ^ (y > 0) | (x > 0).__or__(y > 0) | m.prod()
x.prod(1, True) | paddle.prod(x, axis=[0, 2]) | x.max() | x.max(1)
paddle.max(x, axis=[0, 2], keepdim=True) | x.min(-1, True) | x.clip(0, 1).max(0) | x.argmax()
x.argmax(axis=1, keepdim=True) | paddle.argmin(x, -1, dtype="int32") | x.argmin(keepdim=True)
x.sin() | x.cos() | x.atan() | x.tanh() | x.erf() | x.abs().log2() | x.abs().log1p() | x.expm1()
x.abs().rsqrt() | x.reciprocal() | x.astype("float") | x.astype("int") | F.sigmoid(x) | x.sigmoid()
""",
    NUMBERS: """
x.cumsum() | x.cumsum(1) | paddle.cumsum(x, axis=-1, dtype="float64") | x.sum(0, True) | m @ n
x @ v | v @ n | v @ w | paddle.matmul(x, n) | paddle.matmul(x, y, transpose_y=True)
m.matmul(m, True) | m.mm(n) | paddle.mm(input=m, mat2=n) | paddle.bmm(x, y.transpose([0, 2, 1]))
paddle.outer(v, m) | paddle.dot(v, w) | x.isnan() | x.isfinite() | paddle.einsum("ij,jk->ik", m, n)
paddle.einsum("i , j -> i j", v, w) | paddle.einsum("bij->jb", x)
paddle.einsum("...ij,...kj->...ik", x, y) | paddle.einsum("bij,ij", x, m)
paddle.einsum("i,i", v, w) | paddle.einsum("ij,jk,kl->il", m, n, m)
paddle.einsum("ii->i", m[:, :3]) | paddle.einsum("bij,j->b", x, v)
paddle.einsum("k,bkc...->bc...", m[:, 0], x[..., None]) | paddle.einsum("bij,bij->bi", x, y[:1])
""",
    FLOATS: """
x.tan() | x.abs().log10() | x.var(1, correction=2) | paddle.var(input=x, dim=[0, 1], correction=0)
z = x.detach().log(); paddle.nan_to_num(z / (z - z).exp(), 3.0) | x.detach().half()
z = x.detach().clone(); z.lerp_(y.detach(), 0.25); z
p.asin() | p.acos() | paddle.atan2(x, y) | paddle.lerp(x, y, 0.25) | m.lerp(v, p.detach())
x.round(1) | x.log().isnan() | (1 / x.floor()).isinf() | paddle.allclose(x, x + 1e-9)
x.allclose(y, atol=9.0) | x.isclose(y, 0.5) | x.logsumexp()
paddle.logsumexp(x, axis=[0, 2], keepdim=True) | x.logsumexp(-1) | x.norm() | x.norm(axis=-1)
paddle.norm(x, 1, 1, True) | paddle.linalg.norm(p, p=inf, axis=0) | x.norm("fro", [1, 2])
paddle.cdist(x, y * 1.1) | paddle.cdist(x, y[0] + 3, p=1) | (x * 1).reshape_([0, -1]) * 2
(x * 1).unsqueeze_([0, 2]).squeeze_(2).add_(y)
x.norm(p=4, axis=1) | x.norm(p=-inf) | x.norm(p=2, dim=1, keepdim=True)
paddle.linalg.vector_norm(x, 0.5, [0, 1]) | (x * 0).norm(axis=0) | x.var() | x.std(1, False, True)
paddle.addmm(m[:, :1], m, n, beta=0.5, alpha=-2.0) | x.angle() | paddle.where(b, v, 0.5) | F.relu(x)
F.silu(x) | F.gelu(x) | F.gelu(x, approximate=True) | F.softplus(x) | F.softplus(x, 2, 3)
F.tanh(x) | F.softmax(x) | F.softmax(x, axis=1, dtype="float64") | F.softmax(x, dim=0)
paddle.softmax(x) | paddle.softmax(input=m, dim=0, dtype="float64") | m.softmax()
x.softmax(-1) | F.log_sigmoid(x) | F.log_softmax(x, 1) | F.softmax(m.masked_fill(b, -inf))
F.normalize(x) | F.normalize(x, p=1, axis=-1) | F.linear(x, n) | F.linear(m, n, m[:, 0])
F.dropout(x, training=False) | F.dropout(x, 0.0) | F.binary_cross_entropy(p, q.detach())
F.binary_cross_entropy(p, q.detach(), weight=m, reduction="sum")
F.binary_cross_entropy(p, q.round(), reduction="none")
F.binary_cross_entropy_with_logits(m, q.detach())
F.binary_cross_entropy_with_logits(m, q.detach(), p, "none", pos_weight=v.abs().detach())
F.mse_loss(x, y)
F.l1_loss(x, y, "sum") | nn.Sigmoid()(x) | nn.ReLU()(x) | nn.Tanh()(x) | nn.Softmax(1)(x)
nn.Identity()(x) | z = nn.Dropout(); z.eval(); z(x) | nn.Sequential(nn.Tanh(), nn.ReLU())(x)
""",
    ("float32", "float64"): """
paddle.complex(x, m)
F.binary_cross_entropy(p.round() + p - p.detach(), q.round(), reduction="none")
""",
    # In float64, Paddle's gradient in the value assigned is garbage.
    (
        "float32",
        "bfloat16",
        "int64",
    ): """
z = m.clone(); z[[2, 0]] = v; z | z = m.clone(); z[i, j] = w; z
""",
    ("complex64", "complex128"): "x.real() | x.imag() | paddle.angle(x) | x.isinf() | x.conj()",
    ("int32", "int64", "uint8"): "x & y | x.__or__(y) | x ^ y | ~x | paddle.atan2(x, y)",
    ("float32",): """
paddle.eye(3) | paddle.eye(20, 30, dtype="int64") | paddle.zeros(2, 3)
paddle.ones(2, 3, dtype="int32") | paddle.full([20, 30], -2.5) | paddle.arange(3, 900, 4)
paddle.arange(0, 50, 0.25) | paddle.arange(9, 0, -2) | paddle.linspace(-1, 3, 257)
paddle.linspace(2, 5, 1) | paddle.assign([1.5]) | paddle.assign(np.arange(3))
paddle.where(b, 1.0, 0.0) | paddle.where(b, 1, 0) | F.one_hot(i, 5) | F.one_hot(j[None]) | paddle.pi
paddle.uniform([2, 3], min=1, max=2).floor() | paddle.randint(3, 4, [2]) | paddle.randint(1)
paddle.inf | paddle.bernoulli(b.astype("float32")) | paddle.randn(2, 3).shape == [2, 3]
paddle.get_default_dtype() | paddle.create_parameter([2], "float64", is_bias=True)
paddle.assign(42) | paddle.arange(1, 1.3, 0.1) | paddle.full([1], "2.5") | b.element_size()
paddle.randperm(5).sort() | paddle.normal(2.0, 0.0, [3]) | paddle.normal(v.detach(), 0.0)
paddle.multinomial(T([[0, 1.0], [3, 0]])) | paddle.multinomial(b.astype("float32"), 2).sort()
paddle.rand_like(v, requires_grad=True).stop_gradient | paddle.randint_like(i, 3, 4)
paddle.zeros([2]).uniform_(3, 4).floor() | paddle.zeros([2]).normal_(3, 0)
paddle.seed(3).initial_seed() | m.put_along_axis(T([[1], [0], [3]]), 5.0, 1)
paddle.device.get_all_custom_device_type()
paddle.create_parameter([2], "float32", default_initializer=nn.initializer.Assign([1, 2]))
z = paddle.finfo(paddle.float16); z.min, z.max, z.eps, z.tiny, z.bits | paddle.nan != paddle.nan
z = paddle.iinfo("int32"); z.min, z.max, z.bits | paddle.finfo(paddle.bfloat16).max
""",
    # Views. Paddle gives no true gradient through them, so these are of integers.
    ("int64",): """
x[1][2] = 9; x | x[0].add_(m); x | z = x[1]; x[1, 0] = 9; z | x.T[0] = 9; x | x.data[1] = 9; x
x.transpose([1, 0, 2])[0] = 9; x | x[:1].squeeze(0)[1] = 9; x | x.flatten()[5:9] = 9; x
x.unbind(2)[3][1] = 9; x | m[T(1)][2] = 9; m | z = x.flatten(1); x.add_(y); z
z = v[0]; v[0] = v[1]; v[1] = z; v | m[:, 1:][::2] += 5; m | z = m[i]; z[0] = 9; m
z = v.expand([2, 4]); v[0] = 9; z | z = v[1:]; z = z + 1; v | m.t()[0] = 9; m
""",
}

_FUNCTIONS = """
cosine_betas(50) | with_no_final_signal(p.flatten() / 8)[:-1] | add_noise(x, y, p.flatten(), i[:2])
posterior(p.flatten() / 4, j[:2], x) | timestep_embedding(j * 7, 9) | windows_of(x[None, :, :2], 2)
window_mask(8, 4, 2) | position_bias(x.reshape([12, 2]), 2) | rotate_pairs(x) | rays(2, 3, m)
shifted_attention(paddle.concat([x, y[:1]])[None], 2, 1)
render(m, x.transpose([1, 2, 0]), p.cumsum(1)) | distortion(p, q.cumsum(-1)) | Rotary(4)(x, i[:3])
RMSNorm(4, x.dtype)(x) | pooled_by_power(x, 3.0) | focal_loss(n, j) | hardest_triplets(n, i)
complete_iou(p, q) | angular_margin(n, i)
"""


def _lines(table):
    return [line.strip() for row in table.strip().splitlines() for line in row.split(" | ")]


NAMES = {line: dtypes for dtypes, table in _NAMES.items() for line in _lines(table)}
FUNCTIONS = dict.fromkeys(_lines(_FUNCTIONS), ("float32", "float64"))


def random_index(seed):
    """Lines that read and assign by a random index into a tensor of shape [2, 3, 4, 3]."""
    rng = random.Random(seed)
    count, takes_tensors, items = rng.randint(1, 3), rng.random() < 0.5, []
    for length in 2, 3, 4, 3:
        start, stop = (rng.choice(["", "", rng.randint(-length, length)]) for _ in range(2))
        picks = [rng.randrange(-length, length) for _ in range(count)]
        # With a negative step beside an index tensor, Paddle reads outside its buffer.
        step = rng.choice([2, 3] if takes_tensors else [2, 3, -1, -2])
        kinds = [":", picks[0], f"{start}:{stop}", f"{start}:{stop}:{step}"]
        if takes_tensors:
            kinds += [picks, f"T({picks})", f"T({[[n] for n in picks[:2]]})", f"T({picks[0]})"]
        items.append(str(rng.choice(kinds)))
    start = rng.randint(0, 4)
    if rng.random() < 0.4:
        items[start : start + rng.randint(0, 2)] = ["..."]
    else:
        del items[max(start, 1) :]
    # Beside an index tensor, Paddle puts a None on the wrong axis.
    if not takes_tensors and rng.random() < 0.5:
        items.insert(rng.randint(0, len(items)), "None")
    index, made = ", ".join(items), "z = x[..., None] * n"
    # Paddle takes no empty value, and its gradient in a value is often wrong. test_indexing.py
    # checks ours.
    value = rng.choice(["2.5", "s.detach()", "other.detach() if other.size else 0"])
    other = f"other = (y[..., None] * n)[{index}]"
    return f"{made}; z[{index}]", f"{made}; {other}; z[{index}] = {value}; z"
