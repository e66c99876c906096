import pytest

from lqcd.device.compiler import find_compiler

TEXT = 'extern "C" int answer() { return 42; }'


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[: len(content) // 2],
        lambda content: b"",
        lambda content: content[:4096] + bytes(4096) + content[8192:],
    ],
    ids=["cut in half", "empty", "a block of zeros"],
)
def test_a_damaged_kernel_is_built_again(damage, tmp_path, monkeypatch):
    monkeypatch.setenv("LQCD_CACHE", str(tmp_path))
    library = find_compiler().build(TEXT)
    whole, first_file = library.read_bytes(), library.stat().st_ino
    assert find_compiler().build(TEXT).stat().st_ino == first_file
    assert damage(whole) != whole
    library.write_bytes(damage(whole))
    assert find_compiler().build(TEXT).read_bytes() == whole
