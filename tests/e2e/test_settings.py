"""Flags, variables and settings files, and llama-server's command lines."""

import re
import subprocess
import tomllib

import pytest
from harness import Server, baton, plan, refusal, zoo

COMMANDS = ["serve", "worker", "plan", "verify", "pull", "chat", "bench"]
CLEAN = '''version = 1
alias = "café 🙂"
port = 9000
workers = ["a:1", "b:2"]
chat-template = """
{{ messages }}
second line"""
'''


def printed(*arguments, env=None):
    result = baton(*arguments, "--print-config", env=env or {})
    assert result.returncode == 0, result.stderr
    return result


def settings(*arguments, env=None):
    return tomllib.loads(printed(*arguments, env=env).stdout)


@pytest.fixture
def file(tmp_path):
    def write(content):
        path = tmp_path / "baton.toml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def test_flag_beats_variable_beats_file_and_each_is_named(file):
    path = file("port = 1\nctx_size = 1\nparallel = 1\nworkers = ['a:1']\nmodel = 'a.gguf'\n")
    variables = {"BATON_CONFIG": str(path), "BATON_PORT": "2", "BATON_CTX_SIZE": "2"}
    text = printed("serve", "--port=3", "--workers", "b:2", "-hf", "o/n", env=variables).stdout
    for line in (
        r"port = 3 +# --port",
        r"ctx-size = 2 +# BATON_CTX_SIZE",
        r"parallel = 1 +# .*baton.toml, line 3.*",
        r'workers = \["b:2"\] +# --workers',
        r'hf-repo = "o/n" +# -hf .*',
        r"ubatch-size = 512 +# default",
    ):
        assert re.search(f"^{line}$", text, re.M), (line, text)
    assert "model" not in tomllib.loads(text)


@pytest.mark.parametrize("command", COMMANDS)
def test_printed_defaults_load_again_and_the_help_lists_them(file, command):
    text = printed(command).stdout
    assert settings(command, "--config", file(text)) == tomllib.loads(text)
    manual = baton(command, "--help").stdout
    assert all(f"--{key}" in manual for key in tomllib.loads(text))


def test_printed_values_load_again_without_secrets(file):
    flags = ["--api-key", "s3cret", "-hft", "s3cret", "-a", 'a "b"\\\n\x7f', "--temp", ".5"]
    flags += ["--cpu-moe", "--no-prefill-assistant", "--no-mmap", "--chunk", "8,16", "-fa", "on"]
    flags += ["--memory", "1.5 GB", "--chat-template-kwargs", '{"a": "b"}', "-ngl", "all"]
    result = printed("serve", *flags)
    assert "s3cret" not in result.stdout + result.stderr
    values = tomllib.loads(result.stdout)
    assert values["alias"] == 'a "b"\\\n\x7f' and values["temp"] == 0.5
    assert values["prefill-assistant"] is False and values["chunk"] == [8, 16]
    assert settings("serve", "--config", file(result.stdout)) == values


def test_one_file_serves_every_command(file):
    path = file(
        f"model = '{zoo('llama')}'\nlisten = '127.0.0.1:1'\nthreads = 1\nlocal-workers = 1\n"
        "chat-template-kwargs = { effort = 'low' }\n"
        "[serve]\nctx-size = 300\n[worker]\nthreads = 3\n"
    )
    assert settings("worker", "--config", path)["threads"] == 3
    assert "to other commands: listen" in printed("serve", "--config", path).stderr
    planned = plan(env={"BATON_CONFIG": str(path), "HOME": str(path.parent)})
    assert (planned["context_tokens"], len(planned["stages"])) == (300, 2)
    with Server("--config", path) as server:
        assert server.http.get("/v1/models").json()["data"][0]["meta"]["n_ctx"] == 300


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("\nprot = 1", "line 2: prot is no setting; did you mean port?"),
        ("[worker]\nport = 1", "line 2: port is no setting of `baton worker`"),
        ("[server]\nport = 1", "did you mean serve?"),
        ("\n\nport = '9000'", "line 3: port must be a whole number"),
        ("port = 70000", "line 1: port: must be between 0 and 65535"),
        ("workers = [true]", "line 1: workers must be a list"),
        ("local-workers = 99", "line 1: local-workers: must be between 0 and 64"),
        ("version = 2\nnew-key = 1", "version 2 of the settings is newer"),
        ("ctx-size = 1\nctx_size = 2", "keep one"),
        ("config = 'other.toml'", "cannot be set in a file"),
        ("rpc = 'a:1'", "line 1: rpc: not supported"),
        ("alias = tiny", 'key = "text"'),
        ("größe = 1", "line 1"),
        ('model = "C:\\Users\\me\\a.gguf"', "single quotes or forward slashes"),
        ('model = "models\\new.gguf"', "single quotes or forward slashes"),
        ("\nalias = \u201ctiny\u201d", "curly quotes"),
        ("\nalias = 'café'".encode("cp1252"), "line 2: this is not UTF-8"),
        ("port\u00a0= 1", "no-break space"),
        ("port = 1".encode("utf-16-le"), "save the file as UTF-8"),
    ],
)
def test_a_mistake_in_a_file_is_named(file, content, cause):
    message = refusal("serve", "--print-config", "--config", file(content))
    assert cause in message and "baton.toml" in message


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_file_from_a_windows_editor_gives_the_same_settings(file, encoding):
    saved = ("\ufeff" + CLEAN.replace("\n", "\r\n")).encode(encoding)
    assert settings("serve", "--config", file(saved)).items() >= tomllib.loads(CLEAN).items()


@pytest.mark.parametrize(
    ("content", "cause"),
    [("\r\n# none\r\n", "holds no key"), ("a\n\u201cb\u201d", "line 2: the key has a character")],
)
def test_a_bad_key_file_does_not_leave_the_server_open(file, content, cause):
    assert cause in refusal("serve", "--print-config", "--api-key-file", file(content))


def test_stray_variables():
    elsewhere = {"BATON_PORT": "tcp://10.0.0.1:9337", "BATON_SERVICE_HOST": "10.0.0.1"}
    for name in ("FUZZ_ROUNDS", "SOLVER", "LLAMA_BUILD", "LISTEN", "PORT_9337_TCP", "SERVICE_PORT"):
        elsewhere[f"BATON_{name}"] = "1"
    result = printed("serve", env=elsewhere)
    assert (tomllib.loads(result.stdout)["port"], result.stderr) == (9337, "")
    assert "did you mean BATON_API_KEY?" in printed("serve", env={"BATON_APIKEY": "a"}).stderr
    assert "LLAMA_ARG_PROT is ignored" in printed("serve", env={"LLAMA_ARG_PROT": "1"}).stderr
    assert "came from LLAMA_API_KEY" in printed("serve", env={"LLAMA_API_KEY": "a"}).stdout
    others = {"LLAMA_OFFLINE": "1", "LLAMA_CHAT_TEMPLATE_KWARGS": "{}"}
    assert {"offline", "chat-template-kwargs"} <= set(
        tomllib.loads(printed("serve", env=others).stdout)
    )
    assert "BATON_PORT: must be" in refusal("serve", env={"BATON_PORT": "http"})


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("serve --ctx-sise 1", "did you mean --ctx-size?"),
        ("serve --listen a:1", "belongs to `baton worker`"),
        ("sevre", "did you mean `baton serve`?"),
        ("serve -m a.gguf b.gguf", "belongs to no flag"),
        ("serve --api-key --jinja", "--api-key needs a value"),
        ("serve --api-key=", "the key is empty"),
        ("serve --cors-origins app.example", "not an origin"),
        ("serve --config absent.toml", "absent.toml: No such file"),
        ("serve --temp nan", "must be a number"),
        ("serve --override-kv a=int:b", "KEY=TYPE:VALUE"),
        ("serve -ngl most", "a number, auto or all"),
        ("serve -fa maybe", "on, off or auto"),
        ("serve --chat-template llama9", "nor one of llama.cpp's"),
        ("serve --chat-template-kwargs [1]", "must be a JSON object"),
        ("serve --chat-template-kwargs {a:1}", "--chat-template-kwargs"),
        ("serve --reasoning-format old", "deepseek-legacy or none"),
        ("serve --mmproj-url x", "give --mmproj a file"),
        ("serve --lora-scaled a.gguf", "FILE:SCALE"),
    ],
)
def test_a_mistake_on_the_command_line_is_named(words, cause):
    assert cause in refusal(*words.split(), "--print-config")


def test_a_command_line_of_llama_server_works_and_what_it_ignores_is_logged():
    used = "-c 0 -np -1 -t -1 -ngl all -ncmoe 0 -b 64 -ub 512 -ctk f16 -ctv f16 -a one,two -s -1 "
    used += "--temp 0.6 --top_k 20 --min-p 0 -n -1 --reasoning-format none -rea off -to 0"
    ignored = ["-fa on", "--jinja", "--no-mmap", "--mlock", "--metrics", "--no-webui", "-cb"]
    ignored += ["--no-context-shift", "-sm layer"]
    with Server("-m", zoo("llama"), *used.split(), *" ".join(ignored).split()) as server:
        assert server.complete(prompt="a" * 200, max_tokens=1)["model"] == "one"
        assert server.log.count(" is ignored: ") == len(ignored)
        assert "--no-mmap is ignored" in server.log


def test_every_variable_of_llama_server_is_read_and_gives_way_to_batons():
    manual = subprocess.run(["llama-server", "--help"], capture_output=True, text=True).stdout
    names = set(re.findall(r"env: (LLAMA_ARG_\w+)", manual))
    assert len(names) > 80
    log = baton("serve", "--print-config", env=dict.fromkeys(names, "1")).stderr
    assert "no setting of llama-server's" not in log

    env = {"LLAMA_ARG_MODEL": "x.gguf", "LLAMA_ARG_N_PARALLEL": "3", "LLAMA_ARG_PORT": "1"}
    settings = tomllib.loads(printed("serve", env=env | {"BATON_PORT": "2"}).stdout)
    assert (settings["model"], settings["parallel"], settings["port"]) == ("x.gguf", 3, 2)


def test_every_flag_of_llama_server_is_known():
    manual = subprocess.run(["llama-server", "--help"], capture_output=True, text=True).stdout
    heads = re.findall(r"^(?:--?[a-zA-Z][\w.-]*(?:, +)?)+", manual, re.M)
    names = {name for head in heads for name in re.split(", +", head)}
    # Presets for particular models, listings, and flags that llama-server itself refuses.
    aside = r"--(fim|gpt-oss|vision|embd-gemma)-|--spec-ngram-(size|min)|--(license|list-devices)"
    aside += r"|--completion-bash|-cl$|--cache-list"
    assert len(names) > 300
    result = baton("serve", *(f"{name}=1" for name in names if not re.match(aside, name)))
    assert result.returncode == 0 and "usage: baton serve" in result.stdout, result.stderr


@pytest.mark.parametrize(
    ("flags", "env", "milliseconds", "turns"),
    [
        ([], {}, 5, {300000}),
        (["--local-workers", 1], {}, 1, {300000, 2000}),
        ([], {"KMP_BLOCKTIME": "7", "GOMP_SPINCOUNT": "7"}, 7, {7}),
    ],
)
def test_threads_spin_longer_only_with_no_stage_next_door(
    flags, env, milliseconds, turns, tmp_path
):
    flags = ["-m", zoo("llama"), "-t", 2, "--cache-dir", tmp_path, *flags]
    # OpenMP then prints the settings that it has taken.
    with Server(*flags, env=env | {"KMP_SETTINGS": "1", "OMP_DISPLAY_ENV": "verbose"}) as server:
        server.fingerprint()
        # LLVM's counts in time, and GNU's in turns.
        taken = set(re.findall(r"KMP_BLOCKTIME=(\d+ms)|GOMP_SPINCOUNT = '(\d+)'", server.log))
        assert taken in ({(f"{milliseconds}ms", "")}, {("", str(count)) for count in turns})
