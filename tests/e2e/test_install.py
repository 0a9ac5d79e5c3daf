"""`cmake --install`, and the examples as a project of their own."""

import re
import shutil
import subprocess
from pathlib import Path

import httpx
import pytest
import scripted_model
from harness import BUILD, ROOT, Server, zoo

pytestmark = pytest.mark.skipif(
    re.search("^BATON_LLAMA_PREFIX:PATH=.", (BUILD / "CMakeCache.txt").read_text(), re.M)
    is not None,
    reason="only a build on conda-forge's llama.cpp can be installed",
)


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    made = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", BUILD, "--prefix", made)
    return made


@pytest.fixture(scope="module")
def examples(prefix, tmp_path_factory):
    source = shutil.copytree(ROOT / "examples", tmp_path_factory.mktemp("examples") / "source")
    cache = dict(re.findall(r"^(\w+):\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.M))
    settings = [
        f"-DCMAKE_PREFIX_PATH={prefix}",
        f"-DCMAKE_CXX_COMPILER={cache['CMAKE_CXX_COMPILER']}",
    ]
    if cache["BATON_SANITIZE"]:
        settings += [f"-DCMAKE_CXX_FLAGS=-fsanitize={cache['BATON_SANITIZE']}"]
    run("cmake", "-S", source, "-B", source / "build", "-G", "Ninja", *settings)
    run("cmake", "--build", source / "build")
    return source / "build"


def test_the_installed_program_serves_a_split_model_with_no_environment(prefix, server):
    program, bare = [prefix / "bin" / "baton"], {"HOME": str(Path.home())}
    with Server("-m", zoo("llama"), "--local-workers", 1, program=program, env=bare) as installed:
        assert installed.fingerprint() == server.fingerprint()


def test_another_project_builds_against_the_library_and_gets_a_receipt(examples):
    done = run(examples / "example_generate", zoo("llama+quick"), "hello")
    assert done.stdout and re.search(r"receipt example: \d+ tokens in, [1-9]\d* out", done.stderr)


def test_another_project_takes_several_models_in_turn(examples, tmp_path):
    for name in "first", "second":
        scripted_model.write(tmp_path / f"{name}.gguf", "I am", f" the {name}")
    done = run(examples / "example_models", tmp_path, "Who?")
    assert done.stdout == "first: I am the first\nsecond: I am the second\n"
    assert "unloading first" in done.stderr


def test_another_project_serves_http_with_its_hooks(examples):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([examples / "example_serve", zoo("llama+quick")], **pipes) as process:
        client = httpx.Client(
            base_url=process.stdout.readline().strip(), trust_env=False, timeout=60
        )
        chat = {"messages": [{"role": "user", "content": "hi"}], "logit_bias": {"300": 100}}
        assert "one sentence" in client.post("/apply-template", json=chat).json()["prompt"]
        (choice,) = client.post("/v1/chat/completions", json=chat).json()["choices"]
        assert choice["message"]["content"].endswith("...") and choice["finish_reason"] == "stop"
        chat["tools"] = [{"type": "function", "function": {"name": "f"}}]
        denied = client.post("/v1/chat/completions", json=chat)
        assert denied.status_code == 403 and "calls no tools" in denied.text
        client.close()
    assert process.returncode == 0
