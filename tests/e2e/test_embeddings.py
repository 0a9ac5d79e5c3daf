"""Embedding and reranking, against sentence-transformers and llama-server."""

import base64
import json
import random
import shutil
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
from harness import LlamaServer, Server, pull, refusal, wait_until, zoo
from hf_models import PROSE, REFERENCE, hub_folder
from tokenizers import Tokenizer

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
TEXTS = [case["text"] for case in REFERENCE[EMBEDDER]]
EXPECTED = np.array(
    [np.frombuffer(base64.b64decode(case["float16"]), "<f2") for case in REFERENCE[EMBEDDER]], float
)


@pytest.fixture(scope="module")
def embedder():
    with Server("-m", f"hf:{EMBEDDER}") as server:
        yield server


@pytest.fixture(scope="module")
def ranker():
    with Server("-m", f"hf:{RANKER}") as server:
        yield server


def embed(server, inputs, **body):
    data = server.post("/v1/embeddings", input=inputs, **body)["data"]
    assert [entry["index"] for entry in data] == list(range(len(data)))
    return np.array([entry["embedding"] for entry in data])


def cosines(ours, theirs):
    return (ours * theirs).sum(-1) / np.linalg.norm(ours, axis=-1) / np.linalg.norm(theirs, axis=-1)


def test_vectors_are_those_of_sentence_transformers(embedder):
    # The client asks for base64, which its own strict validation rejects.
    client = openai.OpenAI(base_url=embedder.url + "/v1", api_key="-", http_client=embedder.http)
    reply = client.embeddings.create(model="x", input=TEXTS)
    vectors = np.array([entry.embedding for entry in reply.data])
    assert cosines(vectors, EXPECTED).min() > 0.9999
    assert np.allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)
    assert np.allclose(embed(embedder, TEXTS), vectors, atol=1e-4)


def test_llama_servers_own_form_has_the_same_vectors(embedder):
    (expected,) = embed(embedder, "a")
    for path in "/embedding", "/embeddings":
        (entry,) = embedder.post(path, content="a")
        assert entry["index"] == 0 and np.allclose(entry["embedding"], [expected])
    assert np.abs(embed(embedder, "a", embd_normalize=1)).sum() == pytest.approx(1)


def test_another_tokenizers_ids_are_refused_with_the_remedy(embedder):
    for ids in [15339, 1917], [100257]:
        message = embedder.refusal("/v1/embeddings", input=[ids])
        assert "check_embedding_ctx_length=False" in message


def test_a_long_input_is_truncated_if_that_is_asked_for(embedder, ranker):
    long = "bread " * 510 + "city " * 510
    assert np.allclose(embed(embedder, long, truncate=True), embed(embedder, "bread " * 510))
    assert np.allclose(embed(embedder, long, truncate="START"), embed(embedder, "city " * 510))

    def score(path, document, **body):
        reply = ranker.post(path, query="food", documents=[document], **body)
        return reply["results"][0]["relevance_score"]

    assert score("/v1/rerank", long, max_tokens_per_doc=3) == score("/v1/rerank", "bread " * 3)
    fitting = score("/v1/rerank", "bread " * 508)
    assert score("/v2/rerank", long) == score("/v1/rerank", long, truncate=True) == fitting


def test_a_language_model_embeds_under_llama_servers_flags():
    with Server("-m", zoo("llama"), "--embeddings", "--pooling", "last", "-ub", 8192) as server:
        assert np.linalg.norm(embed(server, "a " * 600)) == pytest.approx(1)


def test_texts_and_tokens_alone_and_in_lists_give_the_same(embedder):
    tokens = [embedder.post("/tokenize", content=t, add_special=True)["tokens"] for t in TEXTS[:3]]
    for inputs in TEXTS[0], tokens[0], tokens, [TEXTS[0], tokens[1]]:
        vectors = embed(embedder, inputs)
        assert cosines(vectors, EXPECTED[: len(vectors)]).min() > 0.9999
    usage = embedder.post("/v1/embeddings", input=TEXTS[:3])["usage"]
    assert usage["prompt_tokens"] == usage["total_tokens"] == sum(map(len, tokens))
    short = embed(embedder, TEXTS[0], dimensions=32)[0]
    assert np.allclose(short, EXPECTED[0, :32] / np.linalg.norm(EXPECTED[0, :32]), atol=2e-3)


def test_clients_at_once_each_get_their_own_in_batches_larger_than_the_queue(embedder):
    def client(seed):
        picks = random.Random(seed).choices(range(6), k=[1, 3, 200][seed % 3])
        return cosines(embed(embedder, [TEXTS[i] for i in picks]), EXPECTED[picks]).min()

    with ThreadPoolExecutor(4) as pool:
        assert min(pool.map(client, range(6))) > 0.9999
    wait_until(lambda: embedder.metrics()["baton_sequences_busy"] == 0)


def test_a_batch_takes_about_one_place_in_the_queue(embedder):
    with ThreadPoolExecutor(24) as pool:
        batches = list(pool.map(lambda _: embed(embedder, [[101, 2000, 102]] * 40), range(24)))
    assert np.allclose(batches, batches[0][0], atol=1e-3) and np.shape(batches) == (24, 40, 384)


def test_a_client_that_hangs_up_stops_its_batch(embedder):
    before = embedder.cluster()["tokens_computed"]
    body = json.dumps({"input": [[101] + [2000] * 199] * 2000}).encode()
    with socket.create_connection(("127.0.0.1", embedder.port)) as connection:
        head = f"POST /v1/embeddings HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n"
        connection.sendall(head.encode() + body)
        wait_until(lambda: embedder.cluster()["tokens_computed"] > before)
    embedder.wait_for_requests(0)
    assert embedder.cluster()["tokens_computed"] < before + 200 * 500


def test_a_batch_that_has_begun_is_finished_after_sigterm():
    with Server("-m", f"hf:{EMBEDDER}", "-np", 2) as server, ThreadPoolExecutor(1) as pool:
        vectors = pool.submit(embed, server, TEXTS[:1] * 150)
        wait_until(lambda: server.cluster()["tokens_computed"] > 0)
        server.kill(signal.SIGTERM)
        assert len(vectors.result()) == 150 and server.process.wait(60) == 0


@pytest.mark.parametrize("settings", [{}, {"lowercase": False}, {"strip_accents": False}])
def test_text_is_tokenized_as_hugging_face_does(tmp_path, settings):
    folder = shutil.copytree(hub_folder(RANKER), tmp_path / "model")
    description = json.loads((folder / "tokenizer.json").read_text())
    description["normalizer"] |= settings
    (folder / "tokenizer.json").write_text(json.dumps(description))
    tokenizer, dice = Tokenizer.from_str(json.dumps(description)), random.Random(1)
    # With its accent kept, the dotted I is lowered to two characters there and to one here.
    letters = "".join(TEXTS).replace("\u0130", "")
    mixed = ["".join(dice.choices(letters, k=30)) for _ in range(100)]
    with Server("-m", folder, "--cache-dir", tmp_path) as server:
        for text in [*TEXTS[5:], PROSE, *mixed]:
            ours = server.post("/tokenize", content=text, add_special=True)["tokens"]
            assert ours == tokenizer.encode(text).ids, text


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"input": ["a", "b", "word " * 600]}, "input 2 is too long: 602 tokens > 512"),
        ({"input": ["a", "word " * 400_000]}, "input 1: prompt is too long"),
        ({"input": [[101], [101, 99999]]}, "token id 99999 in input 1"),
        ({"input": [[101], []]}, "input 1 has no tokens"),
        ({"input": []}, "number of inputs"),
        ({"input": ["a"] * 5000}, "number of inputs"),
        ({"input": ["a", {}]}, "input[1]"),
        ({}, "input"),
        ({"input": "a", "encoding_format": "hex"}, "float or base64"),
        ({"input": "a", "dimensions": 385}, "between 1 and 384"),
    ],
    ids=range(10),
)
def test_a_bad_input_is_named_before_anything_is_computed(embedder, body, words):
    before = embedder.cluster()["tokens_computed"]
    assert words in embedder.refusal("/v1/embeddings", **body)
    assert embedder.cluster()["tokens_computed"] == before


def test_a_request_of_the_wrong_kind_learns_what_the_model_can_do(server, embedder, ranker):
    requests = {
        "/v1/chat/completions": {"messages": [{"role": "user", "content": "hi"}]},
        "/v1/completions": {"prompt": [5]},
        "/v1/embeddings": {"input": "hi"},
        "/v1/rerank": {"query": "a", "documents": ["b"]},
    }
    for one, own in (server, "completions"), (embedder, "embeddings"), (ranker, "rerank"):
        for path, body in requests.items():
            if own not in path:
                assert f"/v1/{own}" in one.refusal(path, **body)
    assert "a split is unsupported" in refusal("plan", "-m", f"hf:{EMBEDDER}", "--local-workers", 1)
    assert "cannot rerank" in refusal("plan", "-m", f"hf:{EMBEDDER}", "--rerank")


@pytest.mark.parametrize("pooling", ["mean", "last"])
def test_a_language_model_embeds_as_in_llama_server(pooling):
    flags = ["-m", zoo("qwen3"), "--embeddings", "--pooling", pooling, "-c", 512]
    texts = ["the quick brown fox", "a", "jumps over the lazy dog " * 4]
    with LlamaServer(*flags) as peer, Server(*flags) as server:
        assert cosines(embed(server, texts), embed(peer, texts)).min() > 0.9999


def test_the_pooling_is_the_models_own_and_the_file_suits_llama_server(tmp_path):
    folder = shutil.copytree(hub_folder(EMBEDDER), tmp_path / "model")
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode_cls_token": true}')
    model = pull(folder, "--cache-dir", tmp_path, "--quant", "Q8_0")
    with LlamaServer("-m", model, "--embeddings") as peer, Server("-m", model) as server:
        ours = embed(server, TEXTS[:4])
        assert cosines(ours, embed(peer, TEXTS[:4])).min() > 0.999
    assert cosines(ours, EXPECTED[:4]).max() < 0.99
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode_max_tokens": true}')
    assert "max_tokens" in refusal("pull", folder, "--cache-dir", tmp_path)


@pytest.mark.parametrize("case", REFERENCE[RANKER], ids=range(3))
def test_scores_and_ranking_are_the_cross_encoders(ranker, case):
    results = ranker.post("/v1/rerank", query=case["query"], documents=case["documents"])["results"]
    assert [result["index"] for result in results] == list(np.argsort(case["scores"])[::-1])
    for result in results:
        assert result["relevance_score"] == pytest.approx(case["scores"][result["index"]], abs=0.01)


def test_reranking_in_the_forms_that_clients_send(ranker):
    query, documents = "what goes into bread", ["Berlin is a city.", "Bread is made of flour."]
    objects = [{"text": document} for document in documents]
    reply = ranker.post("/rerank", query=query, documents=objects, top_n=1, return_documents=True)
    assert [(one["index"], one["document"]) for one in reply["results"]] == [(1, objects[1])]
    assert [one["index"] for one in ranker.post("/rerank", query=query, texts=documents)] == [1, 0]
    long = "word " * 600
    assert "document 1 with" in ranker.refusal("/v1/rerank", query=query, documents=["a", long])
    assert "the query is too long" in ranker.refusal("/v1/rerank", query=long, documents=["a"])
