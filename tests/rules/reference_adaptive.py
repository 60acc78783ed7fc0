"""gt-pd-a for one agent, line by line from docs/adaptive-rule.md. The agent itself is the key ME."""

import math

import numpy as np
from numpy.linalg import norm

ME = "me"


def divide(r, m):
    return 0.0 if r == 0 else math.inf if m == 0 else r / m


def w(t, r):
    return 1.0 if r <= t else t / r


def mix(weights, vectors):
    total = sum(weights.values())
    return sum(divide(weights[j], total) * vectors[j] for j in vectors)


class AdaptiveAgent:
    def __init__(self, x, neighbours, local_steps=False):
        self.local_steps = local_steps
        self.x, self.P, self.m = x, np.zeros_like(x), None
        self.probe = x
        self.f = (len(neighbours) - 1) // 2
        self.p = dict.fromkeys([ME, *neighbours], 1.0)
        self.E = [{j: np.zeros_like(x) for j in self.p} for _ in range(2)]

    def inner(self, u, v):
        return u @ v + 10 * (u @ self.x) * (v @ self.x) / (self.x @ self.x or 1)

    def length(self, v):
        return math.sqrt(self.inner(v, v))

    def scale(self, values):
        ordered = sorted(values.values(), reverse=True)
        return ordered[self.f] if len(ordered) > self.f else 0.0

    def crowd(self, one, everyone):
        cosines = [divide(self.inner(one, v), self.length(one) * self.length(v)) for v in everyone]
        return max(1, min(self.f, sum(max(0, cosine) for cosine in cosines)))

    def spread(self, vectors, merging):
        r, n = {j: self.length(v) for j, v in vectors.items()}, dict.fromkeys(vectors, 1)
        for share in (1, 0.5, 0.5):
            centre = mix({j: self.p[j] * w(share * self.scale(r), r[j]) / n[j] for j in vectors}, vectors)
            R = {j: v - centre for j, v in vectors.items()}
            r = {j: self.length(R[j]) for j in R}
            if merging:
                n = {j: self.crowd(R[j], R.values()) for j in R}
        return r, self.scale(r), n

    def advance(self, t, gradient, alpha, frames, coins):
        """`gradient` was taken at `probe`; `frames` maps each neighbour present to its (x, P)."""
        retention, settling = (0.5, 12) if self.local_steps else (0.9, 200)
        self.m = gradient if self.m is None else retention * self.m + (1 - retention) * gradient
        if self.local_steps:
            self.P = self.P + self.m
        own, F = (self.x, self.P), max(self.f, 1)
        D = [{j: frame[z] - own[z] for j, frame in ({ME: own} | frames).items()} for z in range(2)]
        (r_x, M_x, _), (r_P, M_P, _) = spreads = [self.spread(D[z], merging=False) for z in range(2)]
        caution = max(1, 2 / F) * (1 + settling / (F * t))
        keep = {ME: True}
        for j in frames:
            s = max(
                divide(r_P[j], max(caution * M_P, 0.05 * norm(self.P))),
                divide(r_x[j], max(caution * max(M_x, 0.5 * alpha * M_P), 0.05 * norm(self.x))),
            )
            self.p[j] = 1 / (1 + math.exp(min(700, -3 * (4 - s))))
            keep[j] = coins[j] < self.p[j]
        pulls = []
        for z, (r, M, _) in enumerate(spreads):
            b = {j: keep[j] * w(2 * M, r[j]) for j in D[z]}
            for j in D[z]:
                self.E[z][j] = 0.98 * self.E[z][j] + 0.02 * b[j] * D[z][j]
            r2, M2, n = self.spread({j: self.E[z][j] for j in D[z]}, merging=True)
            a = {j: b[j] * w(max(0.75, 2 / F) * M2, r2[j]) / n[j] for j in D[z]}
            pulls.append(mix(a | {ME: 1.0}, D[z]))
        if self.local_steps:
            self.x = self.probe = self.x + pulls[0] - alpha * (self.m + pulls[1])
            self.P = 0.999 * (self.P + pulls[1])
            return
        restraint = w(2 * (max(1, 2 / F) * M_P + norm(self.P) / min(t, 1000)), norm(self.m)) if M_P else 1
        y = restraint * self.m + pulls[1]
        self.x = self.x + pulls[0] - alpha * y
        self.P = 0.999 * (self.P + y)
        self.probe = self.x - 0.75 * min(1, t / 600) * alpha * min(8, divide(M_P, norm(self.m))) * self.m
