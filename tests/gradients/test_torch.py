"""PyTorch's own checks of derivatives, its sparse tensors, `torch.func` and `torch.compile`."""

from functools import partial
from itertools import product

import pytest
import scipy.sparse as sp

import itersolve
from itersolve import Operator, Solver
from tests.gradients.systems import KINDS, TIGHT, all_on_a_card, assert_close, exact, matrix, on_pattern, sparse_tensor
from tests.judge import line, random_vector
from tests.matrices import shuffled

pytestmark = pytest.mark.filterwarnings("ignore:Sparse:UserWarning", "ignore::DeprecationWarning:torch")
A, b, weights = matrix("nonsymmetric"), random_vector(4), random_vector(4, seed=2)
X, OF_A, OF_B = exact(A, b, weights)


@pytest.fixture
def tensor(torch, place):
    return lambda array, **options: torch.tensor(array, device=place, **options)


def check_to_second_order(torch, function, inputs, forward_mode):
    """Each perturbs one value at a time, so a symmetric matrix does not stay so."""
    assert torch.autograd.gradcheck(function, inputs, check_forward_ad=forward_mode, check_batched_grad=forward_mode)
    # On a GPU, PyTorch's own sums over indices are in no fixed order.
    options = {"fast_mode": True, "nondet_tol": 1e-12, "check_fwd_over_rev": forward_mode}
    assert torch.autograd.gradgradcheck(function, inputs, **options)


@all_on_a_card(
    "kind form",
    [*product(KINDS, ["coo", "dense", "solver"]), *product(KINDS[:2], ["csr"])],
    *product(KINDS, ["solver"]),
    ("symmetric", "csr"),
    ("nonsymmetric", "dense"),
    ("complex", "coo"),
)
def test_gradcheck_and_gradgradcheck(torch, tensor, place, kind, form):
    A = shuffled(matrix(kind, 3)) if form == "coo" else matrix(kind, 3)
    options = TIGHT | {"hermitian": kind == "symmetric" or None}
    solver = Solver(A, device=place, **options)

    def solve(values, b):
        if form == "solver":
            return itersolve.torch.solve(solver, b, values=values)
        return itersolve.torch.solve(values if form == "dense" else sparse_tensor(torch, A, values), b, **options)

    inputs = [
        tensor(v, requires_grad=True) for v in (A.toarray() if form == "dense" else A.data, random_vector(3, A.dtype))
    ]
    check_to_second_order(torch, solve, inputs, forward_mode=form in ("dense", "solver"))


def test_second_derivatives_of_columns(torch, tensor, place):
    solver = Solver(A, device=place, **TIGHT)
    inputs = [tensor(array, requires_grad=True) for array in (A.data, random_vector(36).reshape(4, 9))]

    def solve(values, B):
        return itersolve.torch.solve(solver, B, values=values)

    assert torch.autograd.gradcheck(solve, inputs, fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(solve, inputs, fast_mode=True, nondet_tol=1e-12)


@pytest.mark.parametrize("kind", ["nonsymmetric", "complex"])
@pytest.mark.parametrize("arrange", [sp.csr_array, sp.csc_array, shuffled])
def test_the_gradient_of_a_sparse_tensor_has_its_pattern(torch, tensor, arrange, kind):
    A = matrix(kind)
    (x, of_A, _), given = exact(A, b, weights), arrange(A)
    leaf = sparse_tensor(torch, given, tensor(given.data))
    assert_close(itersolve.torch.solve(leaf, tensor(b)).cpu().numpy(), x)
    loss = (itersolve.torch.solve(leaf.requires_grad_(), tensor(b)) * tensor(weights)).sum().real
    (of_leaf,) = torch.autograd.grad(loss, leaf)
    assert (of_leaf.layout, of_leaf._nnz()) == (leaf.layout, A.nnz)
    assert_close(of_leaf.to_dense().numpy(force=True).conj(), of_A * (A.toarray() != 0))


def test_a_gradient_in_compressed_rows_makes_no_dense_matrix(torch, tensor):
    values = tensor(A.data, requires_grad=True)
    x = itersolve.torch.solve(sparse_tensor(torch, A, 1 * values), tensor(b))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        x.backward(tensor(weights))
    names = {event.name for event in profile.events()}
    assert "itersolve::solve" in names
    assert "aten::to_dense" not in names
    assert_close(values.grad.cpu().numpy(), on_pattern(OF_A, A))


@pytest.mark.parametrize(("form", "kind"), [("coo", "complex"), ("csr", "nonsymmetric"), ("dense", "nonsymmetric")])
def test_hessian_products_pass_through_sparse_arithmetic(torch, tensor, form, kind):
    """`hvp` goes backward three times."""
    A = matrix(kind).asformat("coo" if form == "coo" else "csr")
    indices = tuple(tensor(index).long() for index in A.tocoo().coords)

    def dense(values):
        return values.new_zeros(A.shape).index_put(indices, values)

    def sparse(values):
        return dense(values).to_sparse() if form == "dense" else sparse_tensor(torch, A, values)

    def product(solve, make):
        def loss(values):
            return solve(make(values) * 2 + make(values**2), tensor(b + 0 * A.data[0])).abs().square().sum()

        return torch.autograd.functional.hvp(loss, tensor(A.data), tensor(A.data**2))[1].numpy(force=True)

    assert_close(product(itersolve.torch.solve, sparse), product(torch.linalg.solve, dense))


def test_torch_func(torch, tensor, place):
    solver, values, func = Solver(A, device=place, **TIGHT), tensor(A.data), torch.func
    indices = tuple(tensor(index).long() for index in A.tocoo().coords)

    def ours(values, b):
        return itersolve.torch.solve(solver, b, values=values)

    def dense(values, b):
        return torch.linalg.solve(values.new_zeros(A.shape).index_put(indices, values), b)

    rows, several = tensor(random_vector(8).reshape(2, 4)), torch.stack([values, 2 * values])
    for transformed in [
        lambda solve: func.vmap(solve, (None, 1))(values, rows.T),
        lambda solve: func.vmap(func.grad(lambda v, b: solve(v, b).square().sum()))(several, rows),
        lambda solve: func.jacrev(solve)(values, rows[0]),
        lambda solve: func.jacfwd(solve)(values, rows[0]),
        lambda solve: func.hessian(lambda v: solve(v, rows[0]).square().sum())(values),
    ]:
        assert_close(transformed(ours).cpu().numpy(), transformed(dense).cpu().numpy())
    expected = func.jacrev(func.jacrev(lambda v: dense(v, rows[0]).sum()))(values).cpu().numpy()
    for outer in (func.jacfwd, func.jacrev):
        assert_close(outer(func.jacfwd(lambda v: ours(v, rows[0]).sum()))(values).cpu().numpy(), expected)


@pytest.mark.parametrize("form", ["dense", "solver", "solver's own"])
def test_a_compiled_function_is_one_graph(torch, tensor, place, form):
    """With the default compiler on a GPU. On the CPU that would spend most of a minute in the C++ compiler."""
    other, first = Solver(2 * A, device=place), Solver(A, device=place)

    @torch.compile(fullgraph=True, backend="aot_eager" if place == "cpu" else "inductor")
    def loss(solver, values, b, rtol):
        given = {"values": values} if form == "solver" else {}
        return itersolve.torch.solve(values if form == "dense" else solver, b, rtol=rtol, **given) @ tensor_of_weights

    tensor_of_weights = tensor(weights)
    for solver, factor, rtol in [(first, 1, 1e-10), (other, 2, 1e-11)]:
        values = tensor(factor * (A.toarray() if form == "dense" else A.data), requires_grad=True)
        loss(solver, values, vector := tensor(b, requires_grad=True), rtol).backward()
        assert_close(vector.grad.cpu().numpy(), OF_B / factor)
        if form != "solver's own":
            assert_close(values.grad.cpu().numpy(), (OF_A if form == "dense" else on_pattern(OF_A, A)) / factor**2)


@pytest.mark.parametrize("form", ["csr", "coo", "solver"])
def test_a_compiled_training_step_may_call_backward(torch, tensor, place, form):
    values, vector = tensor(A.data, requires_grad=True), tensor(b, requires_grad=True)
    given = Solver(A, device=place) if form == "solver" else sparse_tensor(torch, A.asformat(form), values)
    keywords, tensor_of_weights = {"values": values} if form == "solver" else {}, tensor(weights)

    @torch.compile(backend="aot_eager")
    def step():
        (itersolve.torch.solve(given, vector, **keywords) @ tensor_of_weights).backward()

    step()
    assert_close(vector.grad.cpu().numpy(), OF_B)
    assert_close(values.grad.cpu().numpy(), on_pattern(OF_A, A))


def test_a_trace_never_takes_a_solve_for_a_constant(torch, tensor, place):
    from torch.fx.experimental.proxy_tensor import make_fx

    solve, vector = partial(itersolve.torch.solve, Solver(A, device=place)), tensor(b, requires_grad=True)
    for trace in (make_fx(lambda b: solve(b)), partial(torch.func.linearize, lambda b: solve(b))):
        with pytest.raises(TypeError, match="cannot trace a solve"):
            trace(tensor(b))
    x = solve(vector)
    pull_back = make_fx(lambda of_x: torch.autograd.grad(x, vector, of_x, retain_graph=True)[0])(tensor(b))
    assert_close(pull_back(tensor(weights)).cpu().numpy(), OF_B)


def test_a_compiled_function_keeps_its_tangents(torch, tensor, place):
    solve, forward_ad = partial(itersolve.torch.solve, Solver(A, device=place)), torch.autograd.forward_ad

    def with_duals(b):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(solve(forward_ad.make_dual(b, b))).tangent

    for function, expected in [
        (with_duals, X),
        (lambda b: torch.func.jvp(solve, (b,), (b,))[1], X),
        (torch.func.grad(lambda b: solve(b) @ b.new_tensor(weights)), OF_B),
    ]:
        assert_close(torch.compile(function, backend="aot_eager")(tensor(b)).cpu().numpy(), expected)


def test_a_set_up_goes_with_the_backward_pass_and_is_made_again_if_it_is_lost(torch, tensor, work):
    dense = tensor(A.toarray(), requires_grad=True)
    x = itersolve.torch.solve(dense, tensor(b))
    assert len(work.solvers) == 1
    x.backward(tensor(weights))
    assert work.alive() == 0
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda copy: copy):
        x = itersolve.torch.solve(dense, tensor(b))
    x.backward(tensor(weights))
    assert_close(dense.grad.cpu().numpy(), 2 * OF_A)


def test_values_that_were_changed_in_place_are_noticed(torch, tensor, place):
    values = tensor(A.data)
    x = itersolve.torch.solve(Solver(A, device=place), tensor(b, requires_grad=True), values=values)
    values *= 2
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        x.sum().backward()


def scaled(i, u, k):
    return k[i] * u[i]


def test_a_tangent_or_a_matvec_is_not_cut_off_from_its_gradient(torch, tensor):
    k = torch.ones(4, dtype=torch.float64, requires_grad=True)
    with pytest.raises(TypeError, match="the result of the matvec requires gradients"):
        itersolve.torch.solve(Operator.from_matvec(lambda x, out: k * torch.as_tensor(x), 4), b)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(TypeError, match=r"args\[0\] has a tangent"):
        Operator(scaled, 4, args=(torch.autograd.forward_ad.make_dual(tensor(b), tensor(b)),))


@pytest.mark.gpu
def test_args_that_come_to_require_gradients_are_refused(torch):
    k = torch.full((4,), 2.0, dtype=torch.float64, device="cuda")
    solver = Solver(Operator(scaled, 4, args=(k,), hermitian=True))
    k.requires_grad_()
    with pytest.raises(TypeError, match=r"args\[0\] requires gradients"):
        itersolve.torch.solve(solver, k.detach())


@pytest.mark.gpu
def test_both_passes_follow_the_current_stream(torch):
    A, b = line(50_000, 4.0), random_vector(50_000)
    solver, x = Solver(A, device="cuda", rtol=1e-12), sp.linalg.spsolve(2 * A, b)
    given, on_device = torch.tensor(A.data, device="cuda", requires_grad=True), torch.tensor(b, device="cuda")

    def late(tensor):
        torch.cuda._sleep(20_000_000)
        return 1 * tensor

    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        found = itersolve.torch.solve(solver, late(on_device), values=late(2 * given))
        found.register_hook(late)
        (found @ on_device).backward()
        assert_close(found.numpy(force=True), x)
        assert_close(given.grad.cpu().numpy(), -2 * x[A.tocoo().row] * x[A.tocoo().col])
