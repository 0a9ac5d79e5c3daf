"""What the build enforces, and what it leaves out."""

import subprocess

import pytest
from harness import ROOT
from test_setup import checkout, make_environment, stand_in  # noqa: F401


@pytest.mark.parametrize(("header", "passes"), [("base/text.h", True), ("stage/stage.h", False)])
def test_a_folder_may_include_only_those_that_it_links(tmp_path, header, passes):
    (tmp_path / "policy.h").write_text(f'#include <sys/types.h>\n#include "{header}"\n')
    command = ["cmake", f"-DFOLDER={tmp_path}", "-DALLOWED=base|schedule", "-P"]
    done = subprocess.run(
        [*command, ROOT / "cmake/check_includes.cmake"], capture_output=True, text=True
    )
    assert (done.returncode == 0) == passes and (header in done.stderr) != passes


def test_serving_installs_no_tools_and_testing_adds_them(checkout):  # noqa: F811
    stand_in(checkout, "micromamba", f'mkdir -p "{checkout}/.env/conda-meta"; echo "$@"')
    serving = make_environment(checkout)
    assert "create " in serving and " ninja" in serving
    assert not any(name in serving for name in (" python", "clang-tools", "selenium", "gtest"))
    command = [checkout / "scripts/make-environment", checkout / ".env", "developing"]
    developing = subprocess.check_output(command, env={"PATH": checkout / "bin"}, text=True)
    assert "install --yes" in developing and "clang-tools" in developing
    assert make_environment(checkout) == ""
