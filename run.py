"""Set up .venv, then run the demo or the tests. Needs only Python 3.11 or newer.

python run.py demo [ARGUMENTS OF multiproto demo]
python run.py test [ARGUMENTS OF pytest]
python run.py setup
"""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
HEADLESS = sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))

QT_LIBRARIES = """
    libgl1 libegl1 libglx-mesa0 libgl1-mesa-dri libglib2.0-0 libdbus-1-3 libfontconfig1 fonts-dejavu-core
    libx11-xcb1 libxkbcommon-x11-0 libxcb-cursor0 libxcb-icccm4 libxcb-image0 libxcb-keysyms1 libxcb-randr0
    libxcb-render-util0 libxcb-shape0
"""
VIRTUAL_DISPLAY = " xvfb xauth"


def install_python_packages() -> None:
    stamp, wanted = VENV / "installed-from.txt", f"{ROOT}\n".encode() + (ROOT / "pyproject.toml").read_bytes()
    if stamp.exists() and stamp.read_bytes() == wanted:
        return
    print(f"Installing into {VENV}. The first time takes a few minutes.", flush=True)
    venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    subprocess.run([PYTHON, "-m", "pip", "install", "--editable", ".[dev]"], cwd=ROOT, check=True)
    stamp.write_bytes(wanted)


def install_system_packages(names: str) -> None:
    if sys.platform != "linux":
        return
    if not shutil.which("apt-get"):
        print("If napari doesn't start, install your system's equivalents of:", *names.split())
        return
    listing = ["dpkg-query", "--show", "--showformat=${db:Status-Status} ${Package}\n"]
    lines = subprocess.run(listing, capture_output=True, text=True, check=True).stdout.splitlines()
    # Newer releases have renamed some libraries with the suffix t64.
    installed = {line.split()[1].removesuffix("t64") for line in lines if line.startswith("installed ")}
    if missing := [name for name in names.split() if name not in installed]:
        print("Installing the X and OpenGL libraries that napari needs:", *missing, flush=True)
        apt = [*([] if os.geteuid() == 0 else ["sudo"]), "env", "DEBIAN_FRONTEND=noninteractive", "apt-get"]
        subprocess.run([*apt, "update"], check=False)  # one stale source must not stop the rest
        subprocess.run([*apt, "install", "--yes", "--no-install-recommends", *missing], check=True)


def main(task: str = "", *arguments: str) -> int:
    if task not in ("demo", "test", "setup") or sys.version_info < (3, 11):
        sys.exit(__doc__)
    install_python_packages()
    if task == "demo":
        if not HEADLESS:
            install_system_packages(QT_LIBRARIES)
        return subprocess.call([PYTHON.with_name("multiproto"), "demo", *arguments])
    install_system_packages(QT_LIBRARIES + VIRTUAL_DISPLAY * HEADLESS)
    if task == "setup":
        return 0
    display = ["xvfb-run", "--auto-servernum", "--server-args=-screen 0 1600x1000x24"] if HEADLESS else []
    return subprocess.call([*display, PYTHON, "-m", "pytest", *arguments], cwd=ROOT)


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]))
    except subprocess.CalledProcessError as error:
        sys.exit(
            f"Set-up stopped at: {' '.join(map(str, error.cmd))}\nFix the cause above and run this again."
        )
