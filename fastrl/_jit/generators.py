"""The generator that users' compiled functions get. It draws what NumPy draws, and refuses what NumPy refuses.

Numba's own lacks `choice` and `integers(n)`, and checks no parameter: `poisson(nan)` would never return.
"""

from typing import Any

import numpy as np
from numba import types
from numba.core.errors import TypingError
from numba.core.imputils import lower_cast
from numba.core.typeconv import Conversion
from numba.extending import intrinsic, overload, overload_method, register_jitable, register_model
from numba.np.numpy_support import is_nonelike
from numba.np.random.generator_core import NumPyRandomGeneratorTypeModel
from numba.np.random.random_methods import buffered_bounded_lemire_uint32

from .inlining import INLINED


class _Checked(types.NumPyRandomGeneratorType):
    """A subclass, so that other compiled code in the process keeps Numba's own methods."""

    def __init__(self) -> None:
        super().__init__("Generator")
        self.name = "Generator"

    def can_convert_to(self, typing_context: Any, other: Any) -> Any:
        return Conversion.safe if other == types.npy_rng else None


GENERATOR = _Checked()
register_model(_Checked)(NumPyRandomGeneratorTypeModel)
lower_cast(_Checked, types.NumPyRandomGeneratorType)(lambda context, builder, source, target, value: value)


def _same_value(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    context.nrt.incref(builder, signature.return_type, values[0])
    return values[0]


_as_checked = intrinsic(lambda typing_context, rng: (GENERATOR(rng), _same_value))
_unchecked = intrinsic(lambda typing_context, rng: (types.npy_rng(rng), _same_value))


def checked(rng: np.random.Generator) -> np.random.Generator:
    """The generator as a user's function should get it."""
    return rng


overload(checked, jit_options=INLINED, strict=False)(lambda rng: lambda rng: _as_checked(rng))

# Each distribution's parameters, and what they must satisfy. A NaN fails every comparison.
_RULES = {
    "beta": ("a, b", "a > 0 and b > 0"),
    "binomial": ("n, p", "0 <= n < 9.2e18 and n % 1 == 0 and 0 <= p <= 1"),
    "chisquare": ("df", "df > 0"),
    "exponential": ("scale=1.0", "scale >= 0"),
    "f": ("dfnum, dfden", "dfnum > 0 and dfden > 0"),
    "gamma": ("shape, scale=1.0", "shape >= 0 and scale >= 0"),
    "geometric": ("p", "0 < p <= 1"),
    "laplace": ("loc=0.0, scale=1.0", "scale >= 0"),
    "logistic": ("loc=0.0, scale=1.0", "scale >= 0"),
    "lognormal": ("mean=0.0, sigma=1.0", "sigma >= 0"),
    "logseries": ("p", "0 <= p < 1"),
    "negative_binomial": ("n, p", "n > 0 and 0 < p <= 1 and n / p < 1e17"),
    "noncentral_chisquare": ("df, nonc", "df > 0 and nonc >= 0"),
    "noncentral_f": ("dfnum, dfden, nonc", "dfnum > 0 and dfden > 0 and nonc >= 0"),
    "normal": ("loc=0.0, scale=1.0", "scale >= 0"),
    "pareto": ("a", "a > 0"),
    "poisson": ("lam=1.0", "0 <= lam < 9.2e18"),
    "power": ("a", "a > 0"),
    "rayleigh": ("scale=1.0", "scale >= 0"),
    "standard_gamma": ("shape", "shape >= 0"),
    "standard_t": ("df", "df > 0"),
    "triangular": ("left, mode, right", "left <= mode <= right and left < right"),
    "uniform": ("low=0.0, high=1.0", "low <= high"),
    "wald": ("mean, scale", "mean > 0 and scale > 0"),
    "weibull": ("a", "a >= 0"),
    "zipf": ("a", "a > 1"),
}
# Numba matches keywords against a real signature, so each method is written out from this.
_METHOD = """
def choose(rng, {parameters}, size=None):
    def {name}(rng, {parameters}, size=None):
        if not ({rule}):
            raise ValueError("rng.{name} needs {rule}")
        return unchecked(rng).{name}({arguments}, size)
    return {name}
"""


def _add_method(name: str, parameters: str, rule: str) -> None:
    arguments = ", ".join(parameter.partition("=")[0] for parameter in parameters.split(", "))
    namespace = {"unchecked": _unchecked, "__name__": __name__}
    exec(_METHOD.format(name=name, parameters=parameters, rule=rule, arguments=arguments), namespace)
    overload_method(_Checked, name)(namespace["choose"])


for _name, _rule in _RULES.items():
    _add_method(_name, *_rule)


@register_jitable
def _between(rng: Any, low: int, high: int) -> int:
    """One of low to high - 1. Numba's own `integers` would allocate an array for it."""
    if low >= high:
        raise ValueError("rng.integers needs low < high")
    last = np.uint64(high) - np.uint64(low) - np.uint64(1)
    if last >= 0xFFFFFFFF:
        return _unchecked(rng).integers(low, high)
    return low + int(np.int64(buffered_bounded_lemire_uint32(rng.bit_generator, last))) if last else low


@overload_method(_Checked, "integers", strict=False)
def _integers(
    rng: Any, low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64, endpoint: Any = False
) -> Any:
    from_zero, single = is_nonelike(high), is_nonelike(size) and not isinstance(dtype, types.DTypeSpec)
    bounds = register_jitable(
        (lambda low, high: (0, int(low))) if from_zero else lambda low, high: (int(low), int(high))
    )

    def one(
        rng: Any, low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64, endpoint: Any = False
    ) -> Any:
        first, stop = bounds(low, high)
        return _between(rng, first, stop + endpoint)

    def many(
        rng: Any, low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64, endpoint: Any = False
    ) -> Any:
        first, stop = bounds(low, high)
        return _unchecked(rng).integers(first, stop, size, dtype, endpoint)

    return one if single else many


@register_jitable
def _pick(rng: Any, n: int, p: Any) -> int:
    """An index below `n`. As in NumPy, it is the first whose running share of `p` exceeds one uniform draw."""
    if n < 1:
        raise ValueError("rng.choice needs something to choose from")
    if p is None:
        return _between(rng, 0, n)
    total, smallest = 0.0, 0.0
    for prob in p:
        total, smallest = total + prob, min(smallest, prob)
    if len(p) != n or smallest < 0 or not abs(total - 1) <= 1e-6:
        raise ValueError("rng.choice needs p to hold a probability for each choice, and to sum to 1")
    draw, index, share = rng.random(), 0, 0.0
    for prob in p:
        share += prob
        index += share / total <= draw
    return index


@overload_method(_Checked, "choice", strict=False)
def _choice(rng: Any, a: Any, size: Any = None, replace: Any = True, p: Any = None) -> Any:
    if not is_nonelike(size):
        raise TypingError("a compiled rng.choice draws one item: call it in a loop, or use rng.permutation")
    if isinstance(a, types.Integer):
        return lambda rng, a, size=None, replace=True, p=None: _pick(rng, a, p)
    return lambda rng, a, size=None, replace=True, p=None: a[_pick(rng, len(a), p)]
