import itertools

import numpy as np
import pytest

from kerrlink import InputError
from kerrlink.network.traffic.hidden_markov import HiddenMarkovModel, fit_baum_welch

OBSERVATIONS = np.array([2, 0, 3, 3, 1, 0, 2])


def make_random_model(seed, state_count=3, category_count=4):
    rng = np.random.default_rng(seed)
    states, categories = np.ones(state_count), np.ones(category_count)
    return HiddenMarkovModel(
        rng.dirichlet(states), rng.dirichlet(states, state_count), rng.dirichlet(categories, state_count)
    )


def enumerate_paths(model, observations):
    """Return every state path, one-hot and shaped (paths, n, states), its posterior, and the likelihood."""
    state_count = len(model.initial)
    paths = np.array(list(itertools.product(range(state_count), repeat=len(observations))))
    joint = model.initial[paths[:, 0]] * model.transition[paths[:, :-1], paths[:, 1:]].prod(axis=1)
    joint *= model.emission[paths, observations].prod(axis=1)
    return np.eye(state_count)[paths], joint / joint.sum(), joint.sum()


def sample_observations(model, count, seed):
    rng, probabilities, observations = np.random.default_rng(seed), model.initial, []
    for state_draw, category_draw in rng.random((count, 2)):
        state = np.searchsorted(probabilities.cumsum(), state_draw)
        observations.append(np.searchsorted(model.emission[state].cumsum(), category_draw))
        probabilities = model.transition[state]
    return np.array(observations)


@pytest.mark.parametrize("length", [1, 2, 7])
@pytest.mark.parametrize("seed", range(3))
def test_inference_matches_path_enumeration(seed, length):
    model, observations = make_random_model(seed), OBSERVATIONS[:length]
    paths, posterior, likelihood = enumerate_paths(model, observations)
    assert model.compute_log_likelihood(observations) == pytest.approx(np.log(likelihood), rel=1e-12)
    assert model.smooth_states(observations) == pytest.approx(np.einsum("p,pti->ti", posterior, paths), abs=1e-12)
    for index, actual in enumerate(model.filter_states(observations)):
        paths, posterior, _ = enumerate_paths(model, observations[: index + 1])
        assert actual == pytest.approx(posterior @ paths[:, -1], abs=1e-12)


@pytest.mark.parametrize("seed", range(3))
def test_reestimate_parameters_matches_counts_from_path_enumeration(seed):
    model = make_random_model(seed)
    paths, posterior, _ = enumerate_paths(model, OBSERVATIONS)
    transitions = np.einsum("p,pti,ptj->ij", posterior, paths[:, :-1], paths[:, 1:])
    emissions = np.einsum("p,pti,tk->ik", posterior, paths, np.eye(4)[OBSERVATIONS])
    actual, _ = model.reestimate_parameters(OBSERVATIONS)
    assert actual.initial == pytest.approx(posterior @ paths[:, 0], abs=1e-12)
    assert actual.transition == pytest.approx(transitions / transitions.sum(axis=1, keepdims=True), abs=1e-12)
    assert actual.emission == pytest.approx(emissions / emissions.sum(axis=1, keepdims=True), abs=1e-12)


def test_reestimate_parameters_increases_likelihood_monotonically():
    observations, model, log_likelihoods = sample_observations(make_random_model(0), 2000, 1), make_random_model(2), []
    for _ in range(50):
        model, log_likelihood = model.reestimate_parameters(observations)
        log_likelihoods.append(log_likelihood)
    assert np.diff(log_likelihoods).min() > 0


def test_fit_baum_welch_recovers_known_parameters():
    expected = HiddenMarkovModel(
        np.array([1.0, 0]), np.array([[0.97, 0.03], [0.1, 0.9]]), np.array([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]])
    )
    start = HiddenMarkovModel(
        np.full(2, 0.5), np.array([[0.7, 0.3], [0.3, 0.7]]), np.array([[0.4, 0.3, 0.3], [0.3, 0.3, 0.4]])
    )
    actual = fit_baum_welch(start, sample_observations(expected, 50_000, seed=0))
    assert actual.transition == pytest.approx(expected.transition, abs=0.01)
    assert actual.emission == pytest.approx(expected.emission, abs=0.02)


def test_unreachable_state_stays_finite_in_a_long_sequence():
    model = HiddenMarkovModel(np.array([1.0, 0]), np.eye(2), np.array([[0.01, 0.99], [0.9, 0.1]]))
    observations = np.zeros(10_000, int)
    assert model.compute_log_likelihood(observations) == pytest.approx(10_000 * np.log(0.01))
    assert np.allclose(model.smooth_states(observations), [1, 0])
    assert fit_baum_welch(model, observations).emission == pytest.approx(np.array([[1, 0], [0.9, 0.1]]))


@pytest.mark.parametrize(
    ("observations", "message"),
    [([], "at least one"), ([0, 2], "0 to 1"), ([-1], "0 to 1"), ([0, 1, 0], r"observations\[1\] is 1")],
)
def test_invalid_observations_raise_input_error(observations, message):
    model = HiddenMarkovModel(np.ones(1), np.ones((1, 1)), np.array([[1.0, 0]]))
    with pytest.raises(InputError, match=message):
        model.filter_states(np.array(observations, int))
