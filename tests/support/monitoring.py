"""Run Python in a subprocess that blocks network access and logs imports."""

import os
import subprocess
import sys
from pathlib import Path

from huggingface_hub.constants import HF_HUB_CACHE

import speechseq

# Installed as sitecustomize, so that it also runs in every child process.
AUDIT_HOOK = """
import os, sys

def audit_event(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto", "urllib.Request"):
        with open(os.environ["ATTEMPTS"], "a") as log:
            print(event, file=log)
        raise OSError("the test allows no network")
    if event == "import":
        with open(os.environ["IMPORTS"], "a") as log:
            print(arguments[0], file=log)

sys.addaudithook(audit_event)
"""


def run_monitored(directory: Path, *arguments, **variables):
    """Run Python with `arguments` and the environment `variables`, as a new user outside CI.

    Returns the completed process, the blocked network events and the imported module names.
    """
    (directory / "home").mkdir(exist_ok=True)
    (directory / "sitecustomize.py").write_text(AUDIT_HOOK)
    logs = {name: directory / name for name in ("ATTEMPTS", "IMPORTS")}
    for log in logs.values():
        log.write_text("")
    environment = {name: value for name, value in os.environ.items() if name != "CI"}
    python_path = os.pathsep.join([str(directory), str(Path(speechseq.__file__).parents[1])])
    environment |= {"PYTHONPATH": python_path, "HF_HUB_CACHE": HF_HUB_CACHE} | logs | variables
    result = subprocess.run(
        [sys.executable, *arguments],
        env=environment,
        capture_output=True,
        encoding="utf-8",
        cwd=directory,
    )
    return result, *(set(log.read_text().split()) for log in logs.values())
