"""Fits scikit-learn's Gaussian process to the samples on stdin, and prints its figures as JSON."""
import json
import sys
import time

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

VAST = 1e6


def main() -> None:
    job = json.load(sys.stdin)
    x, y, queries = (np.array(job[key]) for key in ("x", "y", "queries"))
    mean, spread = x.mean(axis=0), x.std(axis=0)
    kernel = ConstantKernel() * RBF([1.0] * x.shape[1]) + WhiteKernel(0.1)
    start = time.process_time()
    model = GaussianProcessRegressor(kernel, normalize_y=True).fit((x - mean) / spread, y)
    fitted = time.process_time()
    means = [model.predict(query[None], return_std=True)[0][0] for query in (queries - mean) / spread]
    predicted = time.process_time()

    # Ordinary Kriging is the limit of a process whose constant term has a vast variance.
    shape = job["shape"]
    same = GaussianProcessRegressor(ConstantKernel(VAST) + RBF(shape["scales"]), alpha=shape["noise"], optimizer=None)
    same_means, deviations = same.fit(x, y).predict(queries, return_std=True)
    json.dump(
        {
            "fit": fitted - start,
            "predict": (predicted - fitted) / len(queries),
            "means": means,
            "same_means": same_means.tolist(),
            "same_variances": (deviations**2).tolist(),
        },
        sys.stdout,
    )


main()
