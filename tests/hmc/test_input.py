import re
from pathlib import Path

import pytest
import support
from hmc.inputs import FOUR_FLAVOURS, block, settings_of, text
from hypothesis import given
from hypothesis import strategies as st

from lqcd import InputError
from lqcd.geometry.lattice import Lattice
from lqcd.hmc.input.reader import read_settings
from lqcd.hmc.integrators import Integrator, TwoMN
from lqcd.multigrid.solver import Multigrid
from lqcd.tmlqcd.syntax import read_input

QUDA = "BeginExternalInverter QUDA\n  {}\nEndExternalInverter\n"
MG = {"Solver": "mg"}


def solvers(content):
    return {monomial.name: monomial.solvers for monomial in settings_of(content).monomials}


def test_the_defaults_are_those_of_tmlqcd():
    settings = settings_of(
        "BeginMonomial CLOVERDET\nkappa = 0.1\nEndMonomial\n"
        "BeginIntegrator\nIntegrationSteps0 = 3\nEndIntegrator"
    )
    assert (settings.lattice.dims, settings.start, settings.trajectories) == ((4, 4, 4, 4), "cold", 1)
    assert settings.integrator == Integrator([TwoMN(3, 0.1938)], 1)
    assert settings_of(text(wilson={"Timescale": None})).physics["wilson.timescale"] == 1
    (monomial,) = settings.monomials
    quarks, force, acceptance = monomial.action.quarks, *monomial.solvers.values()
    assert (quarks.theta_t, quarks.rho, quarks.two_kappa_mu, quarks.csw) == (0, 0, 0, 0)
    assert (force.squared_residual, acceptance.squared_residual, force.relative) == (1e-7, 1e-16, False)
    assert (force.options.precision, force.options.maxiter, force.options.pipeline) == ("double", 5000, 0)


@pytest.mark.parametrize("name", ["twisted-mass", "twisted-clover", "doublet", "single-flavour"])
def test_the_committed_inputs_are_the_reference_ones(name):
    paths = (support.ROOT / f"runs/hmc/{name}.input", support.shared(f"hmc/{name}.input"))
    ours, theirs = (read_settings(read_input(path)) for path in paths)
    assert (ours.physics, ours.tuning) == (theirs.physics, theirs.tuning)


def test_a_monomial_overrides_the_global_pipeline_and_its_heatbath_overrides_the_monomial():
    light = {"Pipeline": 2, "Recurrence": "meurant", "UseSloppyPrecision": "half", "MaxSolverIterations": 70}
    light |= {
        "HB_Solver": "cg",
        "HB_Pipeline": 0,
        "HB_UseSloppyPrecision": "float",
        "HB_MaxSolverIterations": 80,
    }
    light |= {"HB_AcceptancePrecision": 1e-10, "ReliableUpdates": "delta", "ReliableDelta": 0.2}
    found = solvers(QUDA.format("Pipeline = 24") + text(FOUR_FLAVOURS, light=light, doublet={"Pipeline": 0}))

    def seen(name, phase):
        options = found[name][phase].options
        return options.pipeline, options.recurrence, options.precision, options.maxiter, options.delta

    assert seen("heavy", "acc") == (24, "stable", "double", 5000, None)
    assert seen("doublet", "acc") == (0, None, "double", 5000, None)
    assert seen("light", "acc") == seen("light", "derivative") == (2, "meurant", "double-half", 70, 0.2)
    assert seen("light", "heatbath") == (0, None, "double-single", 80, 0.2)
    assert [solver.squared_residual for solver in found["light"].values()] == [1e-10, 1e-24, 1e-24]


@pytest.mark.parametrize(
    ("keys", "precision", "unused"),
    [
        ({"UseSloppyPrecision": "single", "RefinementPrecision": "half"}, "double-half", False),
        ({"UseSloppyPrecision": "half", "RefinementPrecision": "single"}, "double-single", False),
        ({"UseSloppyPrecision": "single", "RefinementPrecision": "double"}, "double", False),
        ({"Solver": "mixedcgmmsnd"}, "double-single", False),
        ({"RefinementPrecision": "half"}, "double", True),
    ],
)
def test_the_precision_of_a_multi_shift_solve(keys, precision, unused):
    settings = settings_of(text(["doublet"], doublet=keys))
    assert settings.monomials[0].solvers["acc"].options.precision == precision
    assert bool(settings.notes) == unused


def test_unused_keys_and_blocks_are_listed_once_with_their_lines():
    external = {"UseExternalInverter": "quda", "Solver": "cgs"}
    content = QUDA.format("MGNumberOfVectors = 24, 32") + "BeginMeasurement PIONNORM\nEndMeasurement\n"
    content += text(top={"NrXProcs": 2, "kappa": 0.1}, heavy=external | {"HB_Pipeline": 1}, light=external)
    (note,) = settings_of(content).notes
    for word in (
        "MGNumberOfVectors (line 2)",
        "PIONNORM measurement block (line 4)",
        "NrXProcs",
        "kappa",
    ):
        assert note.count(word) == 1
    assert "HB_Pipeline" in note  # a determinant's heatbath solves nothing
    assert re.search(r"UseExternalInverter \(lines \d+, \d+\), Solver \(lines \d+, \d+\)", note)


@pytest.mark.parametrize(
    ("keys", "blocks", "vectors"),
    [
        ("gcrNkrylov = 12", Multigrid.blocks, Multigrid.vectors),
        ("MGNumberOfLevels = 2", "4x4x2x4", "24"),
        ("MGNumberOfVectors = 16, 32", "4x4x2x4", "16"),
        ("MGNumberOfLevels = 3; MGNumberOfVectors = 16, 32, 32", "4x4x2x4,2x2x2x4", "16,32"),
        ("MGNumberOfLevels = 3; MGBlockSizesY = 3, 2; MGBlockSizesT = 4, 2", "4x3x2x4,2x2x2x2", "24,24"),
        ("MGNumberOfLevels = 3; MGBlockSizesY = 0, 3; MGBlockSizesT = 8", "4x4x2x8,2x3x2x2", "24,24"),
        ("MGNumberOfLevels = 3; MGNumberOfVectors = 8", "4x4x2x4,2x2x2x4", "8,24"),
    ],
)
def test_the_multigrid_keys_shape_the_hierarchy(keys, blocks, vectors):
    quda = QUDA.format(f"{keys}; MGSmootherType = cagcr; MGResetSetupMDUThreshold = 1".replace("; ", "\n"))
    settings = settings_of(quda + text(dims=(16, 24, 8, 64), light=MG))
    options = settings.monomials[2].solvers["derivative"].options
    assert (options.blocks, options.vectors) == (blocks, vectors)
    assert options.restart == (12 if "gcr" in keys else Multigrid.restart)
    (note,) = settings.notes
    assert re.findall(r"(\w+) \(line", note) == ["MGSmootherType", "MGResetSetupMDUThreshold"]


def test_default_blocks_follow_the_extents_of_a_rank():
    content = QUDA.format("MGNumberOfLevels = 3") + text(dims=(64, 64, 64, 128), light=MG)
    settings = settings_of(content, split=lambda dims: Lattice(dims, (1, 1, 8, 4)))
    options = settings.monomials[2].solvers["derivative"].options
    assert options.blocks == "4x4x2x4,4x4x2x2"


def test_the_physical_input_solves_its_light_end_by_multigrid():
    settings = read_settings(read_input(support.ROOT / "runs/hmc/physical.input"))
    methods = {key: name for key, name in settings.tuning.items() if key.endswith((".solver", ".hb_solver"))}
    assert methods == {"light.solver": "mg", "light.hb_solver": "cg", "lightest.solver": "mg"}
    assert settings.notes == ()


def test_shifts_are_solved_by_cg_whatever_the_input_asks():
    settings = settings_of(text(["strange"], strange=MG | {"CSGHistory": 3}))
    assert settings.monomials == settings_of(text(["strange"])).monomials
    assert re.findall(r"(\w+) \(line", settings.notes[0]) == ["Solver", "CSGHistory"]


@pytest.mark.parametrize(
    ("content", "line", "words"),
    [
        (text(top={"ThetaX": "pi"}), "ThetaX", "number"),
        (text(top={"UseEvenOdd": "no"}), "UseEvenOdd", "not supported"),
        (text(top={"InitialStoreCounter": "last"}), "InitialStore", "integer"),
        (text(heavy={"Solver": "banana"}), "Solver", "cg, .*mg, .*banana"),
        (text(["strange"], strange={"Solver": "banana"}), "Solver", "cg, .*mg, .*banana"),
        (text(heavy={"Solver": "absent.py:Mine"}), "Solver", "cannot be used.*absent.py"),
        (text(heavy={"CSGHistory": -1}), "CSGHistory", "from 0"),
        (QUDA.format("MGBlockSizesT = 4") + text(heavy=MG), "  MGBlock", "does not divide the extent 2"),
        (QUDA.format("MGNumberOfLevels = 1") + text(heavy=MG), "  MGNumber", "from 2"),
        (text() + block("Measurement", "GRADIENTFLOW", StepSize=0.5), "StepSize", "below 0.157"),
        (text(top={"BCType": "SF"}), "BCType", "not supported"),
        (text(top={"StartCondition": "warm"}), "StartCondition", "cold, hot"),
        (text(top={"T": 5}), "T = 5", "odd"),
        (text(top={"LX": 10**6}), "LX", "4096"),
        (text(heavy={"2KapaMu": 0.1}), "2KapaMu", "did you mean 2KappaMu"),
        (text(heavy={"kappa": None, "kapa": 0.1}), "kapa", "did you mean kappa"),
        (text(heavy={"MaxIterations": 9}), "MaxIter", "did you mean MaxSolverIterations"),
        (text(top={"Thermalisation": 9}), "Thermal", "did you mean ThermalisationSweeps"),
        (text(integrator={"IntegrationSteps0": None}), "BeginInteg", "IntegrationSteps0 of .* is missing$"),
        (text(heavy={"rho": "0,1"}), "rho = 0,1", "decimal point"),
        (text(heavy={"rho": "1e999"}), "rho = 1e999", "finite"),
        (text(heavy={"rho2": 0.5}), "rho2 = 0.5", "CLOVERDET monomial heavy"),
        (text(heavy={"Timescale": -1}), "Timescale = -1", "from 0"),
        (text(heavy={"ForcePrecision": 0}), "ForcePrecision = 0", "above 0"),
        (text(heavy={"Recurrence": "fast"}), "Recurrence", "stable"),
        (
            text(heavy={"kappa": None}),
            "BeginMonomial CLOVERDET",
            "kappa of the CLOVERDET monomial heavy is missing",
        ),
        (text(light={"2KappaMu2": 0.5}), "2KappaMu2", "rho and rho2"),
        (text(["det"], det={"CSW": 1.0}), "CSW", "no clover term"),
        (
            text(wilson={"Type": "user", "UseRectangleStaples": "yes"}),
            "BeginMonomial G",
            "RectangleCoefficient",
        ),
        (text(["rat"], rat={"Cmax": 1}), "Cmax", "from 2"),
        (text(["doublet"], doublet={"StildeMin": 5}), "StildeMin", "StildeMax"),
        (text(["doublet"], doublet={"DegreeOfRational": 33}), "Degree", "1 to 32"),
        (text(integrator={"Type": "LEAPFROG"}), "Type = LEAP", "not supported in the integrator"),
        (text(top={"BCAngleT": 1}), "BCAngleT", "ThetaT"),
        (text(integrator={"Type1": "RK4"}), "Type1", "LEAPFROG, 2MN"),
        (text(integrator={"IntegrationSteps1": 10**8}), "IntegrationSteps1", "link updates"),
        (text().replace("CLOVERDETRATIO", "NDPOLY"), "BeginMonomial NDPOLY", "use NDRAT with NDRATCOR"),
        (text().replace("CLOVERDETRATIO", "POLY"), "BeginMonomial POLY", "use RAT with RATCOR"),
        (text() + "BeginPTBC\nEndPTBC\n", "BeginPTBC", "ptbc block"),
        (QUDA.format("FermionBC = apbc") + text(), "  FermionBC", "contradicts ThetaT"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_what_is_unsupported_or_wrong_is_refused_with_its_line(content, line, words):
    number = next(n for n, typed in enumerate(content.splitlines(), 1) if typed.startswith(line))
    with pytest.raises(InputError, match=f"line {number}: .*{words}"):
        settings_of(content)


@pytest.mark.parametrize(
    ("keys", "c1", "warned"),
    [
        ("Type = user, UseRectangleStaples = yes, RectangleCoefficient = -0.25", -0.25, False),
        ("RectangleCoefficient = -0.25, UseRectangleStaples = yes", -0.25, False),
        ("RectangleCoefficient = -0.25", 0, True),
        ("Type = Iwasaki, RectangleCoefficient = -0.25", -0.25, False),
        ("RectangleCoefficient = -0.25, Type = Iwasaki", -0.331, True),
        ("Type = Wilson, RectangleCoefficient = -0.25", 0, True),
        ("Type = Iwasaki, UseRectangleStaples = no", 0, True),
        ("UseRectangleStaples = no, Type = Iwasaki", -0.331, False),
    ],
)
def test_the_keys_of_the_gauge_action_act_in_order(keys, c1, warned):
    settings = settings_of(text(["wilson"]).replace("Type = Wilson", keys.replace(", ", "\n")))
    assert (settings.monomials[0].action.c1, bool(settings.notes + settings.objections)) == (c1, warned)


@pytest.mark.parametrize(
    ("content", "key", "value", "words"),
    [
        (text(heavy={"Timescale": 5}), "heavy.timescale", 1, "tmLQCD would drop"),
        (
            text(["rat"], rat={"Cmax": None, "DegreeOfRational": 16}),
            "rat.cmax",
            15,
            "tmLQCD would stop at 11",
        ),
        (text(["doublet"], doublet={"Cmax": 11}), "doublet.cmax", 2, "tmLQCD would fail"),
        (text(["doublet"], doublet={"Cmax": None}), "doublet.cmax", 2, "tmLQCD would fail"),
        (
            text(["doublet"], doublet={"UseSloppyPrecision": "half"}),
            "doublet.precision",
            "double",
            "in double",
        ),
        (text(["strange"], strange={"Solver": None}), "strange.precision", "double", "tmLQCD would abort"),
        (text(["strange"], strange={"2KappaMu": 0}), "strange.2kappamu", None, "unused"),
        (
            text(light={"HB_MaxSolverIterations": 9}),
            "light.hb_maxsolveriterations",
            None,
            "no HB_Solver",
        ),
        (
            text(light={"HB_Solver": "cg", "UseSloppyPrecision": "half"}),
            "light.hb_precision",
            "double",
            "takes the default",
        ),
        (text(integrator={"Type1": "2MNFG"}), "integrator.lambda1", 1 / 6, "tmLQCD would take 0.1938"),
        (text(integrator={"Type1": "2MNFG", "Lambda1": 0.2}), "integrator.lambda1", 0.2, "second order"),
        (
            text(integrator={"Type1": "2MNPOSITION", "Type0": "OMF4"}),
            "integrator.type0",
            "2mnposition",
            "gives way",
        ),
        (text() + block("Measurement", "CORRELATORS"), "seed", 123456, "writes no file"),
    ],
    ids=lambda value: "" if "\n" in str(value) else None,
)
def test_a_surprising_meaning_comes_with_a_warning(content, key, value, words):
    settings = settings_of(content)
    assert (settings.physics | settings.tuning).get(key) == value
    assert sum(words in note and "line " in note for note in settings.notes) == 1


def test_harmless_keys_are_listed_and_change_nothing():
    keys = ("NbCoresPerNode", "StdIOProcessor", "DisableGaugeIOChecks", "UseCompression", "EigSolverPolyMin")
    keys += ("EnableDeviceMemoryPool", "ComputeReweightingFactor", "PropagatorFilename", "UseStoutSmearing")
    plain, settings = settings_of(text()), settings_of(text(top=dict.fromkeys(keys, "yes")))
    assert (settings.monomials, settings.physics) == (plain.monomials, plain.physics)
    assert all(key in settings.notes[0] for key in keys)


def test_monomials_that_share_a_name_are_told_apart():
    settings = settings_of(text(heavy={"Name": "Same"}, light={"Name": "same"}))
    assert settings.fermion_names == ["Same", "same#2"]
    assert (settings.physics["same.rho"], settings.physics["same#2.rho"]) == (0.4, 0.02)


def test_a_start_from_a_file_keeps_its_name_as_typed():
    top = {"StartCondition": "Restart", "GaugeConfigInputFile": "My Fields/conf.0010"}
    assert settings_of(text(top=top)).start == Path("My Fields/conf.0010")


def test_spelling_leaves_no_trace():
    clean = text(FOUR_FLAVOURS)
    typed = "\ufeff" + clean.swapcase().replace(" = ", "\t=").replace("\n", "  # note\r\n\r\n")
    typed = typed.replace("E-24", ".D-24").replace("=2 ", "=2.0 ")
    one, other = settings_of(clean), settings_of(typed)
    assert (one.physics, one.tuning) == (other.physics, other.tuning)


@given(st.data(), st.sampled_from(["", "-1", "0", "1e400", "1e-320", "yes", "abc", "1,2", "9" * 40, "0.5"]))
def test_a_damaged_value_gives_settings_or_one_message(data, value):
    lines = text(FOUR_FLAVOURS).splitlines()
    place = data.draw(st.sampled_from([n for n, line in enumerate(lines) if "=" in line]))
    lines[place] = f"{lines[place].partition('=')[0]}= {value}"
    try:
        assert len(settings_of("\n".join(lines)).monomials) == len(FOUR_FLAVOURS)
    except InputError as error:
        assert re.fullmatch(r".*hmc\.input, line \d+: .*", str(error))
