"""The interface of each compiled module, `_ridgekit_<instruction set>`."""

from ._arrays import Array, Floats
from ._inputs import Data
from ._model import Model
from ._results import Solution

instruction_set: str
lanes: int
eigen_version: tuple[int, int, int]

def thread_limit() -> int: ...
def set_work_per_thread(work: float, /) -> float: ...
def solve_plain(
    x: object, y: object, alpha: object, weights: object, fit_intercept: object, /
) -> Solution | None: ...
def solve(data: Data, model: Model, /) -> Solution: ...
def predict(x: Array, coef: Floats, intercept: Floats, allow_nan: bool, out: Floats, /) -> None: ...
