"""Identities that the prover was not built for."""

import numpy as np
import torch
import torch.nn.functional as F
from scipy.special import expit, softmax

import exact
from tests.verify.theorems.identities.table import LATER, identity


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
