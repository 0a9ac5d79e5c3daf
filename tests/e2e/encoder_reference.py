"""Writes encoder_reference.json: what transformers and sentence-transformers make of these inputs.

Run it with a Python that has both. The tests read the file, so they need neither.
"""

import base64
import json
from pathlib import Path

import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer

PROSE = (Path(__file__).parent / "prose.txt").read_text()
PROMPTS = [
    "translate English to German: How old are you?",
    "Translate to French: The weather is lovely, and we are going to the beach.",
    "translate English to Romanian: I would like a cup of coffee.",
    "What is the capital of Japan?",
    "Answer the following yes/no question. Can a dog drive a car?",
    "Q: Can Geoffrey Hinton have a conversation with George Washington? Give the rationale.",
    "Review: this is the best cast iron skillet you will ever buy. Is it positive or negative?",
    "Premise: All cats sleep. Hypothesis: My cat sleeps. Does the premise entail the hypothesis?",
    "Write a short story about a lighthouse keeper.",
    "List three kinds of fruit.",
    "What is 17 + 25?",
    "Fix the grammar: She no went to the market yesterday.",
    "The <extra_id_0> walks in <extra_id_1> park",
    "Où se trouve la tour Eiffel ? Répondez en français.",
    "Repeat: \uff21\uff22\uff23 \ufb01ne caf\u00e9 \u00bd \u4f60\u597d \U0001f600 done",
    "Several   spaces,\ta tab\nand a new line. What is in this text?",
    "Hi",
    "Write an email to a colleague who has missed a deadline.",
    "Explain step by step why the sky is blue.",
    "summarize: " + " ".join(PROSE.split()[:170]),
]
TEXTS = [
    "The quick brown fox jumps over the lazy dog.",
    "",
    "UPPER lower MiXeD, don't re-enter: 3.14 $5 a_b@c.d <tag> (x+y)^2",
    "def main():\n\treturn [x ** 2 for x in range(10)]",
    "Cr\u00e8me br\u00fbl\u00e9e, nai\u0308ve \u0130stanbul Stra\u00dfe \u00c5ngstr\u00f6m",
    "안녕하세요, 오늘 날씨가 정말 좋습니다.",
    "今天天气很好，我们去公园散步。",
    "がんばってください。パソコンを買いました。",
    "Съешь ещё этих мягких французских булок",
    "Η ΟΔΟΣ είναι μακριά από την πόλη",
    "مَرْحَبًا بِكُمْ في العالم",
    "שָׁלוֹם עולם",
    "नमस्ते दुनिया, आज मौसम अच्छा है।",
    "สวัสดีครับ วันนี้อากาศดี",
    "Tiếng Việt có nhiều dấu thanh",
    "emoji \U0001f600\U0001f44d\U0001f3fd zero\u200bwidth soft\u00adhyphen\u00a0and\x07bell",
    "[CLS] a [MASK] b [SEP] [mask] " + "x" * 120,
    " ".join(PROSE.split()[:130]),
]
DOCUMENTS = [
    "Berlin had a population of 3,520,031 registered inhabitants in 891.82 square kilometers.",
    "Berlin is well known for its museums.",
    "In 2014, the city state Berlin had 37,368 live births, a record number since 1991.",
    "The urban area of Berlin comprised about 4.1 million people in 2014.",
    "Paris is the capital of France, and has two million people.",
    "Bread is made of flour, water, salt and yeast.",
    "서울은 대한민국의 수도입니다.",
    "",
]
QUERIES = ["How many people live in Berlin?", "what goes into bread", "한국의 수도"]


def greedy(repository, prompts):
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(repository, dtype=torch.float32)
    for prompt in prompts:
        inputs = tokenizer(prompt, return_tensors="pt")
        output = model.generate(
            **inputs, max_new_tokens=32, output_logits=True, return_dict_in_generate=True
        )
        best = torch.cat(output.logits).log_softmax(-1).topk(2).values
        tokens = output.sequences[0, 1:].tolist()
        yield {
            "prompt": prompt,
            "prompt_tokens": inputs.input_ids[0].tolist(),
            "tokens": tokens,
            "text": tokenizer.decode(
                tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
            ),
            "first_logprob": round(best[0, 0].item(), 4),
            "leads": [round(lead, 2) for lead in (best[:, 0] - best[:, 1]).tolist()],
        }


def embedded(repository):
    for text, vector in zip(TEXTS, SentenceTransformer(repository).encode(TEXTS), strict=True):
        yield {"text": text, "float16": base64.b64encode(vector.astype("<f2").tobytes()).decode()}


def ranked(repository):
    model = CrossEncoder(repository, activation_fn=torch.nn.Identity())
    for query in QUERIES:
        scores = model.predict([(query, document) for document in DOCUMENTS]).tolist()
        yield {"query": query, "documents": DOCUMENTS, "scores": [round(x, 4) for x in scores]}


CASES = {
    "google/flan-t5-small": lambda name: greedy(name, PROMPTS),
    "google-t5/t5-small": lambda name: greedy(name, PROMPTS[:3]),
    "sentence-transformers/all-MiniLM-L6-v2": embedded,
    "cross-encoder/ms-marco-MiniLM-L6-v2": ranked,
}
parts = [
    json.dumps(name) + ": [\n" + ",\n".join(map(json.dumps, make(name))) + "]"
    for name, make in CASES.items()
]
Path(__file__).with_suffix(".json").write_text("{" + ",\n".join(parts) + "}\n")
