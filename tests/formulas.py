"""The poolers as their papers write them, in double precision and with no thought for speed."""

import numpy as np


def mixture(tiles, dimension, count=16, seed=0, spread=1.0):
    """A bag, [N, D], whose tiles lie about its prototypes, [C, D]."""
    random = np.random.default_rng(seed)
    prototypes = spread * random.normal(size=(count, dimension))
    bag = prototypes[random.integers(count, size=tiles)] + random.normal(size=(tiles, dimension))
    return bag.astype(np.float32), prototypes.astype(np.float32)


def panther(bag, prototypes, steps=1, tau=0.001, epsilon=0.1):
    """The flat vector, and the last responsibilities."""
    x, m = bag.astype(np.float64), prototypes.astype(np.float64)
    pi, mu, sigma = np.full(len(m), 1 / len(m)), m, np.full_like(m, epsilon)
    for _ in range(steps):
        terms = [(np.log(2 * np.pi * s) + (x - u) ** 2 / s).sum(1) for u, s in zip(mu, sigma, strict=True)]
        logs = np.log(pi) - 0.5 * np.transpose(terms)
        q = np.exp(logs - np.logaddexp.reduce(logs, axis=1, keepdims=True))
        n = q.sum(0)[:, None] + tau
        pi, mu = n[:, 0] / n.sum(), (q.T @ x + tau * m) / n
        about_mu = np.array([weights @ (x - u) ** 2 for weights, u in zip(q.T, mu, strict=True)])
        sigma = (about_mu + tau * (epsilon + (m - mu) ** 2)) / n
    return np.concatenate([pi, mu.ravel(), sigma.ravel()]), q


def distances(bag, prototypes):
    return np.transpose([np.linalg.norm(bag.astype(np.float64) - m, axis=1) for m in prototypes])


def protocount(bag, prototypes):
    counts = np.bincount(distances(bag, prototypes).argmin(1), minlength=len(prototypes))
    return counts / np.linalg.norm(counts)


def h2t(bag, prototypes):
    x, m = (rows / np.linalg.norm(rows.astype(np.float64), axis=1, keepdims=True) for rows in (bag, prototypes))
    nearest = distances(x, m).argmin(1)
    return np.concatenate([x[nearest == c].mean(0) if c in nearest else 0 * m[c] for c in range(len(m))])


def transport(bag, prototypes, epsilon=0.1, steps=100):
    """Every step is in the log domain."""
    kernel, v = -distances(bag, prototypes) / epsilon, np.zeros(len(prototypes))
    for _ in range(steps):
        u = np.log(len(prototypes) / len(bag)) - np.logaddexp.reduce(kernel + v, axis=1, keepdims=True)
        v = -np.logaddexp.reduce(kernel + u, axis=0)
    return (np.exp(u + kernel + v).T @ bag).ravel()
