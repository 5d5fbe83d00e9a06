"""The recipes of the manual, as they are written, from an install of the wheel."""

import json
import os
import re
import subprocess
import sys
import sysconfig

import pytest
from jupyter_client import KernelManager
from playwright.sync_api import expect

from tests.live import binaries
from tests.live.installs import ROOT
from tests.live.profiles import Profile
from tests.live.watching import wait_until
from tests.recordings import raw_counts, report

TESTS = """
import time, pytest
@pytest.fixture
def database():
    time.sleep(0.3)
@pytest.mark.parametrize("seconds", [0.1, 1.5])
def test_wait(database, seconds):
    time.sleep(seconds)
def test_fails():
    assert False
"""
WORK = "import time\nwhile time.process_time() < {}:\n    sum(range(10_000))\n"


def blocks(heading):
    section = (ROOT / "docs/in-your-code.md").read_text().split(f"\n## {heading}\n")[1]
    found = re.findall(r"```(\w*)\n(.*?)```", section.partition("\n## ")[0], re.S)
    return [code for language, code in found if language != "text"]  # text is output


@pytest.fixture(scope="session")
def venv(wheel, tmp_path_factory):
    """It borrows the other packages of this environment, but not its link to the checkout."""
    venv = tmp_path_factory.mktemp("venv")
    binaries.run(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = sys.executable, "-m", "pip", "--python", venv / "bin/python"
    binaries.run(*pip, "install", "--quiet", "--no-deps", wheel)
    (site,) = venv.glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    (venv / "bin/pytest").write_text('#!/bin/sh\nexec python -m pytest "$@"')
    (venv / "bin/pytest").chmod(0o755)
    return venv


@pytest.fixture
def environment(venv):
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "PYTEST"))}
    return kept | {"PATH": f"{venv}/bin:{os.environ['PATH']}", "VIRTUAL_ENV": str(venv)}


@pytest.fixture
def shell(environment, tmp_path):
    def shell(script, status=0, **files):
        for name, text in files.items():
            (tmp_path / f"{name}.py").write_text(text)
        options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True}
        done = subprocess.run(["sh", "-ec", script], timeout=250, **options)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    return shell


def test_a_script_and_a_module(shell, tmp_path, venv):
    (tmp_path / "data.json").write_text("[7]")
    assert shell(*blocks("A script"), app="import sys; print(sys.prefix)").split() == [
        str(venv),
        "[",
        "7",
        "]",
    ]
    assert shell("BROWSER=echo gdbprof record --open -o a.svg app.py").endswith("/a.svg\n")


def test_a_block_and_a_function(shell, tmp_path):
    (recipe,) = blocks("A block or a function")
    assert shell("python recipe.py", recipe=recipe) == f"{tmp_path}/block.gdbprof\n"
    assert Profile(tmp_path / "block.gdbprof").stacks_with("<module>", "<genexpr>")
    assert not Profile(tmp_path / "block.gdbprof").matching("work")
    for stack in Profile(tmp_path / "function.gdbprof").stacks_with("work", "<genexpr>"):
        assert stack.labels[0].startswith("<module>") and stack.labels[1].startswith("work")
    assert (tmp_path / "function.html").exists()


def test_the_slowest_requests(shell):
    program, commands = blocks("Which requests are slow")
    printed = shell(f"python server.py\n{commands}", server=program)
    slowest = printed.partition("The slowest\n")[2]
    assert re.match(
        r" +[\d.]+ s  request=/users .* in handle \(server.py:8\)\n.*nanosleep", slowest
    )
    assert "Only samples labelled request=users" in printed


def test_pytest_with_and_without_xdist(shell, tmp_path):
    for command in blocks("pytest")[0].splitlines():
        printed = shell(command, status=1, test_it=TESTS).partition("the slowest tests")[2]
        assert re.search(
            r"s  test_it.py::test_wait\[1.5\] .* in test_wait \(test_it.py:8\)", printed
        )
        stacks = "\n".join(raw_counts(tmp_path / "tests.gdbprof"))
        assert re.search(r"^\[test=.*\[0.1\]\];\[phase=setup\];.*database", stacks, re.M)
        assert not re.search(r"phase=call.*database|phase=setup.*test_wait \(|embedded", stacks)
        assert "pluggy" not in (tmp_path / "tests.html").read_text()


def test_pytest_imports_nearly_nothing_without_the_flag(shell):
    check = "import sys\ndef test():\n    print(*sorted(m for m in sys.modules if 'gdbprof' in m))"
    printed = shell("pytest -qs", test_it=check)
    assert (
        printed.split("\n")[0]
        == "gdbprof gdbprof.embedded gdbprof.embedded.pytest_plugin gdbprof.version"
    )


def test_the_gate_fails_a_slower_program_and_passes_a_faster(shell, tmp_path):
    (recipe,) = blocks("A gate in CI")
    shell(recipe.replace("seq 10", "seq 1"), status=3, old=WORK.format(0), new=WORK.format(1.5))
    assert (tmp_path / "comment.md").read_text().startswith("**Slower.** Threads on a CPU took")
    assert (
        json.loads(shell("gdbprof diff --fail-if-slower 30 --cpu --json branch main"))["verdict"]
        == "not-slower"
    )


def test_dask_and_a_worker_that_dies(shell, tmp_path):
    (recipe,) = blocks("Dask")
    dying = (
        "            client.run(os._exit, 1, workers=[*client.nthreads()][:1], on_error='ignore')\n"
    )
    recipe = "import os\n" + recipe.replace("        print(job", dying + "        print(job")
    shell("python -W error::UserWarning job.py", job=recipe)
    recordings = sorted(tmp_path.glob("job-worker-*.gdbprof"))
    assert len(recordings) >= 2 and all(Profile(path).facts.complete for path in recordings)
    busy = [path for path in recordings if Profile(path).matching("crunch")]
    assert len(busy) == 2 and "[task=crunch]" in (tmp_path / "job.html").read_text()
    assert "from 2 recordings" in report(*busy, "--label", "task=crunch")[0]
    assert "crunch (" in report(*busy, "--by", "mine")[0]


def test_a_notebook_shows_the_page_with_its_cells(environment, venv, tmp_path, page):
    cells = ["def slow(count):\n    return sum(n * n for n in range(count))", *blocks("A notebook")]
    cells.append("%gdbprof --rate 200 slow(10);")
    manager, shown = KernelManager(transport="ipc", ip=str(tmp_path / "kernel")), []
    manager.kernel_spec.argv[0] = str(venv / "bin/python")
    manager.start_kernel(cwd=tmp_path, env=environment | {"IPYTHONDIR": str(tmp_path / "ipython")})
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(120)
        for cell in cells:
            reply = client.execute_interactive(cell, timeout=120, output_hook=shown.append)
            assert reply["content"]["status"] == "ok", reply
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    inline, result, _ = (each["content"]["data"] for each in shown if "data" in each["content"])
    assert "slow (Cell In[1]:2)" in inline["text/plain"] and result["text/plain"].isdecimal()
    (notebook := tmp_path / "notebook.html").write_text(inline["text/html"])
    page.set_viewport_size({"width": 1088, "height": 900})
    page.goto(notebook.as_uri())
    frame = page.frame_locator("iframe")
    expect(frame.locator("h1")).to_have_text("Cell In[3]")
    expect(frame.locator("#source .hottest")).to_contain_text("2slow(20_000_000)")
    assert frame.locator("#source").bounding_box()["x"] > 500  # beside the graph
    frame.locator("#mine tr", has_text="Cell In[1]:2").click()
    expect(frame.locator("#source .hottest")).to_contain_text("2    return sum(n * n")
    assert '"kind":"loop"' not in frame.locator("#facts").text_content()
    frame.locator("#help").click()
    frame.locator("#close").click()
    expect(frame.locator("#keys")).to_be_hidden()
    expect(frame.locator("#functions")).not_to_contain_text("ipykernel")
    expect(page.locator("pre")).to_be_hidden()
    page.evaluate("document.querySelector('iframe').remove()")  # as in an untrusted notebook
    expect(page.locator("pre")).to_be_visible()


def test_allowing_to_attach_is_cheap_and_harmless_without_yama(shell):
    (recipe,) = blocks("Attaching later, without privilege")
    recipe += "import sys; gdbprof.label; print(sum('gdbprof' in name for name in sys.modules))"
    assert int(shell("python recipe.py", recipe=recipe)) < 10


def manual(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)


def example(name):
    return (ROOT / "examples" / f"{name}.py").read_text()


def test_the_tutorial_finds_the_line_and_its_fix_passes_the_gate(shell):
    before, source, after = manual("tutorial.md", "sh")[1:]
    slow = example("visitors").replace("100_000", "60_000")
    shell(before, visitors=slow)
    listing = shell(source).partition("def visitors")[2].partition("\n\n")[0]
    shares = re.findall(r"([\d.]+)% .* \d+ +(\S.*)", listing)
    assert max(shares, key=lambda row: float(row[0]))[1].endswith("if user not in seen:")
    (change,) = manual("tutorial.md", "diff")
    old, new = (re.findall(f"^[{sign}](.*)", change, re.M) for sign in "-+")
    for line, replacement in zip(old, new, strict=True):
        assert line in slow
        slow = slow.replace(line, replacement)
    assert "Not slower" in shell(after, visitors=slow)


def test_the_page_on_hangs_shows_what_is_printed(shell, spawn):
    target = spawn([sys.executable, ROOT / "examples/deadlock.py"])
    command, lead = manual("hung.md", "sh")[0], manual("hung.md", "text")[0]
    command = command.replace("1234", str(target.pid))
    wait_until(lambda: shell(command).startswith(lead))


def test_the_page_on_crashes_catches_one_at_the_very_start(shell):
    command = manual("crashed.md", "sh")[0].strip() + " 2>&1"
    printed = shell(command, status=139, crash=example("crash"))
    assert re.search(r"SIGSEGV, in .*at address 0x7: ", printed), printed
    own_frames = manual("crashed.md", "text")[0].partition("…\n")[2]
    assert "| return ctypes.string_at(handle)" in own_frames
    assert re.search(re.sub(r"0x\w+", "0x[0-9a-f]+", re.escape(own_frames)), printed), printed


def test_a_file_from_the_last_run_does_not_cost_pytest_its_configuration(shell, tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "pytest.ini").write_text("[pytest]\naddopts = -k 'not slow'")
    (project / "test_it.py").write_text("def test_quick(): pass\ndef test_slow(): pass")
    (tmp_path / "tests.html").touch()
    assert "1 passed, 1 deselected" in shell("cd project; pytest --gdbprof ../tests.html")
    script = "cd project; PYTEST_ADDOPTS='--gdbprof ../tests.html' pytest 2>&1"
    assert "Write --gdbprof=../tests.html" in shell(script, status=4)
    assert "would overwrite" in shell("cd project; pytest --gdbprof test_it.py 2>&1", status=4)


HUNG_TESTS = """
import ctypes, os, subprocess, sys
def test_hung():
    wait = "import time\\nwhile 'has run for' not in open('printed').read(): time.sleep(0.05)"
    child = subprocess.Popen([sys.executable, "-c", wait])
    ctypes.PyDLL(None).waitpid(child.pid, None, 0)  # with the GIL
def test_next():
    pass
"""


def test_a_hung_test_is_dumped_with_its_child_while_it_hangs(shell, tmp_path):
    """The test ends only once the dump is printed, and holds the GIL until then."""
    command = blocks("A test that hangs")[0].strip().replace("60", "3")
    shell(f"{command} > printed 2>&1", test_it=HUNG_TESTS)
    printed = (tmp_path / "printed").read_text()
    dump = printed.partition("test_it.py::test_hung has run for more than 3 s")[2]
    assert re.search(r"test_hung \(test_it.py:6\).*Process.*<module> \(<string>", dump, re.S), dump
    assert "pluggy/" not in dump and "2 passed" in dump


DYING_CLIENT = """
import distributed, glob, os, subprocess, sys, time, gdbprof.dask
if sys.argv[1:]:
    with gdbprof.dask.profile(distributed.Client(sys.argv[1]), "job.html", native=False):
        assert glob.glob("gdbprof-*/*.gdbprof")
        os.kill(os.getpid(), 9)
options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": False}
with distributed.LocalCluster(n_workers=1, protocol="tcp", **options) as cluster:
    assert subprocess.run([sys.executable, "job.py", cluster.scheduler_address]).returncode == -9
    while glob.glob("gdbprof-*"):
        time.sleep(0.05)
    plugins = [*cluster.scheduler.plugins, *cluster.scheduler.worker_plugins]
    print(*plugins, *cluster.workers[0].plugins, *gdbprof.dask._profiles)
"""


def test_dask_stops_recording_and_leaves_no_file_when_the_client_dies(shell):
    assert "gdbprof" not in shell("TMPDIR=$PWD python job.py", job=DYING_CLIENT)
