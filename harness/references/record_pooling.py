"""Records `tests/cases/pooling.jsonl` from sentence-transformers, which it needs.

python -m harness.references.record_pooling
"""

import json

from sentence_transformers import CrossEncoder, SentenceTransformer

from harness.data import ROOT
from harness.tiny_models.models import EMBEDDER, RERANKER

LONG = "The ferry leaves at dawn, and the gulls follow it out of the harbour. " * 50
TEXTS = [
    "A man is eating food.",
    "  Ünïcödé, 日本語 and 🦊, with space around it.\n",
    "A title [SEP] and its abstract",
    "",
    LONG,
]
PAIRS = [
    ("How many people live in Berlin?", "Berlin has 3,520,031 inhabitants."),
    ("How many people live in Berlin?", "Berlin is well known for its museums."),
    ("", "A document for no query"),
    ("When does the ferry leave?", LONG),
    (LONG, "At dawn."),
    (LONG, LONG + "And back."),
]


def main():
    embedder = SentenceTransformer(EMBEDDER["model"], revision=EMBEDDER["revision"])
    reranker = CrossEncoder(RERANKER["model"], revision=RERANKER["revision"])
    cases = []
    for text in TEXTS:
        embedding = [round(x, 5) for x in embedder.encode(text).tolist()]
        cases.append({"input": text, "embedding": embedding})
    for query, document in PAIRS:
        score = round(float(reranker.predict((query, document))), 5)
        cases.append({"query": query, "document": document, "score": score})
    lines = [json.dumps(case) + "\n" for case in cases]
    (ROOT / "tests/cases/pooling.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main()
