"""Random programs that use every primitive, with variables read before and after they are assigned."""

import random

import numpy as np
import scipy.sparse as sp

from itersolve.compiler.bindings import Space
from itersolve.compiler.nodes import Kind
from itersolve.compiler.primitives import dot, maximum, norm, sqrt, where, zeros_like
from itersolve.compiler.state import LaunchOrder, Program, Variables
from itersolve.support.dtypes import INT, REAL
from tests.judge import random_vector
from tests.plans import stored

LONG, SHORT = 13, 5
VECTORS = {"a": LONG, "b": LONG, "c": LONG, "twin": LONG, "u": SHORT, "v": SHORT}
SCALARS = ("alpha", "beta")
ORDER = LaunchOrder(("begin",), "body", ("end",))


def random_program(seed, dtype):
    """Returns the program and its inputs. The body runs up to three times, and may be abandoned."""
    dtype, generator = np.dtype(dtype), np.random.default_rng(seed)
    matrices, spaces = {}, {n: Space(n) for n in (LONG, SHORT)}
    for rows in (LONG, SHORT):
        for columns in (LONG, SHORT):
            values = generator.uniform(-0.4, 0.4, (rows, columns)) * (generator.random((rows, columns)) < 0.5)
            matrices[rows, columns] = stored(values if rows == SHORT else sp.csr_array(values), dtype, spaces=spaces)
    constants = {n: random_vector(n, dtype, seed) / 2 for n in (LONG, SHORT)}

    def begin(state):
        s = Variables(state)
        for name in VECTORS:
            setattr(s, name, getattr(s, f"given_{'a' if name == 'twin' else name}"))
        state.jump("body")

    def body(state):
        s, choose = Variables(state), random.Random(seed)
        made = {LONG: [], SHORT: [], None: []}

        def operand(length):
            if made[length] and choose.random() < 0.4:
                return choose.choice(made[length])
            names = SCALARS if length is None else [name for name in VECTORS if VECTORS[name] == length]
            return getattr(s, choose.choice(names))

        def bounded(value):
            return value / (1 + abs(value))

        def new_value(length):
            x, y, other = operand(length), operand(length), choose.choice((LONG, SHORT))
            forms = [
                lambda: x,
                lambda: x - 0.5 * y,
                lambda: bounded(x * y.conjugate() + operand(None)),
                lambda: where(x.real > 0.123, -y, x / (2 + y * y.conjugate())),
                lambda: sqrt(maximum(abs(x), 0.3)) + y.imag * x,
                lambda: zeros_like(x) + 0.25,
            ]
            if length is None:
                forms += [lambda: bounded(dot(operand(other), operand(other))), lambda: norm(operand(other)) / 4] * 2
            else:
                forms += [lambda: matrices[length, other] @ operand(other)] * 3
                forms += [lambda: matrices[length, other].residual(x, operand(other)), lambda: constants[length] * x]
            return choose.choice(forms)()

        for _ in range(choose.randint(2, 30)):
            name = choose.choice([*VECTORS, *SCALARS, *SCALARS])
            made[VECTORS.get(name)].append(value := new_value(VECTORS.get(name)))
            if choose.random() < 0.7:
                setattr(s, name, value)
                if name == "a" and seed % 2:
                    s.twin = s.a
            if choose.random() < 0.08:
                state.abandon((operand(None).real > 0.211) & (s.count > 0), "end", {"why": choose.randint(1, 99)})
        state.log("trail", s.count, abs(s.alpha))
        s.count = s.count + 1
        state.jump("body", when=s.count < 3)
        state.jump("end")

    def end(state):
        s = Variables(state)
        s.given_a, s.given_b, s.given_u = s.a, s.b - s.twin, s.u

    inputs = {f"given_{name}": random_vector(n, dtype, seed + ord(name[0])) for name, n in VECTORS.items()}
    kinds = {name: Kind(dtype, spaces[len(vector)]) for name, vector in inputs.items()}
    kinds |= dict.fromkeys(SCALARS, Kind(REAL)) | {"count": Kind(INT), "why": Kind(INT)}
    outputs = ("given_a", "given_b", "given_u", "alpha", "count", "why")
    program = Program(dtype, {"begin": begin, "body": body, "end": end}, kinds, outputs, {"trail": 4})
    return program, inputs | {"alpha": 0.7, "beta": -0.4}
