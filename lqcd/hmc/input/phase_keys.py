"""The solver of each phase of a monomial: its heatbath, its force and its accept step."""

from dataclasses import replace
from typing import Any

from lqcd.errors import InputError
from lqcd.hmc.actions.monomials import MOST_HISTORY
from lqcd.hmc.settings import ACCEPTANCE, DERIVATIVE, HEATBATH, Determinant, Rational
from lqcd.solving.preparing import METHODS
from lqcd.tmlqcd.defaults import ACCEPTANCE_PRECISION, FORCE_PRECISION
from lqcd.tmlqcd.sections import Section
from lqcd.tmlqcd.settings import Solver
from lqcd.tmlqcd.solver_keys import SOLVER_KEYS, Defaults, SolveKeys

_OPTION_PREFIX = "solver."  # such a key sets one of the solver's own options, as `lqcd-solve --set` does
_FORCE_KEY = "ForcePrecision", FORCE_PRECISION
_ACCEPTANCE_KEY = "AcceptancePrecision", ACCEPTANCE_PRECISION


def read_solvers(section: Section, action: Determinant | Rational, defaults: Defaults) -> dict[str, Solver]:
    """The solver of each phase in which the monomial solves. Keys that affect none are left unused."""
    phases, shifted = [HEATBATH, DERIVATIVE, ACCEPTANCE], isinstance(action, Rational)
    if isinstance(action, Determinant) and action.denominator is None:
        phases.remove(HEATBATH)
    if isinstance(action, Rational) and action.factors is None:
        phases.remove(DERIVATIVE)
    if shifted and not action.quarks.doublet and not section.has("Solver"):
        section.note("Solver", "makes it cgmms; tmLQCD would abort")
    effective: set[str] = set()
    solvers = {}
    for phase in phases:
        precision = _FORCE_KEY if phase == DERIVATIVE else _ACCEPTANCE_KEY
        solvers[phase] = SolveKeys(section, effective, phase == HEATBATH, shifted).read(defaults, *precision)
    if shifted:
        effective.add("MultigridShifts")
        allowed = section.flag("MultigridShifts", True)
        solvers = {phase: replace(each, multigrid_shifts=allowed) for phase, each in solvers.items()}
    else:
        effective.add("CSGHistory")
        history = section.integer("CSGHistory", 0, 0, MOST_HISTORY)
        solvers[DERIVATIVE] = replace(solvers[DERIVATIVE], history=history)
    section.leave_unused(*(key for key in SOLVER_KEYS if key not in effective))
    return _with_own_options(section, solvers)


def _with_own_options(section: Section, solvers: dict[str, Solver]) -> dict[str, Solver]:
    """They apply to each phase that has the monomial's method, which a heatbath need not have."""
    if not (keys := section.keys_from(_OPTION_PREFIX)):
        return solvers
    given, method = (
        {key.removeprefix(_OPTION_PREFIX): section.text(key, "") for key in keys},
        solvers[ACCEPTANCE],
    )
    if "tol" in given:
        raise section.error(
            f"{_OPTION_PREFIX}tol", "follows from ForcePrecision and AcceptancePrecision: set those"
        )
    try:
        return solvers | {
            phase: replace(solver, options=METHODS.build(solver.options, given))
            for phase, solver in solvers.items()
            if type(solver.options) is type(method.options)
        }
    except InputError as error:
        raise section.error(keys[-1], f"cannot be used: {error}") from None


def describe_solvers(solvers: dict[str, Solver]) -> dict[str, Any]:
    """The resolved settings by lower-case key. The heatbath's are listed only where they differ."""
    usual = _described(solvers[ACCEPTANCE])
    if HEATBATH in solvers:
        heatbath = _described(solvers[HEATBATH])
        usual |= {f"hb_{key}": own for key, own in heatbath.items() if own != usual.get(key)}
        if "solver" in usual and "solver" not in heatbath:
            usual["hb_solver"] = "cg"
    if not solvers[ACCEPTANCE].multigrid_shifts:
        usual["multigridshifts"] = False
    if DERIVATIVE in solvers and solvers[DERIVATIVE].history:
        usual["csghistory"] = solvers[DERIVATIVE].history
    return usual | ({"forceprecision": solvers[DERIVATIVE].squared_residual} if DERIVATIVE in solvers else {})


def _described(solver: Solver) -> dict[str, Any]:
    options, name = METHODS.options_of(solver.options), METHODS.name_of(solver.options)
    keys = {"updates": "reliableupdates", "delta": "reliabledelta", "maxiter": "maxsolveriterations"}
    described = {keys.get(option, option): value for option, value in options.items() if option != "tol"}
    return (
        described
        | {"acceptanceprecision": solver.squared_residual}
        | ({} if name == "cg" else {"solver": name})
    )
