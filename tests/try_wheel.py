"""Builds the wheel, and runs the README's first example on it in each Python that pyproject.toml allows.

It needs only the standard library. A Python is looked for on the PATH as `python3.12` and so on.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).parent.parent
# Runs after the example, on what it has exported.
CHECK = """
assert "site-packages" in tp.__file__, tp.__file__
served = tf.saved_model.load("models/own/1")
tf.debugging.assert_near(served.serve(tf.constant(texts)), model(texts), atol=1e-5)
"""


def allowed_pythons():
    allowed = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["requires-python"]
    first, stop = re.fullmatch(r">=3\.(\d+),<3\.(\d+)", allowed).groups()
    return [f"3.{minor}" for minor in range(int(first), int(stop))]


def executable(version):
    """pyenv's stand-in for a Python works only once that version is chosen."""
    command = [f"python{version}", "-c", "import sys; print(sys.executable)"]
    for choice in ({}, {"PYENV_VERSION": version}):
        if shutil.which(command[0]):
            found = subprocess.run(command, env=os.environ | choice, capture_output=True, text=True)
            if found.returncode == 0:
                return found.stdout.strip()
    sys.exit(f"Python {version} is allowed by pyproject.toml, and there is no {command[0]} on the PATH. Install it.")


def main():
    running = "{}.{}".format(*sys.version_info)
    pythons = {version: sys.executable if version == running else executable(version) for version in allowed_pythons()}
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.S)[1]
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    with tempfile.TemporaryDirectory() as folder:
        # Built from a copy, so that nothing of an earlier build gets into it.
        source = Path(folder, "source")
        shutil.copytree(ROOT / "src", source / "src", ignore=shutil.ignore_patterns("*.egg-info", "__pycache__"))
        for name in ("pyproject.toml", "README.md", "LICENSE"):
            shutil.copy(ROOT / name, source)
        for version, python in pythons.items():
            with tempfile.TemporaryDirectory() as work:
                installed = Path(work, "venv", "bin", "python")
                subprocess.run([python, "-m", "venv", installed.parents[1]], check=True)
                pip = [installed, "-m", "pip", "--quiet", "--disable-pip-version-check"]
                if not any(Path(folder).glob("*.whl")):
                    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", folder, source], check=True)
                subprocess.run([*pip, "install", "--no-compile", *Path(folder).glob("*.whl")], check=True)
                subprocess.run([installed, "-c", example + CHECK], cwd=work, env=environment, check=True)
            print(f"The README's example runs on Python {version}.", flush=True)


if __name__ == "__main__":
    main()
