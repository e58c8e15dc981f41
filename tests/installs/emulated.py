"""Run tests as on Windows or on ARM, from Debian on x86: `make test-windows`, `make test-arm`.

The arguments after the platform are pytest's. With no path among them, it runs the tests of the
solvers and the files. A platform's Python, its wheels and the code compiled there are kept in
~/.cache/argrad-emulated, so only the first run waits for them.

windows  needs micromamba, and Debian's wine, wine64 and binutils-mingw-w64-x86-64
arm      needs Debian's qemu-user-static and mmdebstrap
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
HOME = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "argrad-emulated"
TOOLS = "gurobipy", "hypothesis", "pot", "pulp", "pyomo", "pytest"
SOLVERS_AND_FILES = [
    "tests/solvers",
    "tests/problems",
    "tests/argmin/test_qp.py",
    "tests/relax/test_sinkhorn.py",
    "tests/fit/test_stored.py",
    "tests/tables/test_files.py",
    "tests/routing/test_files.py",
    "tests/routing/test_published_files.py",
    "tests/runtime/test_checkpoints.py",
    "tests/runtime/compiler",
    "tests/runtime/test_files.py",
    "tests/runtime/test_memory.py",
    "tests/runtime/test_simd.py",
]


def run(*command, **options):
    subprocess.run([str(word) for word in command], check=True, **options)


class Windows:
    """conda-forge's Python 3.11 under Wine 8, where 3.12 does not load."""

    folder, wheels = HOME / "windows", "x86_64-pc-windows-msvc"
    packages = folder / "Lib/site-packages"
    python = "wine", folder / "python.exe"
    variables = {  # noqa: RUF012
        "WINEPREFIX": str(HOME / "wine"),
        "WINEDEBUG": "-all",
        # Microsoft's C and C++ libraries, which conda brings: NumPy and JAX crash on Wine's own.
        "WINEDLLOVERRIDES": "ucrtbase,msvcp140,vcruntime140,vcruntime140_1=n,b;mscoree=;mshtml=",
        "KMP_AFFINITY": "disabled",  # or torch's OpenMP aborts, for a call that Wine lacks
        "WINEPATH": f"Z:{folder};Z:{folder}/Library/bin",
    }

    def create(self):
        options = "--quiet", "--yes", "--platform", "win-64", "--channel", "conda-forge"
        run("micromamba", "create", *options, "--prefix", self.folder, "python=3.11")
        shutil.rmtree(self.folder / "lib")  # to Windows it is one name with Lib
        # Rust's wheels draw random bytes from a library that Wine 8 lacks. This one forwards.
        (exports := self.folder / "bcryptprimitives.def").write_text(
            "EXPORTS\nProcessPrng = advapi32.SystemFunction036\n"
        )
        run("x86_64-w64-mingw32-ld", "--dll", "-e", "0", "-o", exports.with_suffix(".dll"), exports)
        run("wine", "winecfg", "-v", "win10")

    def path(self, path):
        return f"Z:{path}"


class Arm:
    """Debian's Python 3.11 under QEMU, with the instructions of a Graviton 2."""

    folder, wheels = HOME / "arm", "aarch64-manylinux_2_36"
    packages = folder / "usr/lib/python3/dist-packages"
    python = (folder / "usr/bin/python",)
    variables = {"QEMU_CPU": "neoverse-n1", "QEMU_LD_PREFIX": str(folder)}  # noqa: RUF012
    path = str

    def create(self):
        options = "--variant=extract", "--arch=arm64", "--include=python3,libstdc++6,libgomp1"
        run("mmdebstrap", "--quiet", *options, "bookworm", self.folder)
        self.describe_the_cpu()
        # Python takes this script for itself, so a test's subprocesses are emulated too.
        (script,) = self.python
        script.write_text(f'#!/bin/sh\nexec qemu-aarch64-static -0 "$0" "{script}3.11" "$@"\n')
        script.chmod(0o755)

    def describe_the_cpu(self):
        """QEMU would pass on the host's description, which LLVM ignores and torch crashes on."""
        core = (
            "processor\t: {}\nFeatures\t: fp asimd aes pmull sha1 sha2 crc32 atomics fphp asimdhp "
            "asimdrdm lrcpc dcpop asimddp\nCPU implementer\t: 0x41\nCPU architecture: 8\n"
            "CPU variant\t: 0x3\nCPU part\t: 0xd0c\nCPU revision\t: 1\n\n"
        )
        (self.folder / "proc").mkdir(exist_ok=True)
        (self.folder / "proc/cpuinfo").write_text("".join(map(core.format, range(os.cpu_count()))))


def prepare(platform):
    if not (created := platform.folder / "created").exists():
        shutil.rmtree(platform.folder, ignore_errors=True)
        HOME.mkdir(parents=True, exist_ok=True)
        platform.create()
        created.touch()
    wanted = (ROOT / "constraints.txt").read_bytes() + repr(TOOLS).encode()
    if created.read_bytes() != wanted:
        run(
            *(sys.executable, "-m", "uv", "--quiet", "pip", "install", "--only-binary", ":all:"),
            *("--target", platform.packages, "--python-platform", platform.wheels),
            *("--python-version", "3.11", "--constraint", "constraints.txt", "--compile-bytecode"),
            *("--requirements", "pyproject.toml", "--extra", "all", *TOOLS),
            cwd=ROOT,
        )
        created.write_bytes(wanted)


def main(name="", *arguments):
    if name not in (platforms := {"windows": Windows, "arm": Arm}):
        sys.exit(__doc__)
    platform = platforms[name]()
    os.environ.update(platform.variables, OMP_NUM_THREADS="1")
    prepare(platform)
    # Compiled code is kept by the path of its source. With a copy, all checkouts share it.
    shutil.rmtree(source := HOME / f"{name}-source", ignore_errors=True)
    shutil.copytree(ROOT / "src", source, ignore=shutil.ignore_patterns("*.nb?"))
    paths = {"PYTHONPATH": source, "NUMBA_CACHE_DIR": HOME / f"{name}-compiled"}
    if data := os.environ.get("ARGRAD_DATA"):
        paths["ARGRAD_DATA"] = Path(data).resolve()
    os.environ.update({key: platform.path(path) for key, path in paths.items()})
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    options = "-q", "-p", "no:cacheprovider", "-o", "faulthandler_timeout=3000"
    defaults = "-o", f"testpaths={' '.join(SOLVERS_AND_FILES)}"
    command = [*platform.python, "-m", "pytest", *options, *defaults, *arguments]
    # Python under Wine cannot start on a file or a closed input, so it gets pipes.
    with subprocess.Popen(
        command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as tests:
        tests.stdin.close()
        while said := tests.stdout.read1():
            os.write(1, said)
    sys.exit(tests.returncode)


if __name__ == "__main__":
    main(*sys.argv[1:])
