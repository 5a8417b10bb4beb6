#!/usr/bin/env python3
"""Set hpcfg up in .venv, then run both demos on two ranks, or the tests. Only the set-up needs a network."""

import argparse
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
BIN = ROOT / ".venv" / "bin"
INSTALLED = ROOT / ".venv" / "installed-setup.cfg"


def run(program: str, *arguments: str) -> None:
    environment = {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    if status := subprocess.call([BIN / program, *arguments], cwd=ROOT, env=environment):
        sys.exit(status)


def set_up() -> None:
    wanted = (ROOT / "setup.cfg").read_bytes()
    if not (INSTALLED.exists() and INSTALLED.read_bytes() == wanted):
        print("Installing hpcfg and an MPI into .venv", flush=True)
        venv.create(BIN.parent, with_pip=True, symlinks=True)
        run("python", "-m", "pip", "install", "--quiet", "--editable", ".[mpich,test,lint]")
        INSTALLED.write_bytes(wanted)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["demo", "test", "install"])
    parser.add_argument("options", nargs=argparse.REMAINDER, help="passed on to hpcfg or pytest")
    arguments = parser.parse_args()
    set_up()
    if arguments.action == "demo":
        for campaign in ("smica", "biposh"):
            run("mpiexec", "-n", "2", "hpcfg", campaign, f"{campaign}-demo", *arguments.options)
    elif arguments.action == "test":
        run("pytest", *(arguments.options or ["--numprocesses=2", "--dist=loadgroup"]))


if __name__ == "__main__":
    main()
