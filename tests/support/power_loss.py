"""Simulates a power cut from a trace of system calls, by removing the data that was never synced."""

import os
import re
from collections import defaultdict
from pathlib import Path

CALLS = "openat,write,pwrite64,lseek,fsync,fdatasync,rename,renameat,renameat2"


def build_strace_command(trace):
    """Return the prefix for the command whose power will be cut."""
    return "strace", "--seccomp-bpf", "-f", "-y", "-z", "-qq", "-s0", "-e", f"trace={CALLS}", "-o", trace


def truncate_to_synced(directory, trace):
    """Truncate each file to its synced length, and remove those whose name was never synced."""
    position, written, synced = defaultdict(int), defaultdict(int), defaultdict(int)
    named, durable = set(), set()
    for call, arguments, result in re.findall(
        r"^\d+ +(\w+)\((.*)\) += (\d+)", trace.read_text(), re.MULTILINE
    ):
        paths = re.findall(r'"(/[^"]*)"', arguments) or re.findall(r"<(/[^>]*)>", arguments)
        if not paths:
            continue
        path = Path(paths[0])
        if call == "openat" and "O_CREAT" in arguments:
            named.add(path)
        elif call == "lseek":
            position[path] = int(result)
        elif call == "write":
            position[path] += int(result)
            written[path] = max(written[path], position[path])
        elif call == "pwrite64":
            written[path] = max(written[path], int(arguments.rpartition(",")[2]) + int(result))
        elif call.endswith("sync"):
            synced[path] = written[path]
            durable |= {name for name in named if name.parent == path}
        elif call.startswith("rename") and path in durable:  # a file system keeps one name or the other
            durable.add(Path(paths[1]))
            synced[Path(paths[1])] = synced[path]

    for path in [path for path in directory.rglob("*") if path.is_file()]:
        if path in durable:
            os.truncate(path, synced[path])
        else:
            path.unlink()
