"""The histograms behind the metrics of central inference."""

from rollcast_learner.core.stats import Histogram


def test_a_histogram_reports_what_came_since_its_mark():
    histogram = Histogram([1, 2, 4])
    histogram.add(100)
    histogram.mark()
    for value in [1] * 98 + [2, 4]:
        histogram.add(value)
    assert (histogram.counts, histogram.since_mark()) == ([98, 1, 1, 1], {"mean": 1.04, "p99": 2})
