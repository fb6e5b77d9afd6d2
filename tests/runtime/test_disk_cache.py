"""The disk cache saves compilations, and no state of it gives a wrong answer."""

import hashlib
import os
import shutil
import stat
from pathlib import Path

import numpy as np
import pytest
from processes import finish, linux_only, run, start

import funcgrad as fg
from funcgrad.runtime import disk

COUNTING = """
from funcgrad.runtime import native
compiled, compile_object = [], native.compile_object
native.compile_object = lambda text: compiled.append(text) or compile_object(text)
"""

# The kernels need addresses that differ between processes: the pool's, and BLAS's.
THREE_KERNELS = """
check_slope(10)
check_slope(500_000)
a = np.arange(10_000.0).reshape(100, 100)
np.testing.assert_array_equal(fg.jit(np.matmul)(a, a), a @ a)
print(len(compiled))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FUNCGRAD_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("FUNCGRAD_CACHE_MB", raising=False)
    return tmp_path / "cache" / "kernels"


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A copy of funcgrad, which new processes import."""
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    return shutil.copytree(Path(fg.__file__).parent, tmp_path / "site" / "funcgrad")


def key(number):
    return hashlib.sha256(str(number).encode()).hexdigest()


def test_a_second_process_compiles_only_what_is_damaged(folder, package):
    assert run(COUNTING, THREE_KERNELS) == "5"  # with the thread pool and the product's tiles
    assert run(COUNTING, THREE_KERNELS) == "0"
    cut, flipped, *_ = folder.glob("*.kernel")
    cut.write_bytes(cut.read_bytes()[:-100])
    content = bytearray(flipped.read_bytes())
    content[len(content) // 2] ^= 1
    flipped.write_bytes(content)
    assert run(COUNTING, THREE_KERNELS) == "2"
    assert run(COUNTING, THREE_KERNELS) == "0"


def test_changed_code_or_another_processor_compiles_again(package):
    script = COUNTING, "check_slope(10); print(len(compiled))"
    assert run(*script) == "1"
    assert run(*script) == "0"
    assert run(*script, NUMBA_CPU_NAME="generic") == "1"
    with (package / "options.py").open("a") as file:
        file.write("# changed\n")
    assert run(*script) == "1"


def test_processes_race_to_fill_and_clear_one_cache(folder, package, tmp_path):
    (ready := tmp_path / "ready").mkdir()
    script = f"""
        open(os.path.join({str(ready)!r}, str(os.getpid())), "w").close()
        while len(os.listdir({str(ready)!r})) < 4:
            time.sleep(0.001)
        for n in range(10, 20):
            check_slope(n)
            if n == 12:
                fg.clear_cache()
    """
    for process in [start(COUNTING, script) for _ in range(4)]:
        finish(process)
    entries = [*folder.glob("*.kernel*")]
    assert len(entries) >= 7
    assert all(disk.read(path.stem) for path in entries)


def test_any_truncation_flip_or_renaming_is_noticed(folder):
    disk.write(key(0), code := bytes(range(100)))
    (path,) = folder.glob("*.kernel")
    content = path.read_bytes()
    for k in range(len(content)):
        for damaged in (content[:k], content[:k] + bytes([content[k] ^ 4]) + content[k + 1 :]):
            path.write_bytes(damaged)
            assert disk.read(key(0)) is None
    path.write_bytes(content)
    assert disk.read(key(0)) == code
    path.rename(path.with_stem(key(1)))
    assert disk.read(key(1)) is None


@linux_only
def test_a_folder_that_is_impossible_full_or_read_only(folder, tmp_path):
    (tmp_path / "file").touch()
    script = f"""
        import resource, tempfile
        os.environ["FUNCGRAD_CACHE_DIR"] = {str(tmp_path / "file" / "cache")!r}
        check_slope(10)
        fg.clear_cache()
        with tempfile.TemporaryDirectory() as root:
            os.environ["FUNCGRAD_CACHE_DIR"] = root
            os.mkdir(kernels := os.path.join(root, "kernels"))
            limits = resource.getrlimit(resource.RLIMIT_FSIZE)
            resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
            check_slope(11)
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            os.chmod(root, 0o755)
            os.chmod(kernels, 0o555)
            os.seteuid(os.getuid() or 65534)  # root can write anywhere
            check_slope(12)
            os.seteuid(os.getuid())
            print(os.listdir(kernels))
    """
    assert run(script) == "[]"


@linux_only
def test_the_default_folder_is_the_users_and_private(tmp_path, monkeypatch):
    monkeypatch.delenv("FUNCGRAD_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    disk.write(key(0), b"code")
    (path,) = tmp_path.glob("funcgrad/kernels/*.kernel")
    assert [stat.S_IMODE(each.stat().st_mode) for each in (path, path.parent)] == [0o600, 0o700]
    assert disk.read(key(0)) == b"code"
    path.chmod(0o666)
    assert disk.read(key(0)) is None
    if os.geteuid() == 0:
        path.chmod(0o600)
        os.chown(path, 65534, -1)
        assert disk.read(key(0)) is None


def test_the_size_is_bounded_and_what_is_in_use_stays(folder, monkeypatch):
    monkeypatch.setenv("FUNCGRAD_CACHE_MB", "1")
    for number in range(60):
        disk.write(key(number), bytes(50_000))
        os.utime(folder / f"{key(number)}.kernel", (number, number))
        assert disk.read(key(0))
        assert sum(path.stat().st_size for path in folder.iterdir()) <= 2**20
        if number == 30:
            (folder / "blocks-used").unlink()
    assert disk.read(key(59))
    assert disk.read(key(1)) is None
    disk.write(key(60), bytes(2**21))
    assert disk.read(key(60)) is None
    assert disk.read(key(59))


def test_turning_it_off(folder, monkeypatch):
    disk.write(key(0), b"code")
    monkeypatch.setenv("FUNCGRAD_CACHE_MB", "0")
    assert disk.read(key(0)) is None
    assert fg.jit(lambda x: x + 40_961)(1.0) == 40_962
    assert len([*folder.glob("*.kernel")]) == 1
    monkeypatch.setenv("FUNCGRAD_CACHE_MB", "lots")
    with pytest.raises(ValueError, match=r"FUNCGRAD_CACHE_MB .* 'lots'"):
        fg.jit(lambda x: x + 40_963)(1.0)


def test_clearing_removes_only_kernels_and_spares_loaded_ones(folder):
    shift = fg.jit(lambda x: x + 40_967)
    shift(np.ones(2))
    assert [*folder.glob("*.kernel")]
    (folder / "notes.kernel").touch()
    fg.clear_cache()
    assert [path.name for path in folder.iterdir()] == ["notes.kernel"]
    assert shift(np.zeros(2)).tolist() == [40_967, 40_967]
