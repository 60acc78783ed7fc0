"""gt-pd-c with dense updates, line by line from docs/consensus-rule.md. Vectors are kept by member."""

import math

import numpy as np
from numpy.linalg import norm

from tests.rules.reference_adaptive import divide, mix, w


class Voter:
    def __init__(self, n, local_steps):
        self.n, self.f, self.retention = n, (n - 1) // 2, 0.9 if local_steps else 0.98
        self.p, self.heard, self.E = dict.fromkeys(range(n), 1.0), dict.fromkeys(range(n), 0), {}
        self.M, self.g, self.settling = 0.0, max(0, (n - 2) // 2), 12 if local_steps else 200

    def scale(self, r, f):
        ordered = sorted(r.values(), reverse=True)
        return ordered[f] if len(ordered) > f else 0.0

    def crowd(self, one, everyone, M):
        one, *others = (w(M, norm(v)) * v for v in (one, *everyone))
        likeness = [max(0, divide(2 * one @ v, one @ one + v @ v)) ** 4 for v in others]
        return max(1, min(self.g, sum(likeness)))

    def spread(self, V, f, crowds):
        anchor = min(V, key=lambda j: sorted(norm(V[j] - v) for v in V.values())[len(V) // 2])
        r, n, p = {j: norm(V[j] - V[anchor]) for j in V}, dict.fromkeys(V, 1), self.p | {anchor: 1.0}
        for h in (1, 0.5, 0.5):
            centre = mix({j: p[j] * w(h * self.scale(r, f), r[j]) / n[j] for j in V}, V)
            R = {j: V[j] - centre for j in V}
            r = {j: norm(R[j]) for j in V}
            if crowds:
                n = {j: self.crowd(R[j], R.values(), self.scale(r, f)) for j in V}
        return r, self.scale(r, f), n

    def ballot(self, t, u, drift, coins):
        r, self.M, _ = self.spread(u, self.f, crowds=False)
        wider = self.scale(r, max(0, self.g - (self.n - len(u))))
        self.M = max(self.M, min(wider, self.scale({j: norm(u[j]) for j in u}, self.f)))
        F, self.u, self.b = max(self.g, 1), u, {j: w(2 * self.M, r[j]) for j in u}
        for j in u:
            s = max(drift[j] / 8, divide(r[j], max(1, 2 / F) * (1 + self.settling / (F * t)) * self.M))
            self.p[j] = 1 / (1 + math.exp(min(700, 3 * (s - 4))))
        r2, M2, n = self.spread({j: self.pull(j, 1) for j in u}, self.g, crowds=True)
        R = max(1.45 * sorted(r2.values())[len(u) // 3], 0.6 * max(1, 2 / F) * M2)
        a = {j: (coins[j] < self.p[j]) * self.b[j] * w(R, r2[j]) / n[j] for j in u}
        return [int(255 * a.get(j, 0)) for j in range(self.n)]

    def pull(self, j, q):
        gain = q * max(1 - self.retention, 1 / max(1, self.heard[j] + q))
        return (1 - gain) * self.E.get(j, 0) + gain * self.b[j] * self.u[j]

    def settle(self, weights):
        for j in self.u:
            q = min(1, weights[j] / max(1, int(255 * self.b[j])))
            self.E[j] = self.pull(j, q)
            self.heard[j] += q


def agreed(ballots, n):
    rows = [*ballots, *[[0] * n] * (2 * ((n - 1) // 2) + 1 - len(ballots))]
    return [sorted(votes)[(len(rows) - 1) // 2] for votes in zip(*rows, strict=True)]


class Model:
    def __init__(self, x, local_steps):
        self.x, self.v, self.local_steps, self.m = x, np.zeros_like(x), local_steps, {}

    def update(self, j, t, alpha, M, local_update):
        if self.local_steps:
            return local_update(self.x)
        if j in self.m:
            ahead = 0.75 * min(1, t / 300) * min(8 * alpha, M / norm(self.m[j]))
            self.m[j] = 0.9 * self.m[j] + 0.1 * local_update(self.x - ahead * self.m[j])
        else:
            self.m[j] = local_update(self.x)
        return alpha * self.m[j]

    def step(self, u, weights):
        mean = sum(weights[j] * u[j] for j in u) / max(255, sum(weights))
        self.v = 0.4 * self.v + mean
        self.x = self.x - (1.3 * (mean + 0.4 * self.v) if self.local_steps else mean)
