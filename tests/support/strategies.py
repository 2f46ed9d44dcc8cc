"""Random spaces and data for the property tests."""

import numpy as np
from hypothesis import strategies as st

from rollcast_common.data.contract import Contract
from rollcast_common.data.spaces import Leaf, LeafKind, Spaces, Spec

DTYPES = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 float32 float64".split()  # noqa: SIM905
dtypes = st.sampled_from(DTYPES).map(np.dtype)
shapes = st.lists(st.integers(1, 3), max_size=3).map(tuple)
randoms = st.integers(0, 2**32).map(np.random.default_rng)


def box_leaf(name, shape=(), dtype="float32", stack=0):
    return Leaf(name, np.dtype(dtype), shape, LeafKind.BOX, (-np.inf,), (np.inf,), stack)


def choice_leaf(name, count):
    return Leaf(name, np.dtype("int64"), (), LeafKind.DISCRETE, (0.0,), (count - 1.0,))


@st.composite
def contracts(draw):
    def several(make, least=0):
        return tuple(make(index) for index in range(draw(st.integers(least, 2))))

    def observation(index):
        return box_leaf(f"observation/{index}", draw(shapes), draw(dtypes), draw(st.integers(0, 3)))

    action = (choice_leaf("action/a", 3), *several(lambda i: box_leaf(f"action/{i}", draw(shapes))))
    return Contract(
        Spaces(several(observation, 1), action, draw(st.booleans())),
        several(lambda index: Spec(f"state/{index}", draw(dtypes), draw(shapes))),
        several(lambda index: Spec(f"extra/{index}", draw(dtypes), draw(shapes))),
        draw(st.integers(0, 3)),
        draw(st.integers(0, 3)),
    )


def scramble(array, random):
    """Fills an array with arbitrary bits, NaNs among them."""
    top = 2 if array.dtype == bool else 256
    array.reshape(-1).view(np.uint8)[:] = random.integers(top, size=array.nbytes)
    return array


def box(*shape, name="observation", dtype=np.float32, high=1):
    return Leaf(name, np.dtype(dtype), shape, LeafKind.BOX, (0,), (high,))


def choice(count, name="action", shape=(), low=0, stack=0):
    return Leaf(
        name, np.dtype(np.int64), shape, LeafKind.DISCRETE, (low,), (low + count - 1,), stack
    )
