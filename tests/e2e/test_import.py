"""Imported safetensors, against Hugging Face's own tokenizers."""

import json
import random
import struct

import pytest
from harness import Server, pull, refusal
from hf_models import DEFAULT_MODEL, EARLIER_DEFAULT, PROSE, hub_folder, write_tiny_llama
from tokenizers import Tokenizer
from tokenizers.normalizers import NFC

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\n"
TEXTS = [
    PROSE,
    "",
    " ",
    "Hello, world! It's 12345.678; they'VE won't I'M",
    "  two  spaces\tand\ttabs \n\n\n  and lines \r\n trailing   ",
    "naïve café, Straße, İstanbul, e\u0301, ½ ² Ⅷ ٣",
    "Привет, мир! Γειά σου. שלום עולם مرحبا بالعالم नमस्ते दुनिया",
    "你好，世界。こんにちは世界 안녕하세요 สวัสดี",
    "😀👩‍👩‍👧 🇫🇷 \u200b\u00a0\u3000\ufeff\u2028",
    "int main() {\n    return a[i++] >= 0x1F ? \"\\n\" : 'c';  // 100%\n}",
    "https://example.org/a_b-c?x=1&y=%20#top user@example.org $3.50 1,000,000",
    "<|im_start|>user\nhi<|im_end|>\n<|endoftext|> <|im_end| <|",
    "\0\x01\x04\x1b[0m\x7f",
    "a" * 300 + "=" * 300 + " " * 300 + "9" * 30,
]


def varied_texts():
    dice = random.Random(1)
    yield from TEXTS
    for _ in range(300):
        starts = [(text, dice.randrange(len(text))) for text in dice.choices(TEXTS[2:], k=6)]
        yield "".join(text[at : at + dice.randrange(1, 12)] for text, at in starts)


def check_token_ids(folder, *flags):
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    with Server(*flags, "-c", 256) as server:
        for text in varied_texts():
            if isinstance(reference.normalizer, NFC):
                text = reference.normalizer.normalize_str(text)
            tokens = server.post("/tokenize", content=text, add_special=True)["tokens"]
            assert tokens == reference.encode(text).ids, repr(text)


@pytest.mark.parametrize("repository", [DEFAULT_MODEL, EARLIER_DEFAULT, "openai-community/gpt2"])
def test_a_real_models_token_ids_equal_hugging_faces(repository):
    check_token_ids(hub_folder(repository), "-hf", repository)


@pytest.mark.parametrize("kind", ["llama3", "llama2", "qwen", "gemma"])
def test_each_kind_of_tokenizers_ids_equal_hugging_faces(tmp_path, kind):
    folder = write_tiny_llama(tmp_path / "model", kind)
    check_token_ids(folder, "-m", folder, "--cache-dir", tmp_path)


def test_gpt2_continues_a_text_on_two_stages_and_needs_a_prompt():
    with Server("-m", "hf:openai-community/gpt2", "--local-workers", 1, "-c", 4096) as server:
        prompt = "Monday, Tuesday, Wednesday,"
        assert server.text(prompt=prompt, temperature=0, max_tokens=3) == " Thursday, Friday"
        assert "yields no tokens" in server.http.post("/v1/completions", json={"prompt": ""}).text
        # It has no position embeddings beyond 1,024, however large the pool is.
        assert (
            "> 1024 maximum"
            in server.http.post("/v1/completions", json={"prompt": [1] * 1025}).text
        )


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model_type": "granitemoehybrid", "layer_types": ["attention", "mamba"]}, '"mamba"'),
        ({"model_type": "granitemoehybrid", "num_local_experts": 8}, "num_local_experts = 8"),
        ({"model_type": "smollm3", "no_rope_layers": [1, 0]}, "every fourth layer"),
    ],
)
def test_a_variant_that_libllama_would_compute_otherwise_is_refused(tmp_path, settings, cause):
    folder = write_tiny_llama(tmp_path / "model", **settings)
    assert cause in refusal("pull", folder, "--cache-dir", tmp_path)


def test_mistrals_context_ends_where_its_window_would_slide(tmp_path):
    folder = write_tiny_llama(tmp_path / "model", model_type="mistral", sliding_window=100)
    with Server("-m", folder, "--cache-dir", tmp_path) as server:
        assert server.http.get("/v1/models").json()["data"][0]["meta"]["n_ctx"] == 100


def test_an_endless_word_cannot_overflow_the_tokenizers_stack(tmp_path):
    def text(value):
        return struct.pack("<Q", len(value)) + value

    # Mistral's way of finding words goes through std::regex. The name keeps the header's length.
    data = pull(write_tiny_llama(tmp_path / "model"), "--cache-dir", tmp_path).read_bytes()
    data = data.replace(text(b"llama-bpe"), text(b"tekken"))
    model = tmp_path / "tekken.gguf"
    model.write_bytes(data.replace(text(b"model"), text(b"model..."), 1))
    with Server("-m", model) as server:
        for piece in "a", "!", " ", "/\n", "\u2003 ", "\u00a0\n":
            content = "!" + piece * 60_000
            tokens = server.post("/tokenize", content=content)["tokens"]
            assert server.post("/detokenize", tokens=tokens)["content"] == content
        reply = server.http.post("/tokenize", json={"content": "a" * 300_000})
        assert reply.status_code == 400 and "without a space" in reply.text


def test_a_conversion_is_kept_until_its_source_changes(tmp_path):
    folder = write_tiny_llama(tmp_path / "model")
    flags = [folder, "--cache-dir", tmp_path]
    first = pull(*flags)
    written = first.stat().st_mtime_ns
    assert (pull(*flags), first.stat().st_mtime_ns) == (first, written)
    assert pull(*flags, "--quant", "f32").stat().st_size > 2 * first.stat().st_size

    # As a Windows editor saves it.
    config = folder / "config.json"
    config.write_bytes(b"\xef\xbb\xbf" + config.read_bytes().replace(b"\n", b"\r\n"))
    assert pull(*flags) != first and pull(*flags).read_bytes() == first.read_bytes()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model_type": "bart"}, "'bart' cannot be imported"),
        ({"model_type": "qwen2", "use_sliding_window": True}, "use_sliding_window"),
        ({"model_type": "gemma3_text", "head_dim": 32}, "query_pre_attn_scalar"),
        ({"num_hidden_layers": 1}, "do not fit together"),
        ({"num_hidden_layers": 3}, "do not fit together"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"hidden_act": "relu"}, "hidden_act"),
        ({"rope_scaling": {"rope_type": "dynamic"}}, "'dynamic'"),
        ({"num_attention_heads": 0}, "num_attention_heads"),
        ({"num_attention_heads": 128}, "head_dim"),
        ({"rms_norm_eps": "small"}, "must be number"),
    ],
)
def test_a_config_that_would_give_wrong_output_is_refused(tmp_path, settings, cause):
    folder = write_tiny_llama(tmp_path / "model", **settings)
    message = refusal("pull", folder, "--cache-dir", tmp_path / "cache")
    assert cause in message


def unknown_splitter(data):
    return json.dumps(json.loads(data) | {"pre_tokenizer": {"type": "Whitespace"}}).encode()


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("model.safetensors", lambda data: data[:-10], "truncated"),
        ("model.safetensors", lambda data: data[:5], "truncated"),
        ("model.safetensors", lambda data: data.replace(b"[64]", b"[65]"), "does not match"),
        ("model.safetensors", lambda data: data.replace(b"lm_head", b"my_head"), "my_head"),
        ("model.safetensors", lambda data: data[:-2] + b"\xff\xff", "NaN"),
        ("tokenizer.json", lambda data: data[:100], "tokenizer.json is not valid"),
        ("model.safetensors", lambda data: b"", "empty"),
        ("model.safetensors", lambda data: b"<!DOCTYPE html><html>", "web page"),
        ("model.safetensors", lambda data: LFS_POINTER, "git lfs pull"),
        ("tokenizer.json", lambda data: LFS_POINTER, "git lfs pull"),
        ("tokenizer.json", unknown_splitter, "pre-tokenizer 'Whitespace;'"),
    ],
)
def test_a_damaged_folder_is_refused_and_leaves_nothing_behind(tmp_path, name, damage, cause):
    file = write_tiny_llama(tmp_path / "model") / name
    file.write_bytes(damage(file.read_bytes()))
    assert cause in refusal("pull", file.parent, "--cache-dir", tmp_path / "cache")
    assert not any(
        path.stat().st_size for path in (tmp_path / "cache").rglob("*") if path.is_file()
    )
