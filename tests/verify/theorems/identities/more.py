"""Identities that were written before the prover could read rounded constants."""

import numpy as np
import torch
import torch.nn.functional as F
from scipy.special import erf, expit, log_softmax, logsumexp, softmax

from tests.verify.theorems.identities.table import MORE, identity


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
