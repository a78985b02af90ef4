"""A second bank, written after the thresholds were fixed. None was chosen on these kernels."""

import math
from functools import partial

import torch
from torch.nn import functional as F

from tests.verify.edits.bank import Kind
from tests.verify.edits.kernels import NARROW, WIDE, normal, scaled, through, truncated, wide


def alibi(q, k, v, slopes):
    i = torch.arange(k.shape[1])
    s = torch.einsum("hqd,hkd->hqk", q, k) / 4 + slopes[:, None, None] * (i - i[:, None]).to(q.dtype)
    s = s + torch.full(s.shape[1:], torch.finfo(q.dtype).min / 2, dtype=q.dtype).triu(1)
    return torch.einsum("hqk,hkd->hqd", s.softmax(-1), v)


@wide
def query_loop(q, k, v, slopes, tilt=1.0, own=1, scale=0.25):
    rows = []
    for t in range(q.shape[1]):
        n = max(t + own, 1)
        s = (k[:, :n] * q[:, t, None]).sum(-1) * scale + tilt * slopes[:, None] * torch.arange(n)
        rows.append((torch.exp(s - s.logsumexp(-1, True))[..., None] * v[:, :n]).sum(1))
    return torch.stack(rows, 1)


def decode(q, k, v, lengths):
    s = (q @ k.mT) * 0.125
    s = s.masked_fill(torch.arange(k.shape[1]) >= lengths[:, None, None], -math.inf)
    return F.softmax(s.float(), -1).to(q.dtype) @ v


def paged(q, k, v, lengths, extra=0, scale=0.125, rescale=True):
    outs = []
    for b, n in enumerate((lengths + extra).tolist()):
        top, total, out = torch.full((q.shape[1], 1), -math.inf), 0, 0
        for keys, values in zip(k[b, :n].split(32), v[b, :n].split(32), strict=True):
            s = (q[b] * scale).float() @ keys.float().T
            new = torch.maximum(top, s.amax(-1, True))
            p, shrink = (s - new).exp(), (top - new).exp()
            out = out * (shrink if rescale else 1) + p.to(q.dtype).float() @ values.float()
            total, top = total * shrink + p.sum(-1, True), new
        outs.append(out / total)
    return torch.stack(outs).to(q.dtype)


def neighbour_rotary(x, cos, sin):
    a, b = x.unflatten(-1, (-1, 2)).unbind(-1)
    return torch.stack([a * cos - b * sin, b * cos + a * sin], -1).flatten(-2)


def complex_rotary(x, cos, sin, halves=False, conjugate=False, late=0):
    turn = torch.complex(cos.float(), sin.float() * (-1 if conjugate else 1)).roll(late, 0)
    if halves:
        y = torch.complex(*x.float().chunk(2, -1)) * turn
        return torch.cat([y.real, y.imag], -1).to(x.dtype)
    return (
        torch.view_as_real(torch.view_as_complex(x.float().unflatten(-1, (-1, 2))) * turn)
        .flatten(-2)
        .to(x.dtype)
    )


def tables(dtype):
    angles = torch.arange(40.0)[:, None] * 500 ** -torch.linspace(0, 1, 12)
    return torch.randn(3, 40, 24).to(dtype), angles.cos().to(dtype), angles.sin().to(dtype)


def group_norm(x, w, b):
    return F.silu(F.group_norm(x, 4, w, b, 1e-6))


def folded_norm(x, w, b, eps=1e-6, unbiased=False, act=F.silu):
    variance, mean = torch.var_mean(x.reshape(len(x), 4, -1), -1, unbiased=unbiased)
    gain = (variance + eps).rsqrt().repeat_interleave(x.shape[1] // 4, 1) * w
    offset = b - mean.repeat_interleave(x.shape[1] // 4, 1) * gain
    return act(x * gain[..., None] + offset[..., None])


def add_norm(x, residual, w):
    h = x + residual
    return h * torch.rsqrt((h * h).mean(-1, keepdim=True) + 1e-5) * (1 + w)


@wide
def fused_add_norm(x, residual, w, one=1, keep=1, padded=False, centred=False, squares=None):
    h = x + keep * residual
    h = h - h.mean(-1, True) if centred else h
    n = 128 if padded else h.shape[-1]
    return h / (through(h * h, squares).sum(-1, True) / n + 1e-5).sqrt() * (one + w)


def unit_rows(x):
    return F.normalize(x, dim=-1)


def divergence(student, teacher):
    logs = F.log_softmax(student / 2, -1)
    return F.kl_div(logs, F.softmax(teacher / 2, -1), reduction="none").sum(-1) * 4


@wide
def fused_divergence(student, teacher, heat=2, factor=4, base=1.0):
    a, b = student / heat, teacher / 2
    p = (b - b.logsumexp(-1, True)).exp()
    return ((p * (b - a)).sum(-1) + a.logsumexp(-1) - b.logsumexp(-1)) * factor * base


def huber(x, y):
    return F.huber_loss(x, y, reduction="none", delta=1.5).mean(-1)


@wide
def fused_huber(x, y, half=0.5, lost=0):
    gap = (x - y).abs()[:, : x.shape[1] - lost]
    near = gap.clamp(max=1.5)
    return (half * near * near + 1.5 * (gap - near)).sum(-1) / x.shape[1]


def tanh_gelu(x):
    return 0.5 * x * (1 + torch.tanh(0.7978845608028654 * (x + 0.044715 * x**3)))


def by_sigmoid(x, cubic=0.044715):
    return x * torch.sigmoid(1.5957691216057308 * x * (1 + cubic * x * x))


def clamped_glu(gate, up):
    gate, up = gate.clamp(max=7), up.clamp(-7, 7)
    return gate * torch.sigmoid(1.702 * gate) * (up + 1)


@wide
def fused_glu(gate, up, alpha=1.702, one=1, limit=7):
    gate = gate.clamp(max=limit)
    return gate / (1 + torch.exp(-alpha * gate)) * (up.clamp(-7, 7) + one)


def router(logits, bias):
    scores = logits.float().sigmoid()
    chosen = (scores + bias.float()).topk(3).indices
    weights = scores.gather(1, chosen)
    weights = weights / (weights.sum(-1, keepdim=True) + 1e-20) * 2.5
    return torch.zeros_like(scores).scatter(1, chosen, weights).to(logits.dtype)


@wide
def masked_router(logits, bias, factor=2.5, normalise=True):
    scores = 1 / (1 + torch.exp(-logits))
    kept = scores * (scores + bias >= (scores + bias).topk(3).values[:, -1:])
    return kept * (factor / kept.sum(-1, True) if normalise else factor)


def selective_scan(x, step, a, d):
    step = F.softplus(step)
    h, out = torch.zeros_like(x[0]), []
    for x_t, step_t in zip(x, step, strict=True):
        h = torch.exp(step_t * a) * h + step_t * x_t
        out.append(h + d * x_t)
    return torch.stack(out)


@wide
def closed_scan(x, step, a, d, skip=1, soft=F.softplus, base=math.e):
    step = soft(step)
    logs = (step * a).cumsum(0)
    before = torch.ones(len(x), len(x)).tril()[..., None]
    return (base ** ((logs[:, None] - logs) * before) * before * (step * x)).sum(1) + skip * d * x


def causal_conv(x, w, b):
    return F.silu(F.conv1d(F.pad(x, (3, 0)), w[:, None], b, groups=len(w)))


@wide
def taps(x, w, b, first=0, biased=1):
    padded = F.pad(x, (3, 0))
    total = sum(padded[..., i : i + x.shape[-1]] * w[:, i, None] for i in range(first, 4))
    return F.silu(total + biased * b[:, None])


def momentum(p, g, buffer):
    g = g + 0.05 * p
    buffer = 0.9 * buffer + g
    return p - 0.1 * (g + 0.9 * buffer)


def fused_momentum(p, g, buffer, decay=0.05, rate=0.1, ahead=1):
    g = torch.add(g, p, alpha=decay)
    return torch.add(p, ahead * g + torch.add(g, buffer, alpha=0.9) * 0.9, alpha=-rate)


def softmax_gradient(dy, x):
    x = x.detach().requires_grad_()
    return torch.autograd.grad((x * 0.5).softmax(-1), x, dy)[0]


def written_softmax_gradient(dy, x, chain=0.5, lost=0):
    y = (x * 0.5).softmax(-1)
    return (y * dy - y * (y * dy)[:, : x.shape[1] - lost].sum(-1, True)) * chain


def low_rank(x, w, a, b):
    return F.linear(x, w) + 2.0 * F.linear(F.linear(x, a), b)


def merged(x, w, a, b, alpha=2.0):
    return (x.float() @ (w.float() + alpha * b.float() @ a.float()).T).to(x.dtype)


def tf32(*args):
    return low_rank(*(((t.view(torch.int32) + 0x1000) & -0x2000).view(torch.float32) for t in args))


def with_slopes(dtype):
    return (*normal(*[(4, 40, 16)] * 3)(dtype), (2.0 ** -torch.arange(2, 6)).to(dtype))


def with_lengths(dtype):
    return (*normal((4, 8, 64), (4, 160, 64), (4, 160, 64))(dtype), torch.tensor([150, 97, 33, 128]))


def scan_arguments(dtype):
    x, step, d = normal((12, 48), (12, 48), 48)(dtype)
    return x, step, (-torch.rand(48)).to(dtype), d


folded, sigmoid_form, sgd = wide(folded_norm), wide(by_sigmoid), wide(fused_momentum)
backward = wide(written_softmax_gradient)

# fmt: off
KINDS = [
    Kind("ALiBi", alibi, with_slopes, [query_loop],
         [("missing term", partial(query_loop, tilt=0.0)), ("flipped sign", partial(query_loop, tilt=-1.0)),
          ("mask off by one", partial(query_loop, own=0)),
          ("other scale", partial(query_loop, scale=0.255))]),
    Kind("decoding", decode, with_lengths, [paged],
         [("mask off by one|index off by one", partial(paged, extra=1)),
          ("mask off by one|index off by one", partial(paged, extra=-1)),
          ("other scale", partial(paged, scale=0.13)), ("no edit", partial(paged, rescale=False))]),
    Kind("rotary pairs", neighbour_rotary, tables, [complex_rotary],
         [("other rotary pairs", partial(complex_rotary, halves=True)),
          ("flipped sign", partial(complex_rotary, conjugate=True)),
          ("index off by one", partial(complex_rotary, late=1))]),
    Kind("group norm", group_norm, scaled(((6, 16, 20), 0.02), (16, 1), (16, 0.3)), [folded, folded_norm],
         [("other epsilon", partial(folded, eps=1e-5)), ("unbiased variance", partial(folded, unbiased=True)),
          ("missing step", partial(folded, act=torch.clone))]),
    Kind("add and norm", add_norm, scaled(((32, 120), 1), ((32, 120), 1), (120, 0.2)), [fused_add_norm],
         [("missing term", partial(fused_add_norm, one=0)), ("missing term", partial(fused_add_norm, keep=0)),
          ("other count", partial(fused_add_norm, padded=True)),
          ("no edit", partial(fused_add_norm, centred=True)),
          ("float16 intermediate|tf32 intermediate", partial(fused_add_norm, squares=torch.float16), WIDE)]),
    Kind("unit rows", unit_rows, normal((30, 70), gain=0.01),
         [lambda x: x * x.float().square().sum(-1, True).rsqrt().to(x.dtype)],
         [("other epsilon|shifted value", wide(lambda x: x * (x.square().sum(-1, True) + 1e-3).rsqrt())),
          ("missing step", wide(lambda x: x / x.square().sum(-1, True))),
          ("truncating cast", lambda x: truncated(unit_rows(x.float()), x.dtype), NARROW)]),
    Kind("divergence", divergence, normal((48, 150), (48, 150), gain=3), [fused_divergence],
         [("missing step", partial(fused_divergence, factor=1)),
          ("missing step", partial(fused_divergence, heat=1)),
          ("other scale", partial(fused_divergence, base=1 / math.log(2)))]),
    Kind("Huber", huber, normal((40, 90), (40, 90)), [fused_huber],
         [("missing term", partial(fused_huber, lost=2))]),
    Kind("tanh GELU", tanh_gelu, normal((20, 200), gain=2),
         [sigmoid_form, by_sigmoid, partial(F.gelu, approximate="tanh")],
         [("other GELU", F.gelu), ("other scale", partial(sigmoid_form, cubic=0.0044715)),
          ("missing term", partial(sigmoid_form, cubic=0))]),
    Kind("clamped GLU", clamped_glu, normal((16, 128), (16, 128), gain=3), [fused_glu],
         [("missing step", partial(fused_glu, alpha=1)), ("missing term", partial(fused_glu, one=0)),
          ("missing step", partial(fused_glu, limit=1e9)), ("other constant", partial(fused_glu, limit=6))]),
    Kind("router", router, scaled(((40, 16), 1), (16, 0.1)), [masked_router],
         [("missing step", partial(masked_router, factor=1)),
          ("missing step", partial(masked_router, normalise=False))]),
    Kind("selective scan", selective_scan, scan_arguments, [closed_scan],
         [("missing term", partial(closed_scan, skip=0)), ("other function", partial(closed_scan, base=2)),
          ("missing step", partial(closed_scan, soft=torch.clone))]),
    Kind("causal convolution", causal_conv, scaled(((2, 24, 50), 1), ((24, 4), 0.5), (24, 0.3)), [taps],
         [("missing term", partial(taps, first=1)), ("missing bias", partial(taps, biased=0))]),
    Kind("momentum", momentum, normal(*[(30, 80)] * 3), [fused_momentum, sgd],
         [("missing term", partial(sgd, decay=0)), ("other scale", partial(sgd, rate=0.105)),
          ("missing term|missing residual", partial(sgd, ahead=0))]),
    Kind("softmax gradient", softmax_gradient, normal((24, 100), (24, 100), gain=2),
         [written_softmax_gradient, backward],
         [("missing step", partial(backward, chain=1)), ("missing term", partial(backward, lost=4))]),
    Kind("low rank", low_rank, scaled(((20, 64), 1), ((40, 64), 0.1), ((8, 64), 0.1), ((40, 8), 0.05)),
         [merged],
         [("missing step", partial(merged, alpha=1)), ("other scale", partial(merged, alpha=2.2)),
          ("tf32 inputs", tf32, WIDE)]),
]
# fmt: on
