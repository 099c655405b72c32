import os
import signal
import stat
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from batchline.core import jit

KERNELS = """
import sys
import numpy as np
from batchline.core.jit import Ints, Kernel, kernel

@kernel()
def total(values: Ints) -> int:
    result = {start}
    for value in values:
        result += value
    return result

{main}
"""
RUN = 'print(total(np.arange(5)), "compiled" if Kernel.any_compiled else "loaded")'


@pytest.fixture
def launch(tmp_path):
    def start(main=RUN, *arguments, start=0, **variables):
        script, text = tmp_path / "kernels.py", KERNELS.format(start=start, main=main)
        if not script.exists() or script.read_text() != text:
            script.write_text(text)
        environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"} | variables
        command = [sys.executable, script, *arguments]
        return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    return start


def output(process):
    return process.communicate(timeout=120)[0].strip()


def test_processes_that_start_together_compile_once(launch):
    assert sorted(map(output, [launch() for _ in range(3)])) == ["10 compiled", "10 loaded", "10 loaded"]


@pytest.mark.posix("flock")
def test_processes_need_no_lock(launch, cache_folder):
    main = f"""
import errno, fcntl
def flock(*_):
    raise OSError(errno.ENOSYS, "Function not implemented")
fcntl.flock = flock
{RUN}"""
    assert {output(process)[:3] for process in [launch(main) for _ in range(3)]} == {"10 "}
    assert output(launch(main)) == "10 loaded"
    assert [path.suffix for path in cache_folder.rglob("*") if path.is_file()] == [".kernel"]


def test_damaged_or_outdated_code_is_compiled_again(launch, cache_folder):
    assert output(launch()) == "10 compiled"
    (code,) = cache_folder.rglob("*.kernel")
    data = bytearray(code.read_bytes())
    data[len(data) // 2] ^= 1
    code.write_bytes(data)
    assert output(launch()) == "10 compiled"
    assert output(launch(start=100)) == "110 compiled"


def test_kernels_run_where_the_cache_cannot_be_written(launch, tmp_path):
    (tmp_path / "file").touch()
    assert output(launch(BATCHLINE_CACHE=str(tmp_path / "file" / "cache"))) == "10 compiled"


@pytest.mark.posix("file modes")
@pytest.mark.parametrize("variable", ["BATCHLINE_CACHE", "NUMBA_CACHE_DIR"])
def test_the_cache_is_private_and_leaves_other_files(launch, tmp_path, variable):
    home = tmp_path / "home"
    (home / "kernels").mkdir(parents=True)
    (home / "kernels" / "mine.nbc").write_text("mine")
    before = set(home.rglob("*"))
    assert output(launch(**{variable: str(home)})) == "10 compiled"
    added = set(home.rglob("*")) - before
    assert {stat.S_IMODE(path.stat().st_mode) for path in added} == {0o600, 0o700}
    assert (home / "kernels" / "mine.nbc").read_text() == "mine"


def test_numbas_private_names_have_not_moved(launch):
    """If this fails, kernels still run, through Numba's own cache, but every launch is slower."""
    main = f'{RUN}\nprint("numba.np.arraymath" in sys.modules)'
    assert output(launch(main)).split() == ["10", "compiled", "True"]
    assert output(launch(main)).split() == ["10", "loaded", "False"]


def test_numbas_own_cache_serves_if_they_move(launch, tmp_path):
    main = """
from numba.core.caching import CompileResultCacheImpl
from numba.core.compiler import CompileResult
moved = CompileResult._rebuild
del CompileResult._rebuild
CompileResultCacheImpl.rebuild = lambda _, context, payload: moved(context, *payload)
print(total(np.arange(5)), sum(total.compiled.stats.cache_hits.values()))"""
    outputs = [output(launch(main, NUMBA_CACHE_DIR=str(tmp_path / "numba"))) for _ in range(2)]
    assert outputs == ["10 0", "10 1"]


def test_a_kernel_is_worth_loading_sooner_once_it_is_cached(launch):
    main = """
steps = next(step for step in range(1000) if total.worth_loading(0.01))
print(steps, "numba" in sys.modules, total(np.arange(5)), total.worth_loading(0))"""
    (cold, *rest), (warm, *same) = output(launch(main)).split(), output(launch(main)).split()
    assert rest == same == ["False", "10", "True"]
    assert int(cold) == pytest.approx(100 * jit.FIRST_COMPILE_SECONDS, abs=1)
    assert int(warm) == pytest.approx(100 * jit.FIRST_LOAD_SECONDS, abs=1)


@pytest.fixture
def pictures(tmp_path):
    (tmp_path / "pictures").mkdir()
    for number in range(8):
        Image.new("RGB", (32, 32), (number, 0, 0)).save(tmp_path / "pictures" / f"{number}.png")
    return str(tmp_path / "pictures")


def test_importing_numba_elsewhere_compiles_nothing(launch, pictures):
    main = """
import numba, batchline as bl
print(sum(int(image[0, 0, 0]) for image in bl.open(sys.argv[1])["image"][:]), Kernel.any_loaded)"""
    assert output(launch(main, pictures)) == "28 False"


def test_without_the_compiler_reading_works_and_ops_say_why_not(launch, pictures):
    main = """
import batchline as bl
ds = bl.open(sys.argv[1])
print(total.worth_loading(100), len(ds["image"][:]))
try:
    ds.map(image=bl.Resize(8))[0]
except bl.Error as error:
    print(error)"""
    first, second = output(launch(main, pictures, NUMBA_DISABLE_JIT="1")).splitlines()
    assert first == "False 8" and "unset NUMBA_DISABLE_JIT" in second


@pytest.mark.posix("signals")
def test_ctrl_c_inside_one_of_llvms_callbacks_ends_the_program(launch):
    """The compiler never returns from the callback, so the program can end only by not waiting for it."""
    main = f"""
import os, signal, threading
from numba.core.codegen import CPUCodeLibrary

def interrupted(*_):
    os.kill(os.getpid(), signal.SIGINT)
    threading.Event().wait(60)

if sys.argv[1:]:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    CPUCodeLibrary._object_compiled_hook = interrupted
{RUN}"""
    process = launch(main, "interrupt")
    assert process.communicate(timeout=50)[0].splitlines()[-1] == "KeyboardInterrupt"
    assert process.returncode == -signal.SIGINT
    assert [output(launch(main)) for _ in range(2)] == ["10 compiled", "10 loaded"]


@pytest.mark.posix("fork")
def test_a_child_forked_during_a_compilation_can_compile(launch):
    main = """
import os, signal, threading
from numba.core import event

class Started(event.Listener):
    on_start = on_end = lambda *_: started.set()

started = threading.Event()
event.register("numba:compile", Started())
threading.Thread(target=total.compile).start()
started.wait()
if not (child := os.fork()):
    signal.alarm(100)
    os._exit(int(Kernel(total.function, fastmath=True)(np.arange(5))))
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))"""
    assert output(launch(main, PYTHONWARNINGS="ignore")) == "10"


def test_an_error_of_the_compiler_reaches_the_caller():
    def untypable(values: jit.Ints) -> int:
        return values.no_such_attribute

    with pytest.raises(Exception, match="no_such_attribute"):
        jit.Kernel(untypable)(np.arange(3))
