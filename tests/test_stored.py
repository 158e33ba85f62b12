"""What a release pickled opens whole, and gives that release's answers."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from sklearn.exceptions import InconsistentVersionWarning

import ridgekit as rk
import stored
from problems import assert_close

FIXTURES = sorted((Path(__file__).parent / "fixtures").glob("*/*.pickle"))

# A multi-label classifier holds one of scikit-learn's own objects.
pytestmark = pytest.mark.filterwarnings(
    f"ignore::{InconsistentVersionWarning.__module__}.{InconsistentVersionWarning.__name__}"
)


def assert_answers(pickled, name, answers):
    questions = stored.OBJECTS[name][1]
    for question, expected in answers.items():
        found = questions[question](pickle.loads(pickled))
        assert type(found) is type(expected), question
        assert np.asarray(found).dtype == np.asarray(expected).dtype, question
        if np.asarray(expected).dtype.kind == "f":
            assert_close(found, expected, 1e-7 if np.asarray(found).itemsize == 4 else 1e-11)
        else:
            np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_released_pickle_gives_its_answers(isa, path):
    pickled, answers = pickle.loads(path.read_bytes())
    assert_answers(pickled, path.stem, answers)
    again = pickle.dumps(pickle.loads(pickled))
    assert_answers(again, path.stem, answers)
    assert b"ridgekit._" not in again


def test_a_released_file_of_a_decayed_accumulator_opens():
    folder = Path(__file__).parent / "fixtures" / "2"
    rows = rk.Accumulator.load(folder / "accumulator-decayed.npz")
    answers = pickle.loads((folder / "accumulator-decayed.pickle").read_bytes())[1]
    assert_answers(pickle.dumps(rows), "accumulator-decayed", answers)


def test_released_results_make_frames():
    for path in FIXTURES:
        assert_frame(pickle.loads(pickle.loads(path.read_bytes())[0]))


def assert_frame(result):
    if isinstance(result, rk.Fit | rk.BatchFit | rk.GroupFit | rk.RollingFit):
        frame = result.to_frame()
        is_intercept = frame.term == "intercept"
        np.testing.assert_array_equal(frame.estimate[~is_intercept], result.coef.ravel())
        assert is_intercept.any() == np.nan_to_num(result.intercept).any()
    elif isinstance(result, rk.CrossValidation):
        np.testing.assert_array_equal(result.to_frame().estimate, result.errors.ravel())


def test_every_public_class_has_a_fixture():
    covered = {type(pickle.loads(pickle.loads(path.read_bytes())[0])) for path in FIXTURES}
    classes = {value for name in rk.__all__ if isinstance(value := getattr(rk, name), type)}
    assert classes - covered == {rk.Status, rk.RankWarning, rk.ConvergenceWarning}
