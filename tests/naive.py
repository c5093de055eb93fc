"""The penalised model and the papers' equations written out, as a check on the fast code.

The papers' have n × n kernels, and their bases are p × d. The model's also take complex parameters,
so that they can be differentiated by a complex step.
"""

import numpy as np
from numpy.polynomial import Chebyshev


def chebyshev_products(basis, indices):
    """(functions, n), at indices (d, n)."""
    v = (indices - basis.centre[:, None]) / basis.scale[:, None]
    t = v / np.sqrt(1 + v**2)
    products = np.ones((len(basis), indices.shape[1]), t.dtype)
    for product, degrees in zip(products, basis.degrees, strict=True):
        for axis in np.flatnonzero(degrees):
            j = degrees[axis]
            product *= Chebyshev.basis(j)(t[axis]) - basis.means[axis, j - 1]
    return products


def flattened(point):
    return np.append(point.coefficients, point.directions)


def predictor(theta, point, rows):
    """η (k, n) = m(Wx) + γ'z + offset, for parameters laid out like those of `point`."""
    coefficients, directions = np.split(theta, [point.coefficients.size])
    indices = directions.reshape(point.directions.shape) @ rows.x
    terms = [np.ones(len(rows)), rows.z, indices, chebyshev_products(point.basis, indices)]
    eta = coefficients.reshape(point.coefficients.shape) @ np.vstack(terms)
    return eta if rows.offset is None else eta + rows.offset


def half_deviances(family, y, eta):
    """(k or 1, n) minus the log likelihood, up to terms in y alone."""
    if family == "multinomial":
        eta = eta - eta.mean(axis=0)
        return (np.log(np.exp(eta).sum(axis=0)) - (y * eta).sum(axis=0))[None]
    if family == "gaussian":
        return eta**2 / 2 - y * eta
    return (np.exp(eta) if family == "poisson" else np.log(1 + np.exp(eta))) - y * eta


def row_losses(theta, point, rows, likelihood):
    """(n,) half of each row's weighted deviance, up to terms in y alone."""
    losses = half_deviances(likelihood.family.name, rows.y, predictor(theta, point, rows))
    return (likelihood.precision[: len(losses)] * losses).sum(axis=0) * rows.weight


def gaussian_kernel(u, bandwidth):
    """On each index as the manual defines it: in robust standard deviations, and warped."""
    u = u - np.median(u, axis=0)
    u = u / (np.abs(u).mean(axis=0) * np.sqrt(np.pi / 2))
    u = u / np.sqrt(1 + (u / 3.5) ** 2)
    return np.exp(-np.square(u[:, None] - u).sum(axis=2) / (2 * bandwidth**2))


def local_plane(u, y, centre, weights, ridge=1e-9):
    design = np.column_stack([np.ones(len(u)), u - centre])
    penalty = np.diag(np.append(0, np.broadcast_to(ridge, u.shape[1])))
    solution = np.linalg.solve(design.T * weights @ design + penalty, design.T * weights @ y)
    return solution[0], solution[1:]


def row_terms(X, y, u, w, kernel, ridges=None):
    """Zhu, Xu and Zhu (3.1): residuals, gradients and centred features, each row left out."""
    residuals, gradients, centred = [], [], []
    for i in range(len(X)):
        weights = kernel[i] * w * (np.arange(len(X)) != i)
        level, slope = local_plane(u, y, u[i], weights, 1e-9 if ridges is None else ridges[i])
        residuals.append(y[i] - level)
        gradients.append(slope)
        centred.append(X[i] - weights @ X / weights.sum())
    return np.array(residuals), np.array(gradients), np.array(centred)


def orthonormal(matrix):
    values, vectors = np.linalg.eigh(matrix.T @ matrix)
    return matrix @ vectors / np.sqrt(values) @ vectors.T


def newton(X, y, w, start, bandwidth, machines=1, rounds=8):
    """Algorithm 1 with the summed Hessian: the top d × d block of β is the identity."""
    d = start.shape[1]
    beta = start @ np.linalg.inv(start[:d])
    for _ in range(rounds):
        # The kernel is round in uncorrelated indices, as ours is.
        white = np.linalg.inv(np.linalg.cholesky(np.atleast_2d(np.cov((X @ beta).T)))).T
        score, hessian = 0, 0
        for rows in np.array_split(np.arange(len(X)), machines):
            u = X[rows] @ beta
            r, g, centred = row_terms(
                X[rows], y[rows], u, w[rows], gaussian_kernel(u @ white, bandwidth)
            )
            design = np.array([np.kron(slope, x[d:]) for slope, x in zip(g, centred, strict=True)])
            score, hessian = score + design.T @ (w[rows] * r), hessian + design.T * w[rows] @ design
        beta = beta + np.vstack(
            [np.zeros((d, d)), np.linalg.solve(hessian, score).reshape(d, -1).T]
        )
    return beta


def cayley(beta, gradient, tau):
    """Equation (5.2), with its p × p inverse."""
    skew, identity = gradient @ beta.T - beta @ gradient.T, np.eye(len(beta))
    return np.linalg.solve(identity + tau * skew / 2, (identity - tau * skew / 2) @ beta)


def mave_sums(X, y, beta, bandwidth):
    """Ma, Jiang and Ku (23) and (27), without the terms in ρ."""
    u = X @ beta
    kernel, G, H = gaussian_kernel(u, bandwidth), 0, 0
    for j, weights in enumerate(kernel / kernel.sum(axis=1, keepdims=True)):
        level, slope = local_plane(u, y, u[j], weights)
        offsets = X - X[j]
        G = G + np.kron(slope, weights * (y - level) @ offsets)
        H = H + np.kron(np.outer(slope, slope), offsets.T * weights @ offsets)
    return G, H


def mave_admm(X, y, start, bandwidth, rho=1.0, rounds=25, multiplier_sign=1):
    """Their algorithm 1. With `multiplier_sign=-1`, (21) is as printed."""
    (p, d), B = start.shape, orthonormal(start)
    A, theta = B, np.zeros_like(B)
    for _ in range(rounds):
        G, H = mave_sums(X, y, A, bandwidth)
        scale = np.trace(H) / len(H)
        right = G / scale + (rho * A + theta).T.ravel()
        B = np.linalg.solve(H / scale + rho * np.eye(p * d), right).reshape(d, p).T
        A = orthonormal(rho * B - theta)
        theta = theta + multiplier_sign * rho * (A - B)
    return A, B


def opg(X, y, start, bandwidth, rounds=6):
    """Xia et al. (2002), refined: kernel on the indices, regression on all of x."""
    beta = orthonormal(start)
    for _ in range(rounds):
        kernel = gaussian_kernel(X @ beta, bandwidth)
        dense = kernel.sum(axis=1) > 2 * X.shape[1]
        slopes = np.array([local_plane(X, y, X[j], kernel[j])[1] for j in np.flatnonzero(dense)])
        beta = np.linalg.eigh(slopes.T @ slopes)[1][:, -beta.shape[1] :]
    return beta
