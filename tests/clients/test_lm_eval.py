"""lm-evaluation-harness scores the same through drystream as through transformers."""

import json
import os

import pytest
import yaml

from harness.tiny_models.models import SMOL, SMOL_COMMIT
from tests.clients.conftest import API_KEY, PYTHON_PROGRAMS

# Model-written. The questions share an opening, so all but the first find a prefix in
# the engine's cache.
OPENING = (
    "Here is a quiz for children. "
    "Each sentence has one right ending, and two that are wrong. "
) * 8
QUESTIONS = [
    ("The capital of France is", ["Paris", "a small dog", "Rome"]),
    ("Water freezes when it is", ["very cold", "very hot", "blue"]),
    ("A week has", ["seven days", "three days", "twelve months"]),
    ("Bees make", ["honey", "milk", "crème brûlée"]),
    ("The opposite of tall is", ["short", "green", "東京"]),
    ("Two and two make", ["four", "five", "nothing at all"]),
]
TASKS = {
    "quiz": {
        "output_type": "multiple_choice",
        "doc_to_text": OPENING + "{{question}}",
        "doc_to_choice": "choices",
        "doc_to_target": 0,
        "metric_list": [{"metric": "acc"}],
    },
    "sentences": {
        "output_type": "loglikelihood_rolling",
        "doc_to_text": "",
        "doc_to_target": "{{question}} {{choices[0]}}.",
        "metric_list": [{"metric": "bits_per_byte"}],
    },
}


def evaluate(desk, backend, arguments):
    """Each task's metric, and each sample's log-likelihoods and greedy flags."""
    output = desk.project / backend
    hub = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(("HF_", "SSL_", "REQUESTS_"))
    }
    desk.run(
        *(
            PYTHON_PROGRAMS / "lm_eval",
            "--model",
            backend,
            "--model_args",
            arguments,
            "--device",
            "cpu",
        ),
        *(
            "--include_path",
            desk.project,
            "--tasks",
            ",".join(TASKS),
            "--batch_size",
            4,
        ),
        *("--log_samples", "--output_path", output),
        **hub,
        OPENAI_API_KEY=API_KEY,
    )
    results = json.loads(next(output.rglob("results_*.json")).read_text())["results"]
    metrics = [results["quiz"]["acc,none"], results["sentences"]["bits_per_byte,none"]]
    answers = {}
    for task in TASKS:
        samples = map(
            json.loads,
            next(output.rglob(f"samples_{task}_*.jsonl")).read_text().splitlines(),
        )
        answers[task] = [
            answer for sample in samples for answer in sample["filtered_resps"]
        ]
    likelihoods = [float(each) for each, _ in answers["quiz"]] + list(
        map(float, answers["sentences"])
    )
    return metrics, likelihoods, [greedy for _, greedy in answers["quiz"]]


def test_its_scores_equal_those_of_its_own_backend(smol, desk):
    questions = desk.project / "questions.jsonl"
    questions.write_text(
        "\n".join(
            json.dumps({"question": text, "choices": each}) for text, each in QUESTIONS
        )
    )
    source = {
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(questions)}},
        "test_split": "test",
    }
    for name, task in TASKS.items():
        (desk.project / f"{name}.yaml").write_text(
            yaml.safe_dump({"task": name} | source | task)
        )

    metrics, likelihoods, greedy = evaluate(
        desk,
        "local-completions",
        f"model={SMOL},revision={SMOL_COMMIT},base_url={smol.url}/v1/completions",
    )
    own_metrics, own_likelihoods, own_greedy = evaluate(
        desk, "hf", f"pretrained={SMOL},revision={SMOL_COMMIT},dtype=float32"
    )
    print(
        "largest difference:",
        max(abs(a - b) for a, b in zip(likelihoods, own_likelihoods, strict=True)),
    )
    assert len(likelihoods) == 4 * len(QUESTIONS)
    assert likelihoods == pytest.approx(own_likelihoods, abs=1e-3)
    assert metrics == pytest.approx(own_metrics, abs=1e-3)
    assert greedy == own_greedy
    assert len(set(greedy)) == 2
