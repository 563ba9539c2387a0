"""Writes scikit-learn's means and variances for TestAgreesWithScikitLearn.

    /usr/bin/python3 sklearn_fixture.py > sklearn.json

Ordinary Kriging is the limit of a Gaussian process whose constant term has a vast variance, and
universal Kriging of one whose linear terms have too.
"""
import json

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, DotProduct

VAST, NOISE, SCALES = 1e7, 0.01, [1.5, 0.8, 3.0]
rng = np.random.default_rng(1)
x = rng.uniform(0, 4, (41, 3)).round(3)
y = (np.sin(2 * x[:, 1]) + x[:, 0] ** 2 / 4 - x[:, 2] / 3 + rng.normal(0, 0.1, len(x))).round(3)
queries = rng.uniform(-1, 5, (12, 3)).round(3)
cases = []
for trend in ConstantKernel(VAST), ConstantKernel(VAST) * DotProduct(1):
    model = GaussianProcessRegressor(trend + RBF(SCALES), alpha=NOISE, optimizer=None).fit(x, y)
    mean, deviation = model.predict(queries, return_std=True)
    cases.append({"means": mean.round(7).tolist(), "variances": (deviation**2).round(7).tolist()})
shape = {"scales": SCALES, "noise": NOISE}
print(json.dumps({"x": x.tolist(), "y": y.tolist(), "queries": queries.tolist(), "shape": shape, "trends": cases}))
