"""What a puppet is to say. A request's seed names a file with the tokens.

A puppet adds to a logit and replaces none, so a grammar or a ban still wins.
"""

import json
import os
from pathlib import Path

from tokenizers import Tokenizer

from drystream.model.sampler.kept import count_kept

SCRIPTS = Path(os.environ["PUPPET_SCRIPTS"])


def script_of(params, prompt=None):
    file = SCRIPTS / f"{params.seed}.json"
    if not file.exists():
        return None
    script = json.loads(file.read_text()) | {"kept": count_kept(params)}
    if "by_cue" in script:
        script["tokens"] = _answer_to_last_cue(
            script, prompt[: len(prompt) - script["kept"]]
        )
    return script


def _answer_to_last_cue(script, prompt):
    text = Tokenizer.from_file(script["tokenizer"]).decode(
        prompt, skip_special_tokens=False
    )
    with (SCRIPTS / "prompts.jsonl").open("a") as prompts:
        print(json.dumps(text), file=prompts)
    cue = max(script["by_cue"], key=text.rfind)
    return script["by_cue"][cue] if cue in text else script["tokens"]


def steer(logits, row, script, step):
    """A script goes on where it was after a move or a rewind.

    So a replaced token skips one of the script's own.
    """
    tokens, step = script["tokens"], script["kept"] + step
    if step == script["crash_at"]:
        with (SCRIPTS / "crashes").open("a") as crashes:
            crashes.write("x")
        raise RuntimeError("this request brings the engine down")
    if script["repeat"] or 0 <= step < len(tokens):
        logits[row, tokens[step % len(tokens)]] += 1e4
