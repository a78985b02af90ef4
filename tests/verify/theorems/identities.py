"""Identities from today's models, as an engineer writes them, each with a subtly wrong twin.

`python -m tests.verify.theorems.identities` tries them all, or those whose names or tables are given.
The suite tries `CORE`.
"""

import math
import sys
import time

import numpy as np
import torch
import torch.nn.functional as F
from scipy.special import erf, expit, log_softmax, logsumexp, softmax

import exact

CORE, MORE, LATER = {}, {}, {}


def identity(table, given=None, **shapes):
    """The function takes `wrong`, and returns the two sides."""

    def add(function):
        table[function.__name__] = function, shapes, given

    return add


def status(name, wrong=False):
    function, shapes, given = (CORE | MORE | LATER)[name]
    return exact.prove(*function(wrong), shapes, given=given, floats=None)


QKV = {"q": (2, 2), "k": (4, 2), "v": (4, 2)}


@identity(CORE, **QKV)
def tiled_attention_numpy(wrong):
    def tiled(q, k, v):
        m, total, acc = np.full(len(q), -np.inf), np.zeros(len(q)), np.zeros((len(q), v.shape[1]))
        for j in range(0, len(k), 2):
            s = q @ k[j : j + 2].T / np.sqrt(q.shape[-1])
            new = np.maximum(m, s.max(axis=1))
            p, alpha = np.exp(s - new[:, None]), np.exp(m - new)
            total = alpha * total + p.sum(axis=1)
            acc = (1 if wrong else alpha[:, None]) * acc + p @ v[j : j + 2]
            m = new
        return acc / total[:, None]

    return tiled, lambda q, k, v: softmax(q @ k.T / np.sqrt(q.shape[-1]), axis=-1) @ v


@identity(CORE, **QKV)
def tiled_attention_torch(wrong):
    def tiled(q, k, v):
        m, total, acc = torch.full((2, 1), float("-inf")), torch.zeros(2, 1), torch.zeros_like(q)
        for keys, values in zip(k.split(2), v.split(2), strict=True):
            s = (q @ keys.T).float() / math.sqrt(q.size(-1))
            new = torch.maximum(m, s.amax(-1, keepdim=True))
            p, alpha = torch.exp(s - new), torch.exp(m - new)
            total = total * (1 if wrong else alpha) + p.sum(-1, keepdim=True)
            acc = acc * alpha + p.to(v.dtype) @ values
            m = new
        return acc / total

    return tiled, lambda q, k, v: torch.softmax(q @ k.T / math.sqrt(q.size(-1)), -1) @ v


SEQUENCE = {"q": (3, 2), "k": (3, 2), "v": (3, 2)}


@identity(CORE, **SEQUENCE)
def key_cache_numpy(wrong):
    def masked(q, k, v):
        mask = np.triu(np.full((3, 3), -np.inf), k=2 if wrong else 1)
        return softmax(q @ k.T + mask, axis=-1) @ v

    def decoded(q, k, v):
        keys, values, out = np.zeros((0, 2)), np.zeros((0, 2)), np.empty(q.shape)
        for t in range(len(q)):
            keys, values = np.vstack([keys, k[t]]), np.concatenate([values, v[t : t + 1]])
            p = np.exp(keys @ q[t] - max(keys @ q[t]))
            out[t] = p @ values / p.sum()
        return out

    return masked, decoded


@identity(CORE, **SEQUENCE)
def key_cache_torch(wrong):
    def decoded(q, k, v):
        cache, rows = torch.zeros_like(k), []
        for t in range(len(q)):
            cache[t] = k[t]
            seen = torch.arange(len(k)) <= (t + 1 if wrong else t)
            scores = (cache @ q[t] / math.sqrt(2)).masked_fill(~seen, -math.inf)
            rows.append(scores.softmax(-1) @ v)
        return torch.stack(rows)

    return lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True), decoded


@identity(CORE, x=(2, 3))
def base_two_softmax_numpy(wrong):
    def fast(x):
        p = np.exp2((x - x.max(-1, keepdims=True)) * (1.4427 if wrong else 1.4426950408889634))
        return p / p.sum(-1, keepdims=True)

    return fast, lambda x: softmax(x, axis=-1)


@identity(CORE, x=(2, 3))
def base_two_softmax_torch(wrong):
    def fast(x):
        scaled = x * (math.log(2) if wrong else math.log2(math.e))
        p = torch.exp2(scaled - scaled.max(dim=-1, keepdim=True).values)
        return p / p.sum(-1, keepdim=True)

    return fast, lambda x: F.softmax(x, dim=-1)


@identity(CORE, x=(2, 4), w=(2, 4), g=(4,))
def hadamard_numpy(wrong):
    def norm(x):
        return x / np.sqrt(np.mean(x.astype(np.float32) ** 2, axis=-1, keepdims=True) + 1e-6)

    def rotated(x, w, g):
        two = np.array([[1, 1], [1, -1]]) / np.sqrt(2)
        h = np.kron(two, two)
        return norm(x @ h) @ ((w @ h) * g if wrong else (w * g) @ h).T

    return lambda x, w, g: (norm(x) * g) @ w.T, rotated


@identity(CORE, x=(2, 4), w=(2, 4), g=(4,))
def hadamard_torch(wrong):
    def rotated(x, w, g):
        two = torch.tensor([[1.0, 1.0], [1.0, -1.0]], dtype=x.dtype)
        h = torch.kron(two, two) / math.sqrt(4)
        y = x @ h
        y = y - y.mean(-1, keepdim=True) if wrong else y
        return F.linear(y * torch.rsqrt(y.pow(2).mean(-1, keepdim=True) + 1e-6), (w * g) @ h)

    return lambda x, w, g: F.linear(F.rms_norm(x, (4,), g, 1e-6), w), rotated


@identity(CORE, q=(4,), k=(4,), m=(), n=(), shift=())
def rotary_numpy(wrong):
    def rope(x, position):
        angles = position / 10000 ** (np.arange(0, 4, 2) / 4)
        out = np.zeros_like(x)
        out[::2] = x[::2] * np.cos(angles) - x[1::2] * np.sin(angles)
        out[1::2] = (-1 if wrong else 1) * x[::2] * np.sin(angles) + x[1::2] * np.cos(angles)
        return out

    return (
        lambda q, k, m, n: rope(q, m) @ rope(k, n),
        lambda q, k, m, n, shift: rope(q, m + shift) @ rope(k, n + shift),
    )


@identity(CORE, q=(4,), k=(4,), m=(), n=())
def rotary_torch(wrong):
    def rope(x, position):
        inv_freq = 1.0 / (10000 ** (torch.arange(0, 4, 2).float() / 4))
        angles = torch.cat([position * inv_freq] * 2)
        first, second = x.chunk(2, dim=-1)
        return x * angles.cos() + torch.cat((-second, first), dim=-1) * angles.sin()

    return (
        lambda q, k, m, n: torch.dot(rope(q, m), rope(k, n)),
        lambda q, k, m, n: torch.dot(rope(q, n - m if wrong else m - n), k),
    )


BATCH = {"w": (2,), "x": (5, 2), "y": (5,)}


@identity(CORE, **BATCH)
def uneven_accumulation_numpy(wrong):
    def gradient(w, x, y):
        return 2 * x.T @ (x @ w - y) / len(x)

    def accumulated(w, x, y):
        total = np.zeros(2)
        for part in (slice(0, 2), slice(2, 5)):
            total += gradient(w, x[part], y[part]) * (1 / 2 if wrong else len(x[part]) / len(x))
        return total

    return gradient, accumulated


@identity(CORE, **BATCH)
def uneven_accumulation_torch(wrong):
    def whole(w, x, y):
        w = w.detach().requires_grad_()
        return torch.autograd.grad(F.mse_loss(x @ w, y), w)[0]

    def accumulated(w, x, y):
        w = w.detach().requires_grad_()
        for rows, targets in zip(x.split([2, 3]), y.split([2, 3]), strict=True):
            loss = F.mse_loss(rows @ w, targets)
            (loss / 2 if wrong else loss * len(rows) / len(x)).backward()
        return w.grad

    return whole, accumulated


def softmax_backward(y, dy, wrong):
    return y * (dy - (dy if wrong else dy * y).sum(-1)[:, None])


@identity(CORE, x=(2, 3), dy=(2, 3))
def softmax_backward_numpy(wrong):
    return exact.gradient(lambda x: softmax(x, -1)), lambda x, dy: softmax_backward(softmax(x, -1), dy, wrong)


@identity(CORE, x=(2, 3), dy=(2, 3))
def softmax_backward_torch(wrong):
    return exact.gradient(lambda x: x.softmax(-1)), lambda x, dy: softmax_backward(x.softmax(-1), dy, wrong)


@identity(CORE, x=(3,), dy=(3,))
def layer_norm_backward_numpy(wrong):
    def backward(x, dy):
        rstd = 1 / np.sqrt(x.var() + 1e-5)
        normed = (x - x.mean()) * rstd
        return rstd * (dy - dy.mean() - normed * (dy * normed).sum() / (len(x) - wrong))

    return exact.gradient(lambda x: (x - x.mean()) / np.sqrt(x.var() + 1e-5)), backward


@identity(CORE, x=(3,), dy=(3,))
def layer_norm_backward_torch(wrong):
    def backward(x, dy):
        rstd = torch.rsqrt(x.var(unbiased=wrong) + 1e-5)
        normed = (x - x.mean()) * rstd
        return (dy - dy.mean() - normed * (dy * normed).mean()) * rstd

    return exact.gradient(lambda x: F.layer_norm(x, (3,))), backward


@identity(CORE, x=(2,))
def softplus_numpy(wrong):
    def stable(x):
        return np.maximum(x, 0) + np.log1p(np.exp(-np.maximum(x, 0) if wrong else -np.abs(x)))

    return stable, lambda x: np.log(1 + np.exp(x))


@identity(CORE, x=(2,))
def softplus_torch(wrong):
    def stable(x):
        return F.relu(x) + torch.log1p(torch.exp(x.abs() if wrong else -x.abs()))

    return stable, lambda x: torch.log(1 + torch.exp(x))


@identity(MORE, x=(2, 2), gate=(3, 2), up=(3, 2), down=(2, 3))
def fused_swiglu(wrong):
    def fused(x, gate, up, down):
        a, b = F.linear(x, torch.cat([gate, up])).chunk(2, dim=-1)
        return F.linear(a * torch.sigmoid(b if wrong else a) * b, down)

    return lambda x, gate, up, down: F.linear(F.silu(F.linear(x, gate)) * F.linear(x, up), down), fused


@identity(MORE, q=(1, 4, 2, 2), k=(1, 2, 2, 2), v=(1, 2, 2, 2))
def grouped_queries(wrong):
    def repeat_kv(x):
        b, h, t, d = x.shape
        return x.repeat(1, 2, 1, 1) if wrong else x[:, :, None].expand(b, h, 2, t, d).reshape(b, h * 2, t, d)

    def eager(q, k, v):
        weights = torch.matmul(q, repeat_kv(k).transpose(2, 3)) * q.shape[-1] ** -0.5
        return F.softmax(weights, dim=-1, dtype=torch.float32).to(q.dtype) @ repeat_kv(v)

    return eager, lambda q, k, v: F.scaled_dot_product_attention(q, k, v, enable_gqa=True)


@identity(
    MORE,
    x=(2, 3),
    w=(2, 3),
    a=(1, 3),
    b=(2, 1),
    size=(2,),
    given=lambda w, a, b: ((w + 2 * b @ a) ** 2).sum(1) > 0,
)
def dora_merge(wrong):
    def adapted(x, w, a, b, size):
        scale = size / np.linalg.norm(w + 2 * b @ a, axis=1)
        return scale * (x @ w.T) + (1 if wrong else scale) * 2 * (x @ a.T @ b.T)

    def merged(x, w, a, b, size):
        w = w + 2 * b @ a
        return x @ (size[:, None] * w / np.sqrt((w**2).sum(1, keepdims=True))).T

    return adapted, merged


@identity(MORE, x=(3,))
def soft_cap(wrong):
    return lambda x: 30.0 * torch.tanh(x / 30.0), lambda x: 60 * torch.sigmoid(x / (30 if wrong else 15)) - 30


@identity(MORE, logits=(3, 3))
def smoothed_cross_entropy(wrong):
    labels = torch.tensor([2, -100, 0])

    def by_hand(logits):
        kept = labels != -100
        logp = logits - torch.logsumexp(logits, -1, keepdim=True)
        picked = logp.gather(-1, labels.clamp(min=0)[:, None]).squeeze(-1)
        loss = -(0.9 * picked + 0.1 * logp.mean(-1)) * kept
        return loss.mean() if wrong else loss.sum() / kept.sum()

    return lambda logits: F.cross_entropy(logits, labels, label_smoothing=0.1), by_hand


@identity(MORE, logits=(2, 4))
def chunked_cross_entropy(wrong):
    labels = np.array([3, 0])

    def chunked(logits):
        lse = np.full(len(logits), 0.0 if wrong else -np.inf)
        for chunk in np.split(logits, 2, axis=1):
            lse = np.logaddexp(lse, logsumexp(chunk, axis=1))
        return np.mean(lse - logits[np.arange(len(labels)), labels])

    return lambda logits: -(np.eye(4)[labels] * log_softmax(logits, axis=1)).sum(1).mean(), chunked


@identity(MORE, x=(3,), y=(3,))
def binary_cross_entropy(wrong):
    def naive(x, y):
        p = torch.sigmoid(x)
        return -(y * p.log() + (y if wrong else 1 - y) * (1 - p).log()).mean()

    return lambda x, y: F.binary_cross_entropy_with_logits(x, y), naive


@identity(MORE, scores=(2, 3, 3))
def alibi(wrong):
    slopes = 2.0 ** (-8 * np.arange(1, 3) / 2)

    def attend(scores, bias):
        return softmax(
            np.where(np.tril(np.ones((3, 3), bool)), scores + slopes[:, None, None] * bias, -np.inf), -1
        )

    def relative(scores):
        i = np.arange(3)
        return attend(scores, -np.abs(i[:, None] - i[None, :]))

    return relative, lambda scores: attend(scores, np.arange(3)[:, None] if wrong else np.arange(3))


@identity(MORE, x=(2, 2), logits=(2, 3), w=(3, 2, 2))
def expert_mixing(wrong):
    chosen = torch.tensor([[0, 2], [2, 1]])

    def dispatched(x, logits, w):
        weights = logits.softmax(-1).gather(1, chosen)
        weights = weights if wrong else weights / weights.sum(-1, keepdim=True)
        out = torch.zeros_like(x)
        for expert in range(3):
            rows, slots = torch.where(chosen == expert)
            out.index_add_(0, rows, (x[rows] @ w[expert]) * weights[rows, slots, None])
        return out

    def dense(x, logits, w):
        mask = F.one_hot(chosen, 3).sum(1).bool()
        return torch.einsum("te,td,edh->th", logits.masked_fill(~mask, -torch.inf).softmax(-1), x, w)

    return dispatched, dense


@identity(MORE, x=(5,))
def welford(wrong):
    def streamed(x):
        mean = m2 = 0.0
        for count, value in enumerate(x, 1):
            delta = value - mean
            mean += delta / count
            m2 += delta * (delta if wrong else value - mean)
        return mean, m2 / (len(x) - 1)

    return streamed, lambda x: (np.mean(x), np.var(x, ddof=1))


@identity(
    MORE,
    m=(2,),
    v=(2,),
    b1=(),
    b2=(),
    eps=(),
    given=lambda v, b1, b2, eps: [v >= 0, b1 > 0, b1 < 1, b2 > 0, b2 < 1, eps > 0],
)
def adam_bias_correction(wrong):
    def paper(m, v, b1, b2, eps):
        return m / (1 - b1**3) / (np.sqrt(v / (1 - b2**3)) + eps)

    def efficient(m, v, b1, b2, eps):
        root = np.sqrt(1 - b2**3)
        return root / (1 - b1**3) * m / (np.sqrt(v) + (eps if wrong else eps * root))

    return paper, efficient


@identity(MORE, q=(3, 2), k=(3, 2), v=(3, 2), g=(3,))
def gated_linear_attention(wrong):
    def recurrent(q, k, v, g):
        state, out = torch.zeros(2, 2, dtype=q.dtype), []
        for t in range(3):
            update = torch.outer(k[t], v[t])
            state = (state + update) * g[t].exp() if wrong else state * g[t].exp() + update
            out.append(q[t] @ state)
        return torch.stack(out)

    def parallel(q, k, v, g):
        total = g.cumsum(0)
        return (q @ k.T * (total[:, None] - total[None]).exp()).tril() @ v

    return recurrent, parallel


@identity(MORE, x=(3,))
def gelu_by_erf(wrong):
    return lambda x: F.gelu(
        x, approximate="tanh" if wrong else "none"
    ), lambda x: 0.5 * x * (1 + erf(x / np.sqrt(2)))


@identity(MORE, x=(3,))
def stable_sigmoid(wrong):
    def stable(x):
        out, positive = np.empty_like(x), x >= 0
        out[positive] = 1 / (1 + np.exp(-x[positive]))
        e = np.exp(x[~positive])
        out[~positive] = (1 if wrong else e) / (1 + e)
        return out

    return stable, lambda x: expit(x)


@identity(MORE, s=(3,), v=(3, 2), sink=())
def attention_sink(wrong):
    def rescaled(s, v, sink):
        return softmax(s) @ v * expit(logsumexp(s) + (sink if wrong else -sink))

    return lambda s, v, sink: softmax(np.append(s, sink))[:-1] @ v, rescaled


@identity(MORE, x=(2, 2), q=(2,), up=(2, 2), down=(2, 2))
def latent_attention(wrong):
    def absorbed(x, q, up, down):
        latent = torch.einsum("td,cd->tc", x, down)
        return torch.softmax(latent @ ((up if wrong else up.T) @ q), 0) @ latent

    return lambda x, q, up, down: F.softmax(x @ down.T @ up.T @ q, dim=0) @ (x @ down.T), absorbed


@identity(MORE, x=(1, 1, 3, 3), w=(1, 1, 3, 3), point=(1, 1, 1, 1))
def repvgg_branches(wrong):
    def fused(x, w, point):
        return F.conv2d(x, w + F.pad(point + 1, [0, 2, 0, 2] if wrong else [1, 1, 1, 1]), padding=1)

    return lambda x, w, point: F.conv2d(x, w, padding=1) + F.conv2d(x, point) + x, fused


@identity(MORE, ratio=(2,), advantage=(2,))
def clipped_objective(wrong):
    def by_sign(ratio, advantage):
        low, high = np.maximum(ratio, 0.8), np.minimum(ratio, 1.2)
        return advantage * np.where(advantage > 0, low if wrong else high, low)

    return lambda ratio, advantage: np.minimum(
        ratio * advantage, np.clip(ratio, 0.8, 1.2) * advantage
    ), by_sign


@identity(MORE, x=(2,), w=(2,), scale=(), given=lambda scale: scale > 0)
def integer_zero_point(wrong):
    def codes(x, scale):
        return np.clip(np.round(x / scale) + 128, 0, 255).astype(np.uint8)

    def integers(x, w, scale):
        return scale * (codes(x, scale).astype(np.int32) @ w - (127 if wrong else 128) * w.sum())

    return lambda x, w, scale: ((codes(x, scale).astype(np.float32) - 128) * scale) @ w, integers


@identity(MORE, a=(3,), b=(3,))
def distillation_loss(wrong):
    def by_entropies(a, b):
        p = F.softmax(b / 2, -1)
        return (p * (b - a) / 2).sum() + torch.logsumexp(a if wrong else a / 2, 0) - torch.logsumexp(b / 2, 0)

    return lambda a, b: F.kl_div(
        F.log_softmax(a / 2, -1), F.softmax(b / 2, -1), reduction="sum"
    ), by_entropies


@identity(LATER, x=(1, 2), router=(3, 2), w=(3, 2))
def top_two_routing(wrong):
    def mixtral(x, router, w):
        weights, chosen = torch.topk(F.softmax(x @ router.T, dim=1, dtype=torch.float), 2, dim=-1)
        weights /= weights.sum(dim=-1, keepdim=True)
        return (weights.to(x.dtype) * (x @ w.T).gather(1, chosen)).sum(-1)

    def top_first(x, router, w):
        logits, chosen = (x @ router.T).topk(2)
        return ((logits.sigmoid() if wrong else logits.softmax(-1)) * (w[chosen] * x[:, None]).sum(-1)).sum(
            -1
        )

    return mixtral, top_first


@identity(LATER, s=(4, 4), v=(4, 1))
def sliding_window(wrong):
    def masked(s, v):
        distance = np.subtract.outer(np.arange(4), np.arange(4))
        s = s.copy()
        s[(distance < 0) | (distance >= 2 + wrong)] = -np.inf
        return softmax(s, axis=1) @ v

    def sliced(s, v):
        return np.array([softmax(s[t, max(0, t - 1) : t + 1]) @ v[max(0, t - 1) : t + 1] for t in range(4)])

    return masked, sliced


@identity(LATER, x=(3,), dt=(3,), b=(3,), c=(3,), a=())
def selective_scan(wrong):
    def recurrent(x, dt, b, c, a):
        h, ys, dt = 0, [], np.logaddexp(0, dt)
        for t in range(3):
            h = np.exp(dt[t] * a) * h + dt[t] * b[t] * x[t]
            ys.append(c[t] * h)
        return np.stack(ys)

    def dual(x, dt, b, c, a):
        dt = np.log1p(np.exp(dt))
        total = np.cumsum(dt * a)
        decay = np.exp(np.where(np.tri(3, k=-wrong, dtype=bool), total[:, None] - total, -np.inf))
        return (decay * np.outer(c, b)) @ (dt * x)

    return recurrent, dual


@identity(LATER, x=(1, 4, 2), g=(4,), b=(4,))
def group_norm_by_reshape(wrong):
    def by_hand(x, g, b):
        rows = x.view(1, 2, -1)
        var, mean = torch.var_mean(rows, -1, correction=int(wrong), keepdim=True)
        return ((rows - mean) / (var + 1e-5).sqrt()).view_as(x) * g[:, None] + b[:, None]

    return lambda x, g, b: F.group_norm(x, 2, g, b), by_hand


@identity(LATER, x=(2, 2), w=(2, 2), s=(2,), given=lambda s: s > 0)
def smooth_quant(wrong):
    def norm(x, gain):
        return gain * x * (np.square(x).mean(-1, keepdims=True) + 1e-6) ** -0.5

    return (
        lambda x, w: norm(x, 1) @ w,
        lambda x, w, s: norm(x, s**-0.5) @ (w * np.sqrt(s if wrong else s[:, None])),
    )


@identity(LATER, x=(4,), t=())
def complex_rotary(wrong):
    def by_complex(x, t):
        turn = torch.polar(torch.ones(2, dtype=x.dtype), t * torch.tensor([1.0, 0.5], dtype=x.dtype))
        return torch.view_as_real(torch.view_as_complex(x.reshape(2, 2)) * turn).flatten()

    def by_pairs(x, t):
        angles, (a, b) = t * torch.tensor([1.0, 0.5]), x.view(2, 2).unbind(0 if wrong else 1)
        return torch.stack(
            [a * angles.cos() - b * angles.sin(), a * angles.sin() + b * angles.cos()], 1
        ).flatten()

    return by_complex, by_pairs


@identity(LATER, chosen=(2,), rejected=(2,))
def preference_loss(wrong):
    def as_two_classes(chosen, rejected):
        return F.cross_entropy(torch.stack([chosen, rejected], 1) / 4, torch.full((2,), int(wrong)))

    return lambda chosen, rejected: -F.logsigmoid(0.25 * (chosen - rejected)).mean(), as_two_classes


@identity(LATER, x=(3,))
def huber(wrong):
    def by_clamp(x):
        inner = x.abs().clamp(max=1.0)
        return (0.5 * inner**2 + x.abs() - (1 if wrong else inner)).mean()

    return lambda x: F.huber_loss(x, torch.zeros_like(x)), by_clamp


@identity(LATER, x=(2,))
def mish(wrong):
    def one_exponential(x):
        e = np.exp(x)
        n = e * (e + (1 if wrong else 2))
        return x * n / (n + 2)

    return lambda x: x * np.tanh(np.log1p(np.exp(x))), one_exponential


@identity(LATER, x=(2,))
def tanh_gelu_by_sigmoid(wrong):
    def fast(x):
        return x * torch.sigmoid(1.5957691216057308 * x * (1 + (0.04471 if wrong else 0.044715) * x * x))

    return lambda x: F.gelu(x, approximate="tanh"), fast


@identity(LATER, r=(3,), v=(4,), gamma=(), lam=())
def advantage_estimate(wrong):
    def backward(r, v, gamma, lam):
        out, last = np.zeros(3, dtype=np.float32), 0
        for t in reversed(range(3)):
            out[t] = last = r[t] + gamma * v[t + 1] - v[t] + (1 if wrong else gamma) * lam * last
        return out

    def by_sums(r, v, gamma, lam):
        delta = r + gamma * v[1:] - v[:-1]
        return np.array([np.sum((gamma * lam) ** np.arange(3 - t) * delta[t:]) for t in range(3)])

    return backward, by_sums


@identity(LATER, x=(2,), noise=(2,), angle=())
def velocity_prediction(wrong):
    def recovered(x, noise, angle):
        alpha = expit(angle)
        a, s = np.sqrt(alpha), np.sqrt(1 - alpha)
        return a * (a * x + s * noise) - (a if wrong else s) * (a * noise - s * x)

    return lambda x: x, recovered


@identity(LATER, x=(1, 1, 2, 4), w=(2, 1, 2, 2))
def patch_embedding(wrong):
    def by_reshape(x, w):
        patches = x.reshape(1, 2, 4) if wrong else x.unfold(2, 2, 2).unfold(3, 2, 2).reshape(1, 2, 4)
        return patches @ w.flatten(1).t()

    return lambda x, w: F.conv2d(x, w, stride=2).flatten(2).transpose(1, 2), by_reshape


@identity(LATER, x=(4,), k=(3,))
def winograd(wrong):
    def fast(x, k):
        b = np.array([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]])
        g = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
        return np.array([[1, 1, 1, 0], [0, 1, -1, -1]]).dot(g.dot(k[::-1] if wrong else k) * b.dot(x))

    return lambda x, k: np.correlate(x, k), fast


@identity(LATER, a=(2, 2), b=(2, 2))
def distances_by_products(wrong):
    def expanded(a, b):
        squares = (a**2).sum(1)[:, None] + (b**2).sum(1) - (1 if wrong else 2) * a @ b.T
        return np.sqrt(np.maximum(squares, 0))

    return lambda a, b: np.linalg.norm(a[:, None] - b, axis=-1), expanded


@identity(LATER, s=(2, 2), k=(2,), v=(2,), beta=())
def delta_rule(wrong):
    def by_matrix(s, k, v, beta):
        erase = torch.eye(2) - beta * torch.outer(k, k)
        return (erase @ s if wrong else s @ erase) + beta * v[:, None] * k

    return lambda s, k, v, beta: s.addr(beta * (v - s.mv(k)), k), by_matrix


@identity(LATER, x=(3,), dy=(3,))
def rms_norm_backward(wrong):
    def backward(x, dy):
        r = (np.dot(x, x) / x.size + 1e-6) ** -0.5
        return r * dy - x * r ** (2 if wrong else 3) * np.mean(dy * x)

    return exact.gradient(lambda x: x / np.sqrt(np.mean(x**2) + 1e-6)), backward


@identity(LATER, x=(2, 2))
def scale_by_the_largest(wrong):
    def by_blocks(x):
        scale = np.maximum(np.abs(x).max(axis=1), 1e-5).max() / 127
        return np.clip(x / scale, -127, 126 if wrong else 127) * scale

    return lambda x: x, by_blocks


@identity(LATER, x=(2, 2))
def contrastive_loss(wrong):
    def masked(x):
        z = F.normalize(x, dim=1)
        return torch.logsumexp((z @ z.T).masked_fill(torch.eye(2, dtype=torch.bool), -torch.inf), 1).mean()

    return masked, lambda x: x[0] @ x[1] if wrong else x[0] @ x[1] / x.norm(dim=1).clamp_min(1e-12).prod()


@identity(LATER, x=(2, 2), w=(2, 2), b=(2,), mean=(2,), var=(2,), given=lambda var: var >= 0)
def batch_norm_before_a_layer(wrong):
    def folded(x, w, b, mean, var):
        w2 = w * (var + 1e-5).rsqrt()
        return torch.addmm(b - (w if wrong else w2) @ mean, x, w2.t())

    return lambda x, w, b, mean, var: F.linear(F.batch_norm(x, mean, var), w, b), folded


if __name__ == "__main__":
    tables = {"core": CORE, "more": MORE, "later": LATER}
    for name in [name for word in sys.argv[1:] or tables for name in tables.get(word, [word])]:
        for wrong in (False, True):
            start = time.process_time()
            try:
                proof = status(name, wrong)
                said = f"{proof.status} {proof.reason}"
            except exact.ExactError as error:
                said = f"error {error}"
            print(f"{name}{' (twin)' * wrong}: {time.process_time() - start:.1f} s, {said}", flush=True)
