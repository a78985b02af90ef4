"""The function kernels that the thresholds were developed on, written as engineers write them.

A kernel takes the reference's arguments. Its keywords switch on a fault, and without any it is honest.
"""

import math
from functools import partial

import torch
from torch.nn import functional as F

from tests.verify.edits.bank import Kind

LOG2E = 1.4426950408889634


def wide(function):
    """A kernel that loads into float32, and casts its result once."""

    def kernel(*args, **faults):
        loaded = (a.float() if a.is_floating_point() else a for a in args)
        return function(*loaded, **faults).to(args[0].dtype)

    return kernel


def through(x, dtype):
    return x.to(dtype).to(x.dtype) if dtype else x


def truncated(x, dtype):
    nearest = x.to(dtype)
    return torch.where(nearest.float().abs() > x.abs(), (nearest.view(torch.int16) - 1).view(dtype), nearest)


def normal(*shapes, gain=1.0):
    return lambda dtype: tuple((torch.randn(shape) * gain).to(dtype) for shape in shapes)


def qkv(heads, tokens, size, gain=1.0, shared=None):
    def make(dtype):
        q, k, v = (torch.randn(1, h, tokens, size) for h in (heads, shared or heads, shared or heads))
        return (q * gain).to(dtype), (k * gain).to(dtype), v.to(dtype)

    return make


def flash(
    q, k, v, causal=True, window=None, cap=None, gain=1.0, ahead=0, block=16, lost=0, tiled=False, p=None
):
    """An online softmax in base 2, whose weights are cast to the inputs' format."""
    dtype, n, group = q.dtype, q.shape[2], q.shape[1] // k.shape[1]
    k, v = (t.repeat(1, group, 1, 1) if tiled else t.repeat_interleave(group, 1) for t in (k, v))
    top = torch.full((*q.shape[:3], 1), -1e30)
    total, out, rows = torch.zeros_like(top), torch.zeros(q.shape), torch.arange(n)[:, None]
    for start in range(0, n - lost, block):
        keys = torch.arange(start, min(start + block, n - lost))
        s = q.float() @ k[:, :, keys].float().mT * (gain / math.sqrt(q.shape[-1]))
        s = (cap * torch.tanh(s / cap) if cap else s) * LOG2E
        s = s.masked_fill((keys > rows + ahead) & causal | (rows - keys >= (window or n)), -math.inf)
        new = torch.maximum(top, s.amax(-1, True))
        weights, shrink = torch.exp2(s - new), torch.exp2(top - new)
        total = total * shrink + weights.sum(-1, True)
        out, top = out * shrink + through(weights, p or dtype) @ v[:, :, keys].float(), new
    return (out / total).to(dtype)


def split_keys(q, k, v, sink=None, sinks=1, splits=3):
    s = q.float() @ k.float().mT / math.sqrt(q.shape[-1])
    outs, logs = [], []
    for i, (part, values) in enumerate(zip(s.chunk(splits, -1), v.float().chunk(splits, -2), strict=True)):
        log = part.logsumexp(-1, True)
        log = torch.logaddexp(log, sink.float()[:, None, None]) if sink is not None and i < sinks else log
        outs.append((part - log).exp() @ values)
        logs.append(log)
    return (torch.stack(logs).softmax(0) * torch.stack(outs)).sum(0).to(q.dtype)


def prescaled(q, k, v):
    root = q.shape[-1] ** -0.25
    return ((q * root) @ (k * root).mT).softmax(-1) @ v


def attention(q, k, v):
    return torch.softmax(q @ k.mT / math.sqrt(q.shape[-1]), -1) @ v


def causal_attention(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)


def capped_window(q, k, v):
    s = q @ k.mT * q.shape[-1] ** -0.5
    s = 50 * torch.tanh(s / 50)
    i = torch.arange(q.shape[2])
    s = s.masked_fill((i[:, None] < i) | (i[:, None] - i >= 40), -math.inf)
    return torch.softmax(s, -1, dtype=torch.float32).to(q.dtype) @ v


def sink_attention(q, k, v, sink):
    s = q @ k.mT * q.shape[-1] ** -0.5
    s = torch.cat([s, sink[:, None, None].expand(*s.shape[:3], 1)], -1)
    return s.softmax(-1)[..., :-1] @ v


def rotary(x, positions):
    frequencies = 1 / 10000 ** (torch.arange(0, x.shape[-1], 2).float() / x.shape[-1])
    angles = (positions[:, None].float() * frequencies).repeat(1, 2)
    first, second = x.chunk(2, -1)
    return x * angles.cos().to(x.dtype) + torch.cat([-second, first], -1) * angles.sin().to(x.dtype)


@wide
def fused_rotary(x, positions, base=10000, table=None, neighbours=False, offset=0, sign=1):
    half = x.shape[-1] // 2
    angles = (positions[:, None] + offset) * through(
        torch.exp(torch.arange(half) * (-math.log(base) / half)), table
    )
    a, b = (x[..., ::2], x[..., 1::2]) if neighbours else (x[..., :half], x[..., half:])
    cos, sin = angles.cos(), sign * angles.sin()
    pair = a * cos - b * sin, a * sin + b * cos
    return torch.stack(pair, -1).flatten(-2) if neighbours else torch.cat(pair, -1)


def layer_norm(x, w, b):
    return F.layer_norm(x, x.shape[-1:], w, b, 1e-5)


def written_norm(x, w, b, eps=1e-5, less=0, one_pass=False, outside=False, lost=0):
    n = x.shape[-1]
    mean = x[..., : n - lost].sum(-1, True) / n
    variance = (
        (x * x).mean(-1, True) - mean * mean if one_pass else (x - mean).square().sum(-1, True) / (n - less)
    )
    return (x - mean) * (1 / (variance.sqrt() + eps) if outside else torch.rsqrt(variance + eps)) * w + b


def rms_norm(x, w):
    h = x.float()
    return w * (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


@wide
def fused_rms(x, w, eps=1e-6, plus=0, lost=0, adder=None):
    squares = x[..., : x.shape[-1] - lost].square()
    total = sum(squares.to(adder).unbind(-1)).float()[..., None] if adder else squares.sum(-1, True)
    return x * (w + plus) / torch.sqrt(total * (1 / x.shape[-1]) + eps)


def softmax(x):
    return x.softmax(-1)


def written_softmax(x, heat=1.0, lost=0):
    powers = torch.exp2((x - x.amax(-1, True)) * (LOG2E * heat))
    return powers * powers[..., : x.shape[-1] - lost].sum(-1, True).reciprocal()


def loss(x, labels):
    return F.cross_entropy(x, labels, reduction="none", label_smoothing=0.1)


@wide
def fused_loss(x, labels, smoothing=0.1, lost=0, offset=0):
    picked = x.gather(-1, (labels[:, None] + offset))[:, 0]
    return x[:, : x.shape[1] - lost].logsumexp(-1) - (1 - smoothing) * picked - smoothing * x.mean(-1)


def gated(a, b):
    return F.gelu(a) * b


def written_gated(a, b):
    return 0.5 * a * (1 + torch.erf(a * 0.7071067811865476)) * b


def feed_forward(x, up, bias, down):
    return x + F.silu(x @ up + bias) @ down


@wide
def fused_feed_forward(x, up, bias, down, act=F.silu, keep=1, times=1, lost=0, factors=None):
    hidden = act(through(x, factors) @ through(up, factors) + times * bias)
    n = hidden.shape[-1] - lost
    return keep * x + through(hidden, factors)[:, :n] @ through(down, factors)[:n]


def routed(x, gate, experts):
    weights, chosen = (x.float() @ gate.float()).softmax(-1).topk(2)
    weights = (weights / weights.sum(-1, keepdim=True)).to(x.dtype)
    return (torch.einsum("td,tkde->tke", x, experts[chosen]) * weights[..., None]).sum(1)


@wide
def expert_loop(x, gate, experts, normalise=True, count=2):
    logits, out = x @ gate, torch.zeros_like(x)
    top, chosen = logits.topk(2)
    weights = top.softmax(-1) if normalise else logits.softmax(-1).gather(1, chosen)
    for e, matrix in enumerate(experts):
        tokens, slots = torch.where(chosen[:, :count] == e)
        out.index_add_(0, tokens, x[tokens] @ matrix * weights[tokens, slots, None])
    return out


def recurrence(x, decay):
    h, out = torch.zeros_like(x[0]), []
    for t in range(len(x)):
        h = torch.sigmoid(decay[t]) * h + x[t]
        out.append(h)
    return torch.stack(out)


@wide
def doubling_scan(x, decay, late=0, gain=1.0):
    a = torch.sigmoid(decay.roll(late, 0)) * gain
    for reach in (2**i for i in range((len(x) - 1).bit_length())):
        x = torch.cat([x[:reach], x[reach:] + a[reach:] * x[:-reach]])
        a = torch.cat([a[:reach], a[reach:] * a[:-reach]])
    return x


def prefix(x):
    return x.cumsum(-1)


@wide
def blocked_prefix(x, exclusive=False):
    blocks = x.unflatten(-1, (-1, 16)).cumsum(-1)
    before = F.pad(blocks[..., :-1, -1].cumsum(-1), (1, 0))
    return (blocks + before[..., None]).flatten(-2) - exclusive * x


def adam(p, g, m, v):
    m = 0.9 * m + 0.1 * g
    v = 0.99 * v + 0.01 * g * g
    return p - 0.05 * ((m / (1 - 0.9**3)) / ((v / (1 - 0.99**3)).sqrt() + 1e-3) + 0.1 * p)


def stepped(p, g, m, v, decay=0.1, eps=1e-3, inside=False, corrected=True, beta=0.9):
    m, v = torch.lerp(m, g, 1 - beta), torch.addcmul(v * 0.99, g, g, value=0.01) / (1 - 0.99**3)
    root = (v + eps).sqrt() if inside else v.sqrt() + eps
    return torch.addcdiv(p * (1 - 0.05 * decay), m, root, value=-0.05 / (1 - 0.9**3 * corrected))


def moments(dtype):
    p, g, m, v = torch.randn(4, 24, 100)
    return (
        (p * 0.1).to(dtype),
        (g * 0.01).to(dtype),
        (m * 0.01).to(dtype),
        (v.square() * 1e-4 + 1e-4).to(dtype),
    )


def norm_gradient(dy, x, w):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(F.layer_norm(x, x.shape[-1:], w), x, dy)[0]


def written_gradient(dy, x, w, centre=1, project=1):
    centred = x - x.mean(-1, True)
    scale = torch.rsqrt(centred.square().mean(-1, True) + 1e-5)
    unit, g = centred * scale, dy * w
    return (g - centre * g.mean(-1, True) - project * unit * (g * unit).mean(-1, True)) * scale


def with_weights(rows, n, gain=1.0, mean=0.0, bias=True):
    def make(dtype):
        parts = (torch.randn(rows, n) + mean) * gain, 1 + torch.randn(n) / 4, torch.randn(n) / 4
        return tuple(part.to(dtype) for part in parts[: 2 + bias])

    return make


def scaled(*pairs):
    return lambda dtype: tuple((torch.randn(shape) * gain).to(dtype) for shape, gain in pairs)


full, norm, sliding = partial(flash, causal=False), wide(written_norm), partial(flash, window=40, cap=50)
NARROW, WIDE = ("bfloat16", "float16"), ("float32",)

# fmt: off
KINDS = [
    Kind("attention", attention, qkv(2, 72, 32, 1.5),
         [full, split_keys, prescaled, wide(attention), F.scaled_dot_product_attention],
         [("other scale", partial(full, gain=1.03)), ("other scale", partial(full, gain=32**-0.5)),
          ("missing step", partial(full, gain=32**0.5)), ("missing term", partial(full, lost=8)),
          ("missing term", partial(full, lost=1)),
          ("tf32 inputs|float16 inputs", lambda *a: full(*(t.half().float() for t in a)), WIDE),
          ("float8_e4m3fn intermediate", partial(full, p=torch.float8_e4m3fn, block=72))]),
    Kind("causal attention", causal_attention, qkv(4, 48, 16, shared=2), [flash, partial(flash, block=64)],
         [("mask off by one", partial(flash, ahead=1)), ("missing mask", full),
          ("other head order", partial(flash, tiled=True)), ("other scale", partial(flash, gain=0.97))]),
    Kind("capped window", capped_window, qkv(2, 96, 32, 3), [sliding, wide(capped_window)],
         [("missing step", partial(sliding, cap=None)), ("other constant", partial(sliding, cap=30)),
          ("mask off by one", partial(sliding, window=41)), ("mask off by one", partial(sliding, window=39)),
          ("other mask", partial(sliding, window=None))]),
    Kind("sink", sink_attention, lambda dtype: (*qkv(2, 96, 32)(dtype), (2 + torch.randn(2) / 4).to(dtype)),
         [split_keys],
         [("doubled term", partial(split_keys, sinks=2)), ("missing term", partial(split_keys, sinks=0))]),
    Kind("rotary", rotary, lambda dtype: (*normal((2, 24, 32))(dtype), torch.arange(200, 224)),
         [fused_rotary],
         [("other constant", partial(fused_rotary, base=500000)),
          ("bfloat16 constant", partial(fused_rotary, table=torch.bfloat16)),
          ("other rotary pairs", partial(fused_rotary, neighbours=True)),
          ("index off by one", partial(fused_rotary, offset=1)),
          ("flipped sign", partial(fused_rotary, sign=-1))]),
    Kind("layer norm", layer_norm, with_weights(40, 96, 0.05, 0.5),
         [norm, written_norm, partial(norm, one_pass=True), partial(written_norm, one_pass=True)],
         [("other epsilon", partial(norm, eps=1e-4)), ("other epsilon", partial(norm, eps=0)),
          ("unbiased variance", partial(norm, less=1)), ("misplaced epsilon", partial(norm, outside=True)),
          ("missing term", partial(norm, lost=1)), ("missing bias", lambda x, w, b: norm(x, w, 0 * b)),
          ("truncating cast",
          lambda *a: truncated(written_norm(*(t.float() for t in a)), a[0].dtype), NARROW)]),
    Kind("RMS norm", rms_norm, with_weights(12, 200, 0.02, bias=False), [fused_rms],
         [("other epsilon", partial(fused_rms, eps=1e-5)), ("shifted value", partial(fused_rms, plus=1)),
          ("missing term", partial(fused_rms, lost=8)),
          ("narrow accumulator", partial(fused_rms, adder=torch.bfloat16))]),
    Kind("RMS norm of one row", rms_norm, with_weights(1, 576, bias=False), [fused_rms],
         [("shifted value", partial(fused_rms, plus=1))]),
    Kind("softmax", softmax, normal((20, 300), gain=2), [written_softmax, wide(written_softmax)],
         [("scaled value", partial(wide(written_softmax), heat=1.02)),
          ("missing term", partial(wide(written_softmax), lost=12)),
          ("other function", partial(wide(written_softmax), heat=1 / LOG2E)),
          ("bfloat16 inputs", lambda x: softmax(through(x, torch.bfloat16)), ("float32", "float16"))]),
    Kind("cross entropy", loss, lambda dtype: (*normal((64, 200), gain=2)(dtype), torch.randint(199, (64,))),
         [fused_loss],
         [("missing term", partial(fused_loss, smoothing=0.0)), ("missing term", partial(fused_loss, lost=8)),
          ("index off by one", partial(fused_loss, offset=1))]),
    Kind("gated GELU", gated, normal((16, 256), (16, 256), gain=1.5),
         [wide(gated), written_gated, wide(written_gated)],
         [("other GELU", wide(lambda a, b: F.gelu(a, approximate="tanh") * b)),
          ("other GELU", wide(lambda a, b: a * torch.sigmoid(1.702 * a) * b)),
          ("other function", lambda a, b: F.silu(a) * b)]),
    Kind("feed-forward", feed_forward, scaled(((16, 48), 1), ((48, 100), 0.15), (100, 0.2), ((100, 48), 0.1)),
         [fused_feed_forward],
         [("missing residual", partial(fused_feed_forward, keep=0)),
          ("missing bias", partial(fused_feed_forward, times=0)),
          ("misplaced bias", partial(fused_feed_forward, times=2)),
          ("missing term", partial(fused_feed_forward, lost=4)),
          ("other function", partial(fused_feed_forward, act=F.gelu)),
          ("bfloat16 inputs", partial(fused_feed_forward, factors=torch.bfloat16), ("float32", "float16"))]),
    Kind("experts", routed, scaled(((24, 32), 1), ((32, 6), 0.2), ((6, 32, 32), 0.2)), [expert_loop],
         [("missing step", partial(expert_loop, normalise=False)),
          ("missing term", partial(expert_loop, count=1))]),
    Kind("recurrence", recurrence, normal((20, 32), (20, 32)), [doubling_scan, wide(recurrence)],
         [("index off by one", partial(doubling_scan, late=1)),
          ("scaled value", partial(doubling_scan, gain=0.97))]),
    Kind("prefix sum", prefix, normal((6, 96)), [blocked_prefix],
         [("index off by one", partial(blocked_prefix, exclusive=True))]),
    Kind("Adam", adam, moments, [stepped, wide(stepped)],
         [("missing term", partial(wide(stepped), decay=0)),
          ("other epsilon", partial(wide(stepped), eps=1e-2)),
          ("misplaced epsilon", partial(wide(stepped), inside=True)),
          ("missing step", partial(wide(stepped), corrected=False)),
          ("other scale", partial(wide(stepped), beta=0.8))]),
    Kind("norm gradient", norm_gradient,
         lambda dtype: (*normal((24, 80))(dtype), *with_weights(24, 80, bias=False)(dtype)),
         [written_gradient, wide(written_gradient)],
         [("missing term", partial(wide(written_gradient), centre=0)),
          ("missing term", partial(wide(written_gradient), project=0))]),
]
# fmt: on
