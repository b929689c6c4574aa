"""Answers the requests of the table `scholar`. Each model gives one number by which to compare it."""

import os
import time
import warnings

import jax
import jax.extend
from peer import decode, serve
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import NearestNeighbors
from turns import turn

warnings.simplefilter("ignore")


class Session:
    def load(self, x: list, labels: list) -> None:
        self.x, self.labels = decode(*x).copy(), decode(*labels).copy()

    def k_means(self, runs: int = 1) -> float:
        return KMeans(50, n_init=runs, random_state=1).fit(self.x).inertia_ / self.x.size

    def k_means_runs(self) -> float:
        return self.k_means(10)

    def neighbours(self) -> float:
        return float(
            NearestNeighbors(n_neighbors=5).fit(self.x).kneighbors(self.x[:1000])[0].mean()
        )

    def pca(self) -> float:
        return float(PCA(16).fit(self.x).explained_variance_ratio_.sum())

    def linear(self) -> float:
        return float(abs(LinearRegression().fit(self.x, self.labels.astype("f4")).coef_).sum())

    def logistic(self) -> float:
        model = LogisticRegression(C=1 / (2e-4 * len(self.x)), max_iter=20, tol=0)
        return model.fit(self.x, self.labels).score(self.x, self.labels)

    def compile(self, program: str) -> None:
        """Has JAX take Scholar's own algorithm, as StableHLO."""
        backend = jax.extend.backend.get_backend()
        self.executable = backend.compile_and_load(program, backend.devices())
        self.inputs = [jax.device_put(self.x)]

    def in_jax(self) -> float:
        return float(self.executable.execute(self.inputs)[0])

    def jax_temporaries(self) -> int:
        return self.executable.get_compiled_memory_stats().temp_size_in_bytes

    def time(self, model: str, count: int) -> float:
        with turn(os.getpid()):
            start = time.perf_counter()
            for _ in range(count):
                getattr(self, model)()
            return (time.perf_counter() - start) / count


serve(Session())
