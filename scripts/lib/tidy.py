"""Runs clang-tidy on sources in parallel, skipping those that have passed before as they are now.

Usage: tidy.py BUILD_DIR SOURCE...
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

CLANG_TIDY = "clang-tidy-22"
PASSED = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "hotrow" / "tidy"


def fingerprint(source: Path, command: list[str]) -> str:
    """Covers the tool, its settings, the flags, and the text of every file that is included."""
    output = command.index("-o")
    rule = subprocess.check_output([*command[:output], *command[output + 2 :], "-M"], text=True)
    digest = hashlib.sha256(subprocess.check_output([CLANG_TIDY, "--version"]))
    digest.update(subprocess.check_output([CLANG_TIDY, "--dump-config", source, "--"]))
    digest.update(" ".join(command).replace(str(Path.cwd()), "").encode())
    for included in shlex.split(rule.replace("\\\n", " "))[1:]:
        digest.update(Path(included).read_bytes())
    return digest.hexdigest()


def passes(build: Path, commands: dict[Path, list[str]], source: Path) -> bool:
    stamp = PASSED / fingerprint(source, commands[source.resolve()])
    if not stamp.exists():
        tidy = [CLANG_TIDY, "--quiet", "-p", str(build), str(source)]
        result = subprocess.run(tidy, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            print(result.stdout or result.stderr, flush=True)
            return False
        stamp.touch()
    return True


def main() -> int:
    build, *sources = map(Path, sys.argv[1:])
    entries = json.loads((build / "compile_commands.json").read_text())
    commands = {Path(entry["file"]).resolve(): shlex.split(entry["command"]) for entry in entries}
    PASSED.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(partial(passes, build, commands), sources))
    print(f"clang-tidy found fault with {results.count(False)} of {len(results)} files")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
