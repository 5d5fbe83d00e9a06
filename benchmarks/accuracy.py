"""Profile programs whose true shares are known, with gdbprof and its peers, and print a table.

It needs a C compiler and a quiet machine, and takes about three minutes. The exit status is 1
if one of gdbprof's shares is further from the truth than chance explains.
"""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import NormalDist

from gdbprof.analysis.tables import Z_95, wilson
from gdbprof.comparison.alignment import align
from gdbprof.comparison.crosscheck.peers import PeerRequest, PeerRun, dotted, find_peer
from gdbprof.comparison.readers.detect import read_profile
from gdbprof.comparison.tally import Measure, Tally

HERE = Path(__file__).parent
TOOLS = Path.home() / ".cache/gdbprof-tests"
RATE = 100  # one tick is the period of the periodic program
PROGRAMS = ("python", "c", "mixed", "threaded", "periodic")
WITH_C = ("c", "mixed", "threaded")
# A profiler without native frames can still get these right, by their only callers.
CALLERS = {"c_leaf": "call_c_leaf", "c_released": "call_c_released"}


def run(python, program, peers, with_us, folder, seconds):
    """One run under several profilers at once: the true shares, and each profiler's file."""
    files = {name: folder / name for name in peers}
    command = [python, HERE / "clocked.py", program, folder / "clocked.so"]
    with contextlib.ExitStack() as stack:
        target = stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
        target.stdout.readline()
        runs = [
            stack.enter_context(
                PeerRun(peer, peer.command(target.pid, files[name], RATE, seconds, idle=False))
            )
            for name, peer in peers.items()
        ]
        if with_us:
            files["gdbprof"] = folder / "run.gdbprof"
            flags = [f"--pid={target.pid}", f"--rate={RATE}", f"--duration={seconds}"]
            record = [sys.executable, "-m", "gdbprof", "record", *flags, "-o", files["gdbprof"]]
            subprocess.run(record, check=True, stderr=subprocess.DEVNULL)
        for each in runs:
            if not each.wait(seconds + 60) or each.peer.errors(each.log) is None:
                raise each.failure()
        clocked = json.loads(target.communicate()[0])
    truth = {function: spent / sum(clocked.values()) for function, spent in clocked.items()}
    return {name: (truth, shares(path)) for name, path in files.items()}


def shares(path):
    """Each function's total share, and the independent samples behind it."""
    profile = read_profile(path)
    alignment = align(profile, profile, ("", ""))
    tally = Tally(alignment.a.paths)
    totals = {f.name: Measure("total", index) for index, f in enumerate(alignment.functions)}
    return {
        name: (tally.share(total), tally.samples * tally.efficiency(total))
        for name, total in totals.items()
    }


def peer_cell(function, result):
    if result is None:
        return ""
    truth, found = result
    seen = found.get(function) or found.get(CALLERS.get(function))
    if not seen:
        return "not seen"
    share, samples = seen
    low, high = wilson(share * samples, samples)
    error = f"{100 * (share - truth[function]):+.1f}"
    return error if low <= truth[function] <= high else f"**{error}**"


def is_inside(result, function, z):
    truth, found = result
    share, samples = found.get(function, (0.0, 1e9))
    low, high = wilson(share * samples, samples, z)
    return low <= truth[function] <= high


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=12, help="of each run")
    parser.add_argument("--python", default=sys.executable, help="one that Austin reads")
    parser.add_argument("--python-3-15", default=str(TOOLS / "python-3.15/bin/python"))
    parser.add_argument("--austin", default=str(TOOLS / "austin/bin/austin"))
    return parser.parse_args()


def main():
    given = arguments()
    together = {
        "py-spy --nonblocking": find_peer(PeerRequest("py-spy")),
        "Austin": find_peer(PeerRequest("austin", given.austin)),
    }
    native = {"py-spy --native": find_peer(PeerRequest("py-spy", native=True))}
    tachyon = {"tachyon": find_peer(PeerRequest("tachyon", given.python_3_15))}
    peers = together | native | tachyon
    print(f"| program | function | true | gdbprof | 95% interval | error | {' | '.join(peers)} |")
    print("|---|---|" + "--:|" * (4 + len(peers)))
    ours = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        build = ["cc", "-O1", "-g", "-shared", "-fPIC", "-pthread", HERE / "clocked.c"]
        subprocess.run([*build, "-o", folder / "clocked.so"], check=True)
        for program in PROGRAMS:
            results = run(given.python, program, together, True, folder, given.seconds)
            results |= run(given.python_3_15, program, tachyon, False, folder, given.seconds)
            if program in WITH_C:
                results |= run(given.python, program, native, False, folder, given.seconds)
            truth, found = results["gdbprof"]
            for function in sorted(truth, key=truth.get, reverse=True):
                share, samples = found.get(function, (0.0, 0.0))
                low, high = wilson(share * samples, samples)
                cells = [program, f"`{function}`", f"{truth[function]:.1%}", f"{share:.1%}"]
                cells.append(f"{100 * low:.1f}-{100 * high:.1f}")
                cells += [peer_cell(function, results.get(each)) for each in ("gdbprof", *peers)]
                print(f"| {' | '.join(cells)} |", flush=True)
                ours.append((results["gdbprof"], function))
    inside = sum(is_inside(*each, Z_95) for each in ours)
    versions = ", ".join(dict.fromkeys(f"{p.name} {dotted(p.version)}" for p in peers.values()))
    python = subprocess.check_output([given.python, "--version"], text=True).strip()
    print(f"\n{inside} of gdbprof's {len(ours)} intervals hold the true share.")
    print(f"{python}, {versions}.")
    for_all = NormalDist().inv_cdf(1 - 0.025 / len(ours))
    return 0 if all(is_inside(*each, for_all) for each in ours) else 1


if __name__ == "__main__":
    sys.exit(main())
