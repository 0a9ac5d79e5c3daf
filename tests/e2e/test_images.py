"""Chats with images, on zoo models with random projectors, against llama-server."""

import base64
import io
import os
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import anthropic
import numpy as np
import pytest
from faults import wait_for_ring
from harness import LlamaServer, Server, Worker, make_model, refusal, wait_until, zoo
from PIL import Image, ImageDraw

CHAT = "/v1/chat/completions"
# Printable tokens only, since llama-server fails on output that is not UTF-8.
SETTINGS = {"temperature": 0, "max_tokens": 8, "logprobs": True, "top_logprobs": 2}
PRINTABLE = {"logit_bias": {str(token): -100 for token in range(261)}}
# A window and attention in both directions; positions on three axes; and those with a recurrence.
MODELS = {"gemma3": "gemma3", "qwen2vl": "qwen2vl", "qwen35": "qwen2vl"}


def flags(name):
    return ["-m", zoo(name), "--mmproj", zoo(f"{MODELS.get(name, 'gemma3')}+mmproj"), "-c", 1024]


def file_of(image, kind="PNG"):
    file = io.BytesIO()
    image.save(file, kind)
    return file.getvalue()


def noise(seed, width=56, height=40, kind="PNG"):
    pixels = np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)
    return file_of(Image.fromarray(pixels), kind)


def data_url(file):
    return "data:image/png;base64," + base64.b64encode(file).decode()


def user(*parts):
    return {
        "role": "user",
        "content": [
            {"type": "text", "text": part}
            if isinstance(part, str)
            else {"type": "image_url", "image_url": {"url": data_url(part)}}
            for part in parts
        ],
    }


CHATS = [
    [user("what is this", noise(1))],
    [user(noise(2, 32, 96, "JPEG"), "and", noise(3, 120, 88), "which is the larger")],
    [user(noise(1), "hello"), {"role": "assistant", "content": "hi"}, user("now", noise(4))],
]


def ask(server, messages, **body):
    return server.post(CHAT, messages=messages, **SETTINGS | PRINTABLE | body)


def tokens_of(reply):
    return reply["choices"][0]["logprobs"]["content"]


def assert_alike(reply, expected, tolerance=0.02):
    assert reply["usage"]["prompt_tokens"] == expected["usage"]["prompt_tokens"]
    assert tokens_of(expected)
    for ours, theirs in zip(tokens_of(reply), tokens_of(expected), strict=True):
        assert ours["logprob"] == pytest.approx(theirs["logprob"], abs=tolerance)
        # With logprobs that close, another token is a near-tie.
        if ours["token"] != theirs["token"]:
            break


def cached(reply):
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


@pytest.fixture(scope="module", params=MODELS)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def expected(name):
    with LlamaServer(*flags(name), "-np", 1, "--no-warmup") as peer:
        return [ask(peer, chat, cache_prompt=False) for chat in CHATS]


@pytest.fixture(scope="module")
def split(name):
    with Server(*flags(name), "--local-workers", 2, "--split", "4,8", "-ub", 32) as server:
        yield server


@pytest.mark.parametrize("stages", [[], ["--local-workers", 1, "--split", 6]], ids=["1", "2"])
def test_one_or_two_stages_answer_as_llama_server_does(name, expected, stages):
    with Server(*flags(name), *stages) as server:
        for chat, theirs in zip(CHATS, expected, strict=True):
            assert_alike(ask(server, chat), theirs)


def test_three_stages_do_too_for_chats_that_come_at_once(split, expected):
    with ThreadPoolExecutor(6) as pool:
        replies = pool.map(lambda chat: ask(split, chat), CHATS * 2)
    for reply, theirs in zip(replies, expected * 2, strict=True):
        assert_alike(reply, theirs)


def test_the_cache_knows_an_image_by_its_content(split):
    before = "the quick brown fox jumps over the lazy dog and runs away"
    first = ask(split, [user(before, noise(10), "what is it")])
    again = [user(before, noise(10), "is it red or is it green")]
    reply = ask(split, again)
    assert cached(reply) > first["usage"]["prompt_tokens"] - 50
    assert tokens_of(reply) == tokens_of(ask(split, again, cache_prompt=False))

    other = ask(split, [user(before, noise(11), "what is it")])
    assert cached(other) <= cached(reply) - 16
    with pytest.raises(AssertionError):
        assert_alike(other, first)


def test_images_are_replayed_when_a_worker_is_lost(name, expected):
    with Worker() as first, Worker() as second:
        ring = ["--workers", f"{first.address},{second.address}", "--split", "4,8"]
        ring += ["--link-delay-ms", 40, "--speculate", "off", "--kv-store", "off"]
        with Server(*flags(name), *ring) as server, ThreadPoolExecutor(1) as pool:
            reply = pool.submit(ask, server, CHATS[1])
            prompt = expected[1]["usage"]["prompt_tokens"]
            wait_until(lambda: server.cluster()["tokens_computed"] > prompt)
            first.kill()
            assert_alike(reply.result(), expected[1])
            wait_for_ring(server, second.address)
            assert server.cluster()["tokens_computed"] > 2 * prompt


@pytest.fixture(scope="module")
def gemma():
    with Server(*flags("gemma3")) as server:
        yield server


def test_the_three_apis_read_an_image_alike(gemma):
    file, options = noise(1), {"temperature": 0, "extra_body": PRINTABLE, "model": "x"}
    chat = gemma.openai.chat.completions.create(
        messages=[user("what", file)], max_tokens=8, **options
    )
    parts = [{"type": "input_text", "text": "what"}]
    parts += [{"type": "input_image", "image_url": data_url(file), "detail": "auto"}]
    response = gemma.openai.responses.create(
        input=[{"role": "user", "content": parts}], max_output_tokens=8, **options
    )
    source = {"type": "base64", "media_type": "image/png", "data": data_url(file).split(",")[1]}
    blocks = [{"type": "text", "text": "what"}, {"type": "image", "source": source}]
    message = gemma.post(
        "/v1/messages",
        messages=[{"role": "user", "content": blocks}],
        **{"max_tokens": 8, "temperature": 0} | PRINTABLE,
    )
    text = anthropic.types.Message.model_validate(message).content[0].text
    assert chat.choices[0].message.content == response.output_text == text
    assert gemma.http.get("/props").json()["modalities"]["vision"]


def test_an_image_from_a_tool_is_read_and_a_marker_in_text_stays_text(gemma):
    def count(*content):
        call = {"type": "tool_use", "id": "a", "name": "look", "input": {}}
        result = {"type": "tool_result", "tool_use_id": "a", "content": content}
        messages = [{"role": "user", "content": "look"}, {"role": "assistant", "content": [call]}]
        messages += [{"role": "user", "content": [result]}]
        return gemma.post("/v1/messages/count_tokens", messages=messages)["input_tokens"]

    image = {"type": "image", "source": {"type": "url", "url": data_url(noise(1))}}
    assert count(image, image) - count(image) > 16
    marker = gemma.post("/apply-template", messages=[user(noise(1))])["prompt"].split("\n")[1]
    marker = marker.removesuffix("<|im_end|>")
    assert marker.startswith("<__image_")
    with pytest.raises(AssertionError):
        assert_alike(ask(gemma, [user(marker)]), ask(gemma, [user(noise(1))]))


def png_header(width, height):
    header = b"IHDR" + struct.pack(">2I5B", width, height, 1, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n\0\0\0\x0d" + header + struct.pack(">I", zlib.crc32(header))


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("http://127.0.0.1:1/cat.png", "does not fetch"),
        ("file:///cat.png", "does not fetch"),
        ("data:image/png,cat", "base64"),
        ("data:image/png;base64,!!!!", "not valid base64"),
        ("", "not a PNG"),
        (data_url(noise(1, kind="WEBP")), "convert WebP"),
        (data_url(noise(1)[:12]), "damaged"),
        (data_url(noise(1)[:300]), "damaged"),
        (data_url(png_header(12000, 12000) + noise(1)[33:]), "12000 x 12000 pixels"),
        (data_url(png_header(1 << 30, 1 << 30) + noise(1)[33:]), "too large"),
        (data_url(noise(1, 1, 1)), "1 x 1 pixels"),
        (data_url(noise(1, 2000, 2)), "2000 x 2 pixels"),
    ],
    ids=range(12),
)
def test_a_bad_image_is_refused(gemma, url, words):
    message = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}
    assert words in gemma.refusal(CHAT, messages=[message])


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "BMP"])
def test_a_file_is_taken_whole_or_with_bytes_after_it_but_not_cut_short(gemma, kind):
    file = noise(1, 101, 80, kind)
    for whole in file, file + b"more":
        assert tokens_of(ask(gemma, [user(whole)]))
    for length in 54, len(file) // 8, len(file) // 2, len(file) - 20:
        assert "damaged" in gemma.refusal(CHAT, messages=[user(file[:length])])


def test_damaged_images_and_odd_sizes_never_harm_the_server(split):
    dice, statuses = np.random.default_rng(1), set()
    files = [noise(1, *size) for size in [(2, 2), (2, 300), (399, 2), (3, 7)]]
    for kind in ["PNG", "JPEG", "GIF", "BMP"] * 5:
        file = bytearray(noise(1, 24, 24, kind))
        file[dice.integers(4, 200)] ^= 1 << dice.integers(3)
        files.append(bytes(file))
    for file in files:
        reply = split.http.post(CHAT, json={"messages": [user(file)], "max_tokens": 1})
        statuses.add(reply.status_code)
    assert statuses == {200, 400} and split.cluster()["epoch"] == 1


def test_too_many_images_are_too_long_a_prompt(gemma):
    for images in [noise(1)] * 200, map(noise, range(200)):
        assert "prompt is too long" in gemma.refusal(CHAT, messages=[user(*images)])


def test_without_a_projector_an_image_is_refused(server):
    assert "--mmproj" in server.refusal(CHAT, messages=CHATS[0])


def test_an_image_that_is_read_at_once_must_fit_in_a_step():
    with Server(*flags("gemma3"), "-ub", 8, "-np", 2) as server:
        assert "-ub 16" in server.refusal(CHAT, messages=CHATS[0])


def test_a_model_with_other_weights_for_images_is_split_too(tmp_path):
    model = ["-m", make_model("cogvlm", tmp_path / "cog.gguf"), *flags("gemma3")[2:]]
    with LlamaServer(*model, "-np", 1, "--no-warmup") as peer:
        expected = ask(peer, CHATS[0])
    # libllama gives this model the logits of a batch's first row, so the batches must be the same.
    with Server(*model, "--local-workers", 1, "--chunk", 512) as server:
        assert_alike(ask(server, CHATS[0]), expected)


def test_a_wrong_projector_is_refused_at_the_start(tmp_path):
    cut_short = tmp_path / "short.gguf"
    cut_short.write_bytes(zoo("gemma3+mmproj").read_bytes()[:50000])
    for model, projector, words in [
        ("qwen3vl", zoo("qwen2vl+mmproj"), "mismatch"),
        ("gemma3", zoo("llama"), "cannot use the projector"),
        ("gemma3", cut_short, "cannot use the projector"),
        ("gemma3", tmp_path / "none", "is not a file"),
        ("t5", zoo("gemma3+mmproj"), "unsupported"),
    ]:
        assert words in refusal("serve", "--port", 0, "-m", zoo(model), "--mmproj", projector)


@pytest.mark.skipif("BATON_VISION_MODEL" not in os.environ, reason="BATON_VISION_MODEL is not set")
def test_a_real_model_on_two_and_three_stages():
    """The variable has a GGUF model and its projector, with a comma between."""
    model, projector = os.environ["BATON_VISION_MODEL"].split(",")
    own = ["-m", model, "--mmproj", projector, "-c", 2048]
    image = Image.new("RGB", (320, 240), "white")
    ImageDraw.Draw(image).ellipse((80, 40, 240, 200), "red")
    chat = [user(file_of(image), "What shape is this?")]
    with LlamaServer(*own, "-t", 2, "-np", 1, "--no-warmup") as peer:
        theirs = ask(peer, chat, logit_bias={}, max_tokens=16)
    assert "circle" in theirs["choices"][0]["message"]["content"].lower()
    # llama-server lists the end token too.
    if theirs["choices"][0]["finish_reason"] == "stop":
        tokens_of(theirs).pop()
    for workers in 1, 2:
        with Server(*own, "--local-workers", workers) as server:
            assert_alike(ask(server, chat, logit_bias={}, max_tokens=16), theirs, tolerance=0.05)


def test_a_chat_with_images_is_restored_after_a_restart(tmp_path, name):
    chat = [user(noise(5), "and " * 30, noise(6, 120, 88), "which is the larger")]
    later = [*chat, {"role": "assistant", "content": "that"}, user("why")]
    stored = [*flags(name), "--kv-store-dir", tmp_path]
    with Server(*stored) as server:
        first = ask(server, chat)
    with Server(*stored, "--local-workers", 1) as server:
        reply = ask(server, later)
        assert cached(reply) >= first["usage"]["prompt_tokens"] - 20
        assert tokens_of(reply) == tokens_of(ask(server, later, cache_prompt=False))
