"""Nine identities that the prover was built for, each in NumPy and in PyTorch."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from scipy.special import softmax

import exact
from tests.verify.theorems.identities.table import CORE, identity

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
