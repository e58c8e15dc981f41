"""Install argrad as users do, and use it: `make test-installs ARGS="core torch"`, or all of them.

Each environment is new, and outside the checkout. All have one path, so that those with the same
versions share their compiled code.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
OPTIONAL = PROJECT["optional-dependencies"]
EXTRAS = re.findall(r"\w+", OPTIONAL["all"][0])[1:]
CUDAS = "cuda", "cuda12"
UV = sys.executable, "-m", "uv", "--quiet"
PINNED = "--constraint", ROOT / "constraints.txt"
PYTHONS = "3.11", "3.12", "3.13", "3.14", "3.15"
PLATFORMS = (
    *("x86_64-pc-windows-msvc", "aarch64-apple-darwin"),
    *("x86_64-manylinux_2_28", "aarch64-manylinux_2_28"),
)

ANY_PYTHON = [
    "tests/studies/test_demo.py",
    "tests/fit/test_stored.py",
    "tests/tables/test_files.py",
    "tests/problems/test_top_k.py",
]
WITH_FRAMEWORKS = [
    "tests/bridge/test_host_calls.py",
    "tests/problems/test_hard_inputs.py",
    "tests/relax/test_sinkhorn.py",
    "tests/argmin/test_qp.py",
    "tests/test_contract.py",
]
SAMPLE = (
    "not (test_contract or test_sinkhorn or test_qp or time_limit)"
    " or test_every_transform_and_dtype and float32 and DBB"
    " or test_sinkhorn and (agree or hard_inputs or jit)"
    " or test_qp and (agree or reference or sparse_matrices)"
)


def call(*command, cwd=None):
    words = [str(word) for word in command]
    return subprocess.run(words, cwd=cwd, capture_output=True, text=True, check=False)


def run(*command, cwd=None):
    done = call(*command, cwd=cwd)
    if done.returncode:
        raise AssertionError(f"{' '.join(done.args)}\n{done.stdout}{done.stderr}")
    return done.stdout


class Installs:
    def __init__(self, folder):
        self.folder, self.venv = folder, folder / "venv"
        self.python = self.venv / "bin/python"
        run(*UV, "build", "--out-dir", folder, ROOT)  # the wheel is made from the sdist
        (self.wheel,), (self.sdist,) = folder.glob("*.whl"), folder.glob("*.tar.gz")

    def install(self, *arguments, python=sys.executable, caches="pinned"):
        os.environ["NUMBA_CACHE_DIR"] = str(self.folder / caches / "numba")
        os.environ["PYTHONPYCACHEPREFIX"] = str(self.folder / caches / "python")
        run(*UV, "venv", "--clear", "--python", python, self.venv)
        run(*UV, "pip", "install", "--python", self.python, *arguments)

    def with_extras(self, *extras):
        return f"argrad[{','.join(extras)}] @ {self.wheel.as_uri()}"

    def use(self, *extras):
        with tempfile.TemporaryDirectory(dir=self.folder) as empty:
            run(self.python, Path(__file__).with_name("features.py"), *extras, cwd=empty)

    def demo(self):
        before = sum(os.times()[2:4])
        assert "SPO+" in run(self.venv / "bin/argrad", "demo", cwd=self.folder)
        print(f"  argrad demo: {sum(os.times()[2:4]) - before:.1f} CPU seconds")

    def pytest(self, *arguments):
        summary = run(self.python, "-m", "pytest", "-qp", "no:cacheprovider", *arguments, cwd=ROOT)
        print(f"  {summary.splitlines()[-1]}")

    def files(self):
        """The archives have what git tracks, weights included, and nothing else."""
        tracked = set(run("git", "ls-files", cwd=ROOT).splitlines())
        with tarfile.open(self.sdist) as sdist:
            stray = {name.partition("/")[2] for name in sdist.getnames()} - tracked
        assert stray == {"PKG-INFO"}, stray
        with zipfile.ZipFile(self.wheel) as wheel:
            packed = {f"src/{name}" for name in wheel.namelist() if ".dist-info/" not in name}
        assert not (odd := packed ^ {name for name in tracked if name.startswith("src/")}), odd

    def core(self):
        self.install(*PINNED, self.wheel)
        self.demo()
        self.demo()
        self.use()

    def git(self):
        """By pip, from the last commit."""
        self.install(*PINNED, self.wheel)
        pip = sys.executable, "-m", "pip", "--python", self.python
        run(*pip, "uninstall", "--yes", "argrad")
        run(*pip, "install", "--no-compile", f"git+{ROOT.as_uri()}")
        self.demo()

    def alone(self, extra):
        self.install(*PINNED, self.with_extras(extra))
        self.use(extra)

    def find_python(self, version):
        """From the PATH, or else from conda-forge."""
        if (found := shutil.which(f"python{version}")) and not call(found, "-V").returncode:
            return found
        assert shutil.which("micromamba"), f"This needs python{version} or micromamba on the PATH."
        prefix = self.folder / f"python{version}"
        options = "--yes", "--channel", "conda-forge", "--prefix", prefix
        run("micromamba", "create", *options, f"python={version}")
        return prefix / "bin/python"

    def wheels(self):
        """The extras resolve together, and so each alone, with nothing to build from source."""
        os.environ["MACOSX_DEPLOYMENT_TARGET"] = "14.0"  # the oldest that torch has wheels for
        for cuda in CUDAS:
            (self.folder / f"{cuda}.in").write_text(self.with_extras("all", cuda))

        def refusal(case):
            platform, version, cuda = case
            target = "--python-platform", platform, "--python-version", version
            wanted = self.folder / f"{cuda}.in"
            done = call(*UV, "pip", "compile", wanted, "--only-binary", ":all:", *target)
            return f"{' '.join(case)}\n{done.stderr}" if done.returncode else ""

        with ThreadPoolExecutor(8) as pool:  # they wait for the network
            refusals = "".join(pool.map(refusal, product(PLATFORMS, PYTHONS, CUDAS)))
        assert not refusals, refusals

    def cuda(self, extra):
        """Beside torch, on the newest Python that numba-cuda has, every kernel compiles."""
        python = self.find_python("3.14")
        self.install(self.with_extras("torch", extra), python=python, caches=extra)
        run(self.python, ROOT / "tests/gpu/compile_kernels.py")

    def oldest(self):
        """Every library at the lower bound that the metadata gives it."""
        bounds = " ".join(PROJECT["dependencies"] + [x for key in EXTRAS for x in OPTIONAL[key]])
        pins = map("==".join, re.findall(r"([\w-]+)(?:\[\w+\])?>=([\d.]+)", bounds))
        self.install(self.with_extras("all"), *pins, "hypothesis", "pot", "pytest", caches="oldest")
        self.use(*EXTRAS)
        self.pytest(*ANY_PYTHON, *WITH_FRAMEWORKS, "-k", SAMPLE)

    def newest(self):
        """The whole suite, with the newest Python and the newest of every library."""
        # CVXPY and Moreau run there, without a solver that argrad does not call.
        (unused := self.folder / "unused.txt").write_text("osqp\n")
        wanted = self.with_extras("all"), "cvxpy", "moreau", "--excludes", unused
        tools = "--group", f"{ROOT / 'pyproject.toml'}:test"
        self.install(*wanted, *tools, python=self.find_python(PYTHONS[-1]), caches="newest")
        self.use(*EXTRAS)
        self.pytest()


def main():
    checks = {name: getattr(Installs, name) for name in ("files", "wheels", "core", "git")}
    checks |= {extra: partial(Installs.alone, extra=extra) for extra in EXTRAS}
    checks |= {extra: partial(Installs.cuda, extra=extra) for extra in CUDAS}
    checks |= {name: getattr(Installs, name) for name in ("oldest", "newest")}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(checks))
    names = parser.parse_args().names or list(checks)
    if unknown := set(names) - set(checks):
        parser.error(f"{', '.join(unknown)}: choose from {', '.join(checks)}")
    os.environ.pop("PYTHONPATH", None)
    failed = []
    with tempfile.TemporaryDirectory() as folder:
        installs = Installs(Path(folder))
        for name in names:
            print(name, flush=True)
            try:
                checks[name](installs)
            except AssertionError as error:
                print(f"  FAILED: {error}", flush=True)
                failed.append(name)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else None)


if __name__ == "__main__":
    main()
