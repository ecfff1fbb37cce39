"""How often replies loop, how often copies stay exact, and how well loops are caught.

python -m benchmarks.quality loops [--model NAME] [--rule NAME]... [--kind NAME]...
    [--tokens N] [--dtype NAME] [--replies FILE]
python -m benchmarks.quality copies [--model NAME] [--rule NAME]...
python -m benchmarks.quality traces [--traces FILE]
python -m benchmarks.quality alarms
"""

import argparse
from pathlib import Path

from transformers import AutoTokenizer

from benchmarks.quality.copies import measure_copies
from benchmarks.quality.detection import measure_alarms, measure_traces
from benchmarks.quality.loops import measure_loops
from benchmarks.quality.rules import rules
from harness.data import SHARED
from harness.tiny_models.models import SMOL


def read_options():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("measure", choices=["loops", "copies", "traces", "alarms"])
    parser.add_argument("--model", default=SMOL)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--rule", action="append", help="only this rule")
    parser.add_argument("--kind", action="append", help="only this kind of prompt")
    parser.add_argument(
        "--tokens", type=int, default=200, help="the length at which a reply is cut off"
    )
    parser.add_argument(
        "--replies", type=Path, help="a file for the replies of `loops`, to read them"
    )
    parser.add_argument(
        "--traces",
        type=Path,
        default=SHARED / "outside/reasoning_traces.jsonl.xz",
        help="JSON lines with `text` and `finish_reason`, compressed with xz",
    )
    return parser.parse_args()


def main():
    options = read_options()
    if options.measure == "traces":
        measure_traces(options.traces)
    elif options.measure == "alarms":
        measure_alarms()
    else:
        tokenizer = AutoTokenizer.from_pretrained(options.model)
        every_rule = rules(tokenizer)
        chosen = {name: every_rule[name] for name in options.rule or every_rule}
        measure = measure_loops if options.measure == "loops" else measure_copies
        measure(options, tokenizer, chosen)


if __name__ == "__main__":
    main()
