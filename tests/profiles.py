"""One profile, written as each profiler writes it.

A profile here maps stacks to sample counts, and a stack is a tuple of (qualified name, path).
"""

import json

from tests.recordings import py, recording_of

MAIN = ("<module>", "/srv/my app/app.py")
PARSE = ("Parser.parse", "/srv/my app/pkg/parser.py")
SCAN = ("scan", "/srv/my app/pkg/parser.py")
RENDER = ("render", "/srv/my app/app.py")
PROFILE = {(MAIN, PARSE): 700, (MAIN, PARSE, SCAN): 500, (MAIN, RENDER): 799, (MAIN,): 1}


def recording(path, profile=PROFILE, **facts):
    def frame(name, file):
        return py(name.rpartition(".")[2], file=file, full_name=name)

    counts = {tuple(frame(*each) for each in stack): n for stack, n in profile.items()}
    return recording_of(path, counts, **facts)


def py_spy_raw(profile=PROFILE, roots=""):
    def frame(name, file):
        return f"{name} ({file.removeprefix('/srv/my app/')}:7)"

    lines = (f"{roots}{';'.join(frame(*f) for f in stack)} {n}\n" for stack, n in profile.items())
    return "".join(lines).encode()


def tachyon(profile=PROFILE):
    roots = "tid:7;<native>;<frozen runpy>:_run_module_as_main:201;<frozen runpy>:_run_code:87"
    return "".join(
        f"{roots};{';'.join(f'{file.split(chr(47))[-1]}:{name}:7' for name, file in stack)} {n}\n"
        for stack, n in profile.items()
    ).encode()


def perf(profile=PROFILE, period=10101010):
    def frame(name, file):
        return f"py::{name}:{file};_PyEval_EvalFrameDefault"

    kernel = "asm_exc_page_fault;handle_mm_fault"
    return "".join(
        f"python3;_start;{';'.join(frame(*f) for f in stack)};{kernel} {n * period}\n"
        for stack, n in profile.items()
    ).encode()


def austin_text(profile=PROFILE, mode="cpu"):
    lines = ["# austin: 3.7.0", "# interval: 10000", f"# mode: {mode}", ""]
    for stack, n in profile.items():
        frames = ";".join(f"{file}:{name}:7" for name, file in stack)
        lines += [f"P5;T0:5;{frames} 10000"] * n
    return "\n".join([*lines, "", "# duration: 20000000", ""]).encode()


def varint(value):
    first, value = (abs(value) & 0x3F) | (0x40 if value < 0 else 0), abs(value) >> 6
    out = [first]
    while value:
        out[-1] |= 0x80
        out.append(value & 0x7F)
        value >>= 7
    return bytes(out)


def event(number, *fields):
    parts = (f.encode() + b"\0" if isinstance(f, str) else varint(f) for f in fields)
    return bytes([number]) + b"".join(parts)


def mojo(profile=PROFILE, version=3):
    out = [b"MOJ" + varint(version), event(1, "austin", "3.7.0"), event(1, "mode", "cpu")]
    head = event(2, 5, 0, "5") if version >= 3 else event(2, 5, "5")
    keys = {}
    for stack, n in profile.items():
        definitions = b""
        for name, file in stack:
            if (name, file) not in keys:
                key = keys[name, file] = 1000 * (len(keys) + 1)
                position = (7,) if version == 1 else (7, 7, 1, 9)
                definitions += event(11, key + 1, file) + event(11, key + 2, name)
                definitions += event(3, key, key + 1, key + 2, *position)
        body = b"".join(event(5, keys[frame]) for frame in stack) + event(9, 10_000)
        out += [head + definitions + body, (head + body) * (n - 1)]
    return b"".join([*out, event(1, "duration", "20000000")])


def _speedscope(profile, body):
    frames = list(dict.fromkeys(frame for stack in profile for frame in stack))
    indexed = {tuple(map(frames.index, stack)): n for stack, n in profile.items()}
    shared = [{"name": name, "file": file, "line": 7, "col": None} for name, file in frames]
    document = {"profiles": [body(indexed)], "shared": {"frames": shared}}
    return json.dumps(document | {"activeProfileIndex": None}, ensure_ascii=False).encode()


def speedscope_sampled(profile=PROFILE):
    def body(indexed):
        samples = [stack for stack, n in indexed.items() for _ in range(n)]
        weights = [0.01] * len(samples)
        return {"type": "sampled", "unit": "seconds", "samples": samples, "weights": weights}

    return _speedscope(profile, body)


def speedscope_evented(profile=PROFILE):
    def body(indexed):
        events, now = [], 0
        for stack, n in indexed.items():
            events += [{"type": "O", "frame": frame, "at": now} for frame in stack]
            now += 10 * n
            events += [{"type": "C", "frame": frame, "at": now} for frame in reversed(stack)]
        return {"type": "evented", "unit": "milliseconds", "events": events}

    return _speedscope(profile, body)


TEXT_FORMATS = [py_spy_raw, tachyon, perf, austin_text, speedscope_sampled, speedscope_evented]
FORMATS = [*TEXT_FORMATS, mojo]
