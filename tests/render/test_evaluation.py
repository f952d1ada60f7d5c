import numpy as np
import pytest

from graphnet.render.evaluation import calibration_points, precision_recall_points

sklearn_metrics = pytest.importorskip("sklearn.metrics")
sklearn_calibration = pytest.importorskip("sklearn.calibration")

CHANCES = np.random.default_rng(0).beta(1, 4, 500).round(2)  # with ties, and empty tenths
TRUTH = np.random.default_rng(1).random(500) < CHANCES


def test_the_precision_recall_curve_is_scikit_learns():
    precision, recall, _ = sklearn_metrics.precision_recall_curve(TRUTH, CHANCES)
    expected = recall[-2::-1], precision[-2::-1]
    np.testing.assert_allclose(precision_recall_points(TRUTH, CHANCES), expected)


def test_the_calibration_curve_is_scikit_learns():
    stated, observed, counts = calibration_points(TRUTH, CHANCES)
    expected = sklearn_calibration.calibration_curve(TRUTH, CHANCES, n_bins=10)
    np.testing.assert_allclose((observed, stated), expected)
    assert counts.sum() == 500
