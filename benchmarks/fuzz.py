"""Sends extreme requests beside four steady streams.

No engine may die, nothing hang or fail, and no stream change.

python -m benchmarks.fuzz [--requests 20000] [--seed 0] [--runner v1|v2]
"""

import argparse
import asyncio
import json
import re
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import httpx

from benchmarks.extremes import FUZZING_KEYS, extreme_case
from benchmarks.load import AS_SHIPPED
from harness.clients.floods import key_flags
from harness.servers import gpu_build
from harness.servers.server import Server
from harness.tiny_models import models

HANG_SECONDS = 180
PADDING = 704  # with it, a request can bias more tokens than vLLM's own sampler takes
# Their tokens are all favoured so far that a batch's rounding cannot change the reply,
# but another's settings would.
_FAVOURED = {
    "logit_bias": [[300 + index, 40 + index] for index in range(8)],
    "ignore_eos": True,
    "stream": True,
    "service_tier": "flex",
}
# Only the first is never preempted, so only its pauses are timed.
STEADY = [
    {"temperature": 0, "frequency_penalty": 1.7, "service_tier": "auto"},
    {
        "temperature": 0,
        "dry_multiplier": 9,
        "dry_allowed_length": 1,
        "dry_sequence_breakers": [],
    },
    {"temperature": 5, "seed": 7, "top_k": 8, "xtc_probability": 0.5},
    {
        "temperature": 5,
        "seed": 8,
        "grammar": "root ::= [a-z]{999}",
        "ignore_eos": False,
    },
]


@dataclass
class Findings:
    outcomes: Counter = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)
    steady_replies: int = 0
    longest_pause: float = 0


async def steady_tokens(client, fields, findings):
    body = {"prompt": "one two"} | _FAVOURED | fields
    tokens, last = [], None
    async with client.stream(
        "POST", "/completion", json=body, headers={"x-api-key": "steady"}
    ) as response:
        async for line in response.aiter_lines():
            if line.startswith("data: "):
                tokens += json.loads(line[6:]).get("tokens", [line])
                if last and body["service_tier"] != "flex":
                    pause = time.monotonic() - last
                    findings.longest_pause = max(findings.longest_pause, pause)
                last = time.monotonic()
    return tokens


async def keep_steady(client, fields, expected, findings, done):
    while not done.is_set():
        tokens = await steady_tokens(client, fields, findings)
        findings.steady_replies += 1
        if tokens != expected:
            findings.faults.append(
                f"a steady stream changed: {fields} gave {tokens}, not {expected}"
            )
            return


async def outcome_of(client, case):
    """Raises AssertionError for one that a valid request must never have."""
    try:
        async with asyncio.timeout(case.leaves_after or HANG_SECONDS):
            response = await client.post(
                case.route, json=case.body, headers={"x-api-key": case.key}
            )
    except TimeoutError:
        assert case.leaves_after, "it hung"
        return "the client left"
    assert response.status_code in (200, 400), (
        f"{response.status_code} {response.text[:200]}"
    )
    last = response.text.rstrip().rpartition("\n")[2]
    if last == "data: [DONE]":
        return "answered"
    reply = json.loads(last.removeprefix("data: "))
    if "error" not in reply:
        return "answered"
    # A grammar can leave no token that the biases allow, and a long chat can miss the
    # context.
    assert reply["error"]["type"] == "invalid_request_error", reply
    return "refused: " + re.sub(r"\d+", "N", reply["error"]["message"])[:100]


async def send_cases(client, cases, findings):
    for seed, case in cases:
        try:
            findings.outcomes[await outcome_of(client, case)] += 1
        except (AssertionError, httpx.HTTPError, ValueError) as error:
            findings.faults.append(f"seed {seed}, {case.route}: {error!r}")
        if findings.outcomes.total() % 1000 == 0:
            print(
                findings.outcomes.total(),
                "requests,",
                len(findings.faults),
                "faults",
                file=sys.stderr,
            )
        if len(findings.faults) > 20:
            return


async def _fuzz(server, seeds, clients, steady_length):
    props, findings, done = server.props(), Findings(), asyncio.Event()
    sizes = props["default_generation_settings"]["n_ctx"], props["n_vocab"]
    cases = ((seed, extreme_case(seed, *sizes)) for seed in seeds)
    async with httpx.AsyncClient(
        base_url=server.url, headers=server.http.headers, timeout=HANG_SECONDS
    ) as client:
        steady = []
        for fields in STEADY:
            fields = fields | {"max_tokens": steady_length}
            alone = await steady_tokens(client, fields, findings)
            assert len(alone) == steady_length, alone
            steady.append((fields, alone))
        streams = [
            asyncio.create_task(keep_steady(client, *each, findings, done))
            for each in steady
        ]
        await asyncio.gather(
            *(send_cases(client, cases, findings) for _ in range(clients))
        )
        done.set()
        await asyncio.gather(*streams)
    return findings


def fuzz(server, seeds, clients=12, steady_length=200):
    def processes():
        return [
            server.descendants(title)
            for title in ("VLLM::EngineCore", "drystream:resolver", "drystream:gateway")
        ]

    before = processes()
    findings = asyncio.run(_fuzz(server, seeds, clients, steady_length))
    if processes() != before:
        findings.faults.append("the engine or a replica died")
    return findings


def main(folder):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=20_000)
    parser.add_argument(
        "--seed",
        type=int,
        default=0,
        help="the first request's; the others count up from it",
    )
    parser.add_argument(
        "--runner",
        choices=["v1", "v2"],
        default="v1",
        help="v2 is vLLM's GPU build, under Triton's interpreter",
    )
    options = parser.parse_args()

    # Steps and the KV cache are small, so that prompts are split and requests preempt
    # one another.
    cramped = {
        "max_num_batched_tokens": 256,
        "max_num_seqs": 16,
        "num_gpu_blocks_override": 40,
    }
    flags = [
        word
        for name, value in cramped.items()
        for word in ("--engine-arg", f"{name}={value}")
    ]
    is_v2 = options.runner == "v2"
    model = models.pieces(
        folder / "model", context=512 if is_v2 else 2048, padding=PADDING
    )
    start = gpu_build.server if is_v2 else Server
    flags += key_flags(FUZZING_KEYS)
    server = start(
        folder, *flags, model=model, environment=AS_SHIPPED, api_key="single"
    )
    started = time.monotonic()
    try:
        seeds = range(options.seed, options.seed + options.requests)
        findings = (
            fuzz(server, seeds, clients=4, steady_length=30)
            if is_v2
            else fuzz(server, seeds)
        )
    finally:
        server.stop()
    for outcome, count in findings.outcomes.most_common():
        print(f"{count:6} {outcome}")
    print(
        f"{findings.steady_replies} steady replies, "
        f"whose longest pause was {findings.longest_pause:.2f} s"
    )
    print(
        f"{len(findings.faults)} faults in {time.monotonic() - started:.0f} s",
        *findings.faults,
        sep="\n",
    )
    return bool(findings.faults)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        sys.exit(main(Path(name)))
