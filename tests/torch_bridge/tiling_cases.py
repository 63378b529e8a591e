"""Small uses of each PyTorch operator that states axes. ``t(*shape)`` is a random tensor, ``i(high,
*shape)`` one of indices, and ``a``, ``b`` and ``c`` are extents from 2 up.
"""

import torch
import torch.nn.functional as F

aten = torch.ops.aten
REDUCTIONS = ("none", "mean", "sum")


def pointwise(t, i, a, b, c):
    x = t(a, b, c)
    activations = (F.gelu, F.elu, F.leaky_relu, F.mish, F.hardtanh, F.hardswish, F.hardsigmoid)
    yield from (f(x) for f in (*activations, F.softplus, F.logsigmoid, F.silu, F.relu, torch.tanh))
    yield from (F.prelu(x, t(b)), x * t(b, 1), x.float().double(), aten.alias(x), x.detach())
    yield from (f(x) + x for f in (torch.zeros_like, torch.ones_like, lambda x: aten.fill(x, 2)))
    yield from (torch.full_like(x, 2) * x, x.masked_fill(i(2, b, c) > 0, t()), t(c).expand(a, b, c))
    yield from (x.detach() // 0.3, aten.copy(x.detach(), t(c).detach()))
    yield aten.fill(x, t())
    yield aten.native_dropout_backward(x, i(2, a, b, c) > 0, 2.0)
    yield from (x + f((a, b, c)) for f in (torch.zeros, torch.ones, lambda s: torch.full(s, 3.0)))


def views(t, i, a, b, c):
    x, long = t(a, b, c), t(a, 16 + b, c)
    yield from (x.permute(2, 0, -2), x.transpose(-1, 0), t(a, b).t(), x[:, 1], x[..., ::2], x[1:])
    yield from (long[:, :-1], long[:, 1:], long[:, 1:-1], aten.slice(x, 1, 0, 2**62))
    yield from (*x.unbind(-2), *x.split(1, 2), *x.split([1, b - 1], 1), torch.stack([x, 2 * x], 1))
    yield from (torch.cat([x, long], -2), x.flip(0), x.roll(1, 1), F.pad(x, (0, 0, 1, 2), value=3))
    yield from (x.slice_scatter(t(a, 1, c), 1, 1, 2), x.select_scatter(t(a, c), -2, 1))
    yield from (x.repeat(1, 2, 1), x.repeat(2, 1, 1, 3), x.repeat(1, 1, 1, 1))
    yield torch.view_as_real(torch.view_as_complex(t(a, b, 2)) * 1j)


def reductions(t, i, a, b, c):
    x = t(a, b, c)
    yield from (x.sum(), x.mean(), x.sum((0, -1)), x.sum(1, True), x.mean(-1), x.mean((0, 1), True))
    along = (
        torch.amax,
        torch.amin,
        torch.logsumexp,
        torch.var,
        torch.std,
        torch.argmax,
        torch.prod,
    )
    yield from (f(x, 1) for f in (*along, torch.argmin, torch.softmax, torch.log_softmax))
    yield from (f(x, -1) for f in (torch.cumsum, torch.cumprod, torch.logcumsumexp))
    yield from (f(x, 0)[0] for f in (torch.max, torch.min, torch.sort, torch.var_mean))
    yield from (f(x, 1)[0] for f in (torch.cummax, torch.cummin, torch.median, torch.std_mean))
    yield from (x.kthvalue(2, 0)[0], x.nansum(-1), aten.norm.ScalarOpt_dim(x, 3, [1]))
    yield from (torch.fft.irfft(torch.fft.rfft(x, dim=1), dim=1), torch.fft.fft2(x * 1j).abs())
    yield from (x.topk(1, 1)[0], x.sort(dim=1, stable=True)[0], torch.linalg.vector_norm(x, dim=1))
    yield from ((x > 0).any(1), (x > 0).all(-1), aten._safe_softmax(x, 1), F.glu(t(a, 2 * b, c), 1))


def products(t, i, a, b, c):
    yield from (t(a, b) @ t(b, c), t(2, a, b) @ t(2, b, c), t(a, b) @ t(b), t(b) @ t(b))
    yield from (
        torch.addmm(t(*s), t(a, b), t(b, c), beta=2, alpha=3) for s in ([c], [a, 1], [a, c])
    )
    yield torch.baddbmm(t(a, c), t(2, a, b), t(2, b, c), beta=0.5)
    yield from (torch.linalg.cross(t(a, 3, b), t(1, 3, b), dim=1), torch.cdist(t(a, c), t(b, c), 1))
    yield from (torch.cdist(t(2, a, c), t(n, b, c), 3) for n in (1, 2))
    yield aten._euclidean_dist(t(2, a, c), t(2, b, c))


def normalizations(t, i, a, b, c):
    yield F.layer_norm(t(a, b, c), [c], t(c), t(c))
    yield F.layer_norm(t(a, b, c), [b, c])
    yield F.group_norm(t(a, 2 * b, c), 2, t(2 * b), t(2 * b))
    mean, variance = t(b).detach(), t(b).detach().exp()
    yield aten._native_batch_norm_legit_no_training(t(a, b, c), t(b), t(b), mean, variance, 0, 1)[0]
    yield aten._native_batch_norm_legit(t(a, b, c), t(b), t(b), True, 0.1, 1e-5)[0]


def images(t, i, a, b, c):
    line, x, cube = t(a, 2, 3 + b), t(a, 2, 3 + b, 3 + c), t(a, 2, 4, 4, 3)
    yield from (F.conv2d(x, t(4, 1, 2, 2), t(4), groups=2), F.conv_transpose1d(line, t(2, 3, 2)))
    yield from (
        F.avg_pool2d(x, 2),
        F.avg_pool3d(cube, 2),
        F.max_pool2d(x[0], 2),
        F.max_pool3d(cube, 2),
    )
    yield from (
        F.adaptive_avg_pool2d(x, 3),
        F.adaptive_avg_pool3d(cube, 3),
        F.adaptive_max_pool2d(x, 2),
    )
    yield from (F.interpolate(each, scale_factor=2.0) for each in (line, x, cube))
    yield F.interpolate(line, size=7, mode="linear")
    yield from (F.interpolate(x, size=(5, 3), mode=mode) for mode in ("bilinear", "bicubic"))
    for mode in ("reflect", "replicate"):
        yield from (F.pad(line, (1, 2), mode), F.pad(x, (1, 0, 2, 1), mode))
        yield F.pad(cube, (1, 0, 2, 1, 0, 1), mode)
    yield from (
        F.adaptive_max_pool3d(cube, 2),
        F.interpolate(x, 3, None, "bilinear", antialias=True),
    )
    yield F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2, output_size=x.shape)
    yield from (F.pixel_shuffle(t(a, b, 4, 2, c), 2), F.pixel_unshuffle(t(a, b, 4, 2), 2))
    yield from (F.unfold(x, 2), F.unfold(x[0], 2), F.fold(t(a, 4, b), (2, b + 1), 2))
    yield from (
        F.channel_shuffle(t(a, 4, b, c), 2),
        F.grid_sample(x, t(a, b, c, 2), align_corners=True),
    )


def attention(t, i, a, b, c):
    attend = F.scaled_dot_product_attention
    q, k, v = t(a, 4, b, 8), t(a, 4, c, 8), t(a, 4, c, 8)
    yield from (attend(q, k, v, t(*s).detach()) for s in ([b, c], [a, 1, b, c], [1, 4, 1, c]))
    yield attend(q, k, v, is_causal=True)
    yield from (attend(q, k[:, :n], v[:, :n], enable_gqa=True) for n in (1, 2))


def losses(t, i, a, b, c):
    x, y = t(a, b), t(a, b).detach()
    for how in REDUCTIONS:
        yield F.nll_loss(t(a, c), i(c, a), t(c).detach().exp(), reduction=how, ignore_index=c)
        yield F.nll_loss(t(a, 3, b, c), i(3, a, b, c), reduction=how, ignore_index=1)
        plain = (F.mse_loss, F.smooth_l1_loss, F.huber_loss, F.soft_margin_loss)
        yield from (loss(x, y, reduction=how) for loss in plain)
        yield F.binary_cross_entropy(x.sigmoid(), y.sigmoid(), t(b).detach(), reduction=how)
        yield F.binary_cross_entropy_with_logits(x, y, reduction=how, pos_weight=t(b).detach())


def indexing(t, i, a, b, c):
    x, rows = t(a, b, c), i(b, 5)
    yield from (F.embedding(i(a, b, 3), t(a, c), 0, scale_grad_by_freq=f) for f in (False, True))
    yield from (x.index_select(1, rows), x.index_add(-2, rows, t(a, 5, c), alpha=2))
    yield from (x.index_fill(1, i(b, 1), 2.0), x.index_copy(-2, i(b, 1), t(a, 1, c)))
    for index in (i(b, a, 5, c), i(b, 1, 5, c - 1)):
        source = t(*index.shape)
        yield from (x.gather(1, index), x.scatter_add(1, index, source), x.scatter(1, index, 2.0))
        for how, has_self in (("sum", True), ("sum", False), ("amax", True)):
            yield x.detach().scatter_reduce(1, index, source.detach(), how, include_self=has_self)
    yield x.scatter(1, i(b, a, 1, c), t(a, 1, c))
    places = ([None, rows], [i(a, 3, 1), None, i(c, 4)], [None, i(b, 3, 1), i(c, 4)], [i(a, 4)])
    for indices in places:
        picked = aten.index(x, indices)
        yield from (picked, aten._unsafe_index(x, indices))
        yield aten._unsafe_index_put(x, indices, t(*picked.shape), True)
        yield aten.index_put(x, indices, t(picked.shape[-1]), True)
        yield aten.index_put(x, indices, t(), False)


def spelled_out(t, i, a, b, c):
    """Operators that get their axes by a decomposition."""
    x = t(a, b, c)
    yield from (x.tril(), x.triu(1), x.tril(-1), x.transpose(1, 2).triu(), (x > 0).triu() * x)
    yield from (x * torch.eye(b, c), t(a, a) * torch.eye(a, dtype=torch.bool))
    yield from (x.index_put((i(2, *mask) > 0,), t().detach()) for mask in ([a, b, c], [a, b], [a]))
    blanks = (x.new_empty(a, b, c), torch.empty_like(x), torch.empty(a, b, c))
    yield from (aten.copy(blank.detach(), x.detach()) for blank in blanks)


CASES = (
    pointwise,
    views,
    reductions,
    products,
    normalizations,
    images,
    attention,
    losses,
    indexing,
    spelled_out,
)


def composite_calls(t, i, a, b, c):
    """Calls that an exported program holds as they are, and that eager mode takes apart."""
    x, image = t(a, b, c), t(a, 2, 4, 4)
    yield aten.linear.default, (x, t(3, c), t(3))
    yield aten.matmul.default, (x, t(c, 3))
    yield aten.matmul.default, (t(b), t(2, 1, b, c))
    yield aten.softmax.int, (x, 1)
    yield aten.log_softmax.int, (x, -1)
    yield aten.layer_norm.default, (x, [c], t(c), t(c))
    yield aten.rms_norm.default, (x, [c], t(c))
    yield aten.conv1d.default, (x, t(3, b, 2))
    yield aten.conv2d.default, (image, t(3, 2, 2, 2), t(3))
    yield aten.conv3d.default, (t(a, 1, 2, 2, 2), t(2, 1, 1, 2, 1))
    yield aten.max_pool2d.default, (image, [2, 2])
    yield aten.scaled_dot_product_attention.default, (x, t(a, 5, c), t(a, 5, 3), t(b, 5))
    yield aten.contiguous.default, (x.transpose(0, 1),)
    yield aten.to.dtype, (x, torch.float32)


def makers(seed):
    generator = torch.Generator().manual_seed(seed)

    def tensor(*shape):
        return torch.randn(shape, generator=generator, dtype=torch.float64).requires_grad_()

    return tensor, lambda high, *shape: torch.randint(high, shape, generator=generator)
