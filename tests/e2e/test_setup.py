"""How ./run gets its environment, tried on a copy of its scripts with a short package list."""

import os
import platform
import shutil
import subprocess
import sys

import pytest
from harness import ROOT


@pytest.fixture
def checkout(tmp_path):
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    shutil.copy(ROOT / "environment.yml", tmp_path)
    (tmp_path / "bin").mkdir()
    return tmp_path


def make_environment(checkout):
    """Runs with only the system's basic tools and checkout/bin on the path."""
    for tool in ["bash", "cat", "dirname", "grep", "mkdir", "rm", "sed", "tr", "uname"]:
        if not (checkout / "bin" / tool).exists():
            (checkout / "bin" / tool).symlink_to(shutil.which(tool))
    env = {key: value for key, value in os.environ.items() if not key.startswith("BATON_")}
    command = [checkout / "scripts" / "make-environment", checkout / ".env"]
    return subprocess.check_output(command, env=env | {"PATH": str(checkout / "bin")}, text=True)


def stand_in(checkout, name, script):
    (checkout / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
    (checkout / "bin" / name).chmod(0o755)


def test_with_no_solver_py_rattler_is_fetched_and_installs_the_packages(checkout):
    # Each form of spec that the real list has.
    specs = "  - ninja>=1.10\n  - zstd\n  - xxhash=0.8\n  - libutf8proc=2.9.0=h*\n"
    (checkout / "environment.yml").write_text(f"dependencies:\n  # A comment\n{specs}")
    stand_in(checkout, "python3", f'exec "{sys.executable}" "$@"')
    assert "with rattler" in make_environment(checkout)
    assert subprocess.check_output([checkout / ".env/bin/ninja", "--version"]).startswith(b"1.")
    assert list(checkout.glob(".env/conda-meta/libutf8proc-2.9.0-h*"))
    assert make_environment(checkout) == ""


@pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="names linux-64 builds"
)
@pytest.mark.parametrize("solver", ["micromamba", "rattler"])
def test_installing_a_new_release_keeps_what_the_user_put_in_the_folder(checkout, solver):
    if solver != "rattler" and not shutil.which(solver):
        pytest.skip(f"{solver} is not installed")
    (checkout / "environment.yml").write_text("  # Libraries\n  - xxhash\n  # Build\n")
    records, folder = checkout / ".env/conda-meta", checkout / "installed"
    records.mkdir(parents=True)
    for record in (ROOT / ".env/conda-meta").glob("libstdcxx-[0-9]*"):
        shutil.copy(record, records)

    builds = {"0.8.2": "hd590300_0", "0.8.3": "hec8ed23_1"}

    def install(version, tool=solver):
        for old in records.glob("xxhash-*"):
            old.unlink()
        (records / f"xxhash-{version}-{builds[version]}.json").touch()
        command = [checkout / "scripts/make-runtime", checkout / ".env", folder]
        return subprocess.run(command, env=os.environ | {"BATON_SOLVER": tool}).returncode

    def versions():
        return [path.name for path in folder.glob("lib/libxxhash.so.0.*")]

    assert install("0.8.2") == 0
    (folder / "cluster.key").write_text("mine")
    assert install("0.8.3", tool="false") == 1 and versions() == ["libxxhash.so.0.8.2"]
    assert install("0.8.3") == 0 and versions() == ["libxxhash.so.0.8.3"]
    assert (folder / "cluster.key").read_text() == "mine"
    (folder / "baton-runtime.txt").unlink()
    assert install("0.8.2") == 1 and (folder / "cluster.key").exists()


@pytest.mark.parametrize("solver", ["micromamba", "mamba", "conda"])
@pytest.mark.parametrize("build", ["cpu", "cuda", "mps"])
def test_the_solver_at_hand_is_asked_for_the_build_that_suits_the_machine(checkout, solver, build):
    stand_in(checkout, solver, f'mkdir -p "{checkout}/.env/conda-meta"; echo "$@"')
    system, machine = ("Darwin", "arm64") if build == "mps" else ("Linux", platform.machine())
    stand_in(checkout, "uname", f'[ "$1" = -s ] && echo {system} || echo {machine}')
    if build == "cuda":
        stand_in(checkout, "nvidia-smi", "echo GPU 0: a card")
    # conda-forge's recipe calls the build with Metal cpu_accelerate.
    assert f" llama.cpp >=9222,<=11669 {build.replace('mps', 'cpu')}* " in make_environment(
        checkout
    )


# It offers b11000 unless b9222 is demanded.
SOLVER = """case "$*" in *"llama.cpp ==9222 "*) version=9222 ;; *) version=11000 ;; esac
mkdir -p "$5/conda-meta" && touch "$5/conda-meta/llama.cpp-$version-cpu_0.json"
"""


@pytest.mark.parametrize(("works_on", "taken"), [(11000, 11000), (9222, 9222), (0, None)])
def test_a_llama_cpp_that_fails_to_build_gives_way_to_the_oldest(checkout, works_on, taken):
    shutil.copy(ROOT / "run", checkout)
    stand_in(checkout, "micromamba", SOLVER)
    stand_in(checkout, "cmake", "true")
    stand_in(checkout, "ninja", f'ls "{checkout}"/.env/conda-meta/llama.cpp-{works_on}-*')
    env = {"PATH": f"{checkout}/bin:{os.environ['PATH']}"}
    first = subprocess.run([checkout / "run", "build"], env=env, capture_output=True, text=True)
    assert (first.returncode == 0) == (taken is not None)
    assert ("b11000, or fails its self-test there; taking b9222" in first.stderr) == (
        taken != 11000
    )
    # The choice is remembered only if it helped.
    assert (checkout / ".env.fallback").exists() == (taken == 9222)
    if taken:
        again = subprocess.run([checkout / "run", "build"], env=env, capture_output=True, text=True)
        assert f"llama.cpp-{taken}-" in again.stderr and "Installing" not in again.stderr


def test_a_folder_with_no_llama_cpp_is_refused(checkout):
    shutil.copy(ROOT / "run", checkout)
    env = os.environ | {"BATON_LLAMA_BUILD": "nowhere"}
    done = subprocess.run([checkout / "run", "build"], env=env, capture_output=True, text=True)
    assert done.returncode == 1 and "debian or a folder, not nowhere" in done.stderr
