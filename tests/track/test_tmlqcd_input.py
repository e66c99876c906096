import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import shared

from lqcd.errors import InputError
from lqcd.tmlqcd.syntax import read_input
from lqcd.track.read.tmlqcd_settings import flatten

TEXT = """\
L=4  # a comment
GaugeConfigInputFile = Conf.0010
BeginMonomial det
  Name = Light
  2KappaMu = 0.5
  2kappamu = 1.e-2
  Solver = CG
  AddTrLog = YES
  MGBlockSizesX = 4, 3
EndMonomial
BeginIntegrator
  Type0 = 2MN
EndIntegrator
"""


def test_entries_keep_their_spelling_value_and_line(write):
    file = read_input(write("a.input", TEXT))
    assert {key: entry.value for key, entry in file.globals.items()} == {
        "l": 4,
        "gaugeconfiginputfile": "Conf.0010",
    }
    light, integrator = file.blocks
    assert (light.kind, light.type, light.name, light.line) == ("monomial", "DET", "Light", 3)
    assert (integrator.type, integrator.name) == (None, "integrator")
    assert integrator.entries["type0"].value == "2mn"
    assert [entry.value for entry in light.entries.values()] == ["Light", 0.01, "cg", True, (4, 3)]
    solver = light.entries["solver"]
    assert (solver.key, solver.text, solver.line) == ("Solver", "CG", 7)


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.replace(" ", "\xa0").replace("e-2", "e\N{MINUS SIGN}2"),
        TEXT.replace(" ", "\t").rstrip(),
        TEXT.replace("1.e-2", "1D-2"),
    ],
)
def test_a_file_as_people_save_it_reads_the_same(write, saved):
    assert flatten(read_input(write("a", saved))) == flatten(read_input(write("b", TEXT)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("L = 4\nT 4", "line 2: expected"),
        ("L = 4 T = 4", "line 1: expected"),
        ("L =  # none", "line 1: L has no value"),
        ("L = 4\nBeginMonomial DET\n", "line 2: this monomial block never ends"),
        ("BeginMonomial DET\nBeginIntegrator", "line 2: the monomial block of line 1"),
        ("BeginMonomial DET\nEndOperator", "line 2: EndOperator has no BeginOperator"),
        ("BeginMonomial\nEndMonomial", "line 1: BeginMonomial needs a type"),
        ("# nothing", "no settings"),
        pytest.param("L = 4\n" * 200_000, "larger than", id="huge"),
    ],
)
def test_a_fault_is_named_with_its_line(write, text, message):
    with pytest.raises(InputError, match=message):
        read_input(write("a.input", text))


@given(st.floats(allow_nan=False, allow_infinity=False), st.sampled_from(["{!r}", "{:.17E}", "{:+.17g}"]))
def test_any_spelling_of_a_number_gives_its_value(tmp_path_factory, number, spelling):
    path = tmp_path_factory.mktemp("input") / "a.input"
    path.write_text(f"rho = {spelling.format(number)}")
    assert float(read_input(path).globals["rho"].value) == number


def test_a_default_that_is_written_out_is_no_change(write):
    bare = "BeginMonomial DET\n{}EndMonomial\n"
    quda = "BeginExternalInverter QUDA\nPipeline = 0\nEndExternalInverter"
    spelled = bare.format("rho = 0.0\nUseSloppyPrecision = no\n") + quda
    assert flatten(read_input(write("a", bare.format("")))) == flatten(read_input(write("b", spelled)))


def test_blocks_without_names_are_paired_by_content(write):
    block = "BeginMonomial DET\nkappa = {}\n2KappaMu = {}\nSolver = {}\nEndMonomial\n".format
    old = read_input(write("a", block(0.1, 0.5, "cg") + block(0.2, 0.01, "cg")))
    new = read_input(write("b", block(0.2, 0.01, "mg") + block(0.1, 0.5, "cg")))
    assert flatten(new, like=old) == flatten(old) | {"det#2.solver": "mg"}


def test_the_reference_hmc_input():
    blocks = read_input(shared("hmc/doublet.input")).blocks
    assert [b.name for b in blocks] == ["GAUGE", "det", "doublet1", "doublet2", "correction", "integrator"]
    assert blocks[3].entries["cmin"].value == 6
