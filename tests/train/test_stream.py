"""`fit` on an iterable of batches or single rows."""

import itertools
import weakref

import numpy as np
import pytest

import graphnet as gn
from tests.model.support import DROP, NORM, bits, blobs, build, classifier, line, reloaded, slope


def in_batches(rows):
    x, y = blobs(rows)
    return [(x[at : at + 8], y[at : at + 8]) for at in range(0, rows, 8)]


@pytest.mark.parametrize("rows", [20, 17])
def test_a_list_of_batches_trains_like_the_arrays(rows):
    streamed, whole = build(classifier([NORM, DROP])), build(classifier([NORM, DROP]))
    history = streamed.fit(in_batches(rows), epochs=3, validation=blobs())
    assert history == whole.fit(*blobs(rows), epochs=3, validation=blobs(), shuffle=False)
    assert bits(streamed) == bits(whole)


def test_single_rows_with_weights():
    streamed, whole, (x, y) = build(classifier()), build(classifier()), blobs(10)
    weights = np.linspace(1, 2, 10)
    streamed.fit(zip(x, y, weights, strict=True), epochs=1)
    whole.fit(x, y, row_weights=weights, epochs=1, batch_size=1, shuffle=False)
    assert bits(streamed) == bits(whole)


def test_an_endless_stream_in_constant_memory():
    alive = weakref.WeakValueDictionary()

    def rows():
        for number in itertools.count():
            assert len(alive) <= 3
            x = alive[number] = np.ones((1, 1))
            yield x, 2 * x

    model = build(line())
    assert model.fit(rows(), steps=200).stopped_by == "steps"
    assert slope(model) == pytest.approx(2)


def test_an_iterator_loses_no_batch_between_fits():
    model, batches = build(classifier()), iter(in_batches(40))
    model.fit(batches, steps=2)
    assert len(list(batches)) == 3


@pytest.mark.parametrize("steps", [2, 5])
def test_a_stream_resumes_where_it_was(steps, tmp_path):
    whole, parts = build(classifier([DROP], epochs=3)), build(classifier([DROP], epochs=3))
    expected = whole.fit(in_batches(40)).loss
    parts.fit(in_batches(40), steps=steps)
    parts = reloaded(parts, tmp_path)
    assert parts.fit(in_batches(40)).loss == expected[steps // 5 :]
    assert bits(parts) == bits(whole)


def test_arrays_get_a_whole_epoch_after_a_longer_stream_was_cut_off():
    model = build(classifier())
    model.fit(*blobs(16), epochs=1)
    model.fit(iter(in_batches(40)), steps=4)
    model.fit(*blobs(16), epochs=1)
    assert model.train_state.step == 2 + 4 + 2


def test_running_dry_before_the_last_epoch_is_an_error():
    with pytest.raises(gn.DataError, match="ran dry before epoch 2"):
        build(classifier()).fit(iter(in_batches(16)), epochs=2)


def test_a_model_with_no_targets_tells_rows_from_batches():
    spec = line(lr=0.25) | {"loss": {"op": "mse", "target": "x"}}
    whole, streamed = build(spec), build(spec)
    whole.fit([[1.0], [1.0]], epochs=1)
    streamed.fit([np.ones((3, 1)), np.ones((3, 1))], epochs=1)
    assert (slope(whole), slope(streamed)) == (0.5, 0.75)


@pytest.mark.parametrize(
    ("stream", "options", "message"),
    [
        ([[1.0, 2.0, 3.0, 4.0]], {}, "y is missing"),
        ([(np.full(4, np.nan), 0)], {}, "not a finite number"),
        (in_batches(8), {"batch_size": 4}, "no batch_size"),
        (in_batches(8), {"validation": 0.1}, "pass a pair"),
    ],
)
def test_bad_streams(stream, options, message):
    with pytest.raises(gn.DataError, match=message):
        build(classifier()).fit(stream, **options)
