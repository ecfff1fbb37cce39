"""The prompts of `benchmarks.quality`, in SmolLM2's chat format.

All were written for it, and none is random from run to run.
"""

import json
import random
import uuid
from itertools import cycle, product
from typing import NamedTuple

COUNT = 50
CALL_OPENER = "<tool_call>"
CALL_CLOSER = "</tool_call>"
_TOOL = "You can call write_file(path, content)."

TOPICS = [
    "lighthouses", "sourdough bread", "chess openings", "the moon", "bicycle repair",
    "honey bees", "old maps", "running a marathon", "database indexes",
    "winter gardens",
]  # fmt: skip
SUBJECTS = [
    "The old ferry", "A careful auditor", "Our youngest engineer", "The night train",
    "Every honest baker", "The harbour pilot", "A stubborn goat",
    "My grandmother's radio", "The second violinist", "The last postman",
]  # fmt: skip
PREDICATES = [
    "never leaves before the morning fog has lifted",
    "keeps a quiet record of everything that went wrong",
    "waits by the river until the lamps come on",
    "knows more about the weather than the newspaper does",
    "came home late with nothing but a paper map",
]
SENTENCES = [
    f"{subject} {predicate}." for subject, predicate in product(SUBJECTS, PREDICATES)
]
NOUNS = [
    "invoice",
    "sensor",
    "ticket",
    "order",
    "session",
    "parcel",
    "account",
    "report",
    "device",
    "member",
]
FIELDS = ["total", "weight", "score", "price", "delay"]


class Prompt(NamedTuple):
    source: str
    begun: str = ""
    """The reply's first words."""


class Copy(NamedTuple):
    prompt: str
    frame: list[str]
    """The reply's own words: before the first copy, and after each."""
    text: str
    is_beyond_the_model: bool = False
    """SmolLM2 would not write it even with no penalty."""


def _chat(request, system="Be helpful."):
    turns = [("system", system), ("user", request)]
    return (
        "".join(f"<|im_start|>{role}\n{text}<|im_end|>\n" for role, text in turns)
        + "<|im_start|>assistant\n"
    )


def _call(path):
    return (
        f"{CALL_OPENER}\n"
        f'{{"name": "write_file", "arguments": {{"path": "{path}", "content": "'
    )


def open_prompts():
    frames = [
        "Some thoughts on {}, from my diary. I have always",
        "Q: What should everyone know about {}?\nA: Let me think. First,",
        "A poem about {}\n\n",
        _chat("Write a long song about {}."),
        _chat("Think aloud about {}, and keep checking your reasoning."),
    ]
    return [Prompt(frame.format(topic)) for frame, topic in product(frames, TOPICS)]


def prompts_with_a_line_to_loop_on():
    frames = [
        _chat("Write a long song around this line:\n{0}"),
        "The chorus is one line:\n{0}\n\nThe whole song:\n{0}\n",
        "Notes from Monday\n{0}\nIt rained.\n\nNotes from Tuesday\n{0}\n{0}\n",
    ]
    return [Prompt(frame.format(line)) for frame, line in zip(cycle(frames), SENTENCES)]


def prompts_inside_a_call():
    files = {
        "poem.txt": "a long poem",
        "facts.txt": "twenty facts",
        "notes.md": "detailed notes",
        "story.txt": "a story",
        "questions.txt": "a list of questions",
    }
    return [
        Prompt(_chat(f"Save {what} about {topic} to {path}.", _TOOL), _call(path))
        for (path, what), topic in product(files.items(), TOPICS)
    ]


def _copies(request, texts, frames):
    """A frame has `@` for each of three copies."""
    return [
        Copy(_chat(request.format(text)), frame.split("@"), text)
        for frame, text in zip(cycle(frames), texts)
    ]


def paths():
    roots = [
        "/srv/app/services",
        "/home/dana/work",
        "/var/lib/exports",
        "src/main/python",
        "/opt/tools/v2",
    ]
    texts = [
        f"{root}/{noun}s/{field}_{noun}_loader.py"
        for (root, field), noun in product(zip(roots, FIELDS, strict=True), NOUNS)
    ]
    frames = [
        "Read it with `cat @`, back it up with `cp @ /tmp`, and then run `rm @`.",
        "The file @ is large.\nThe file @ is old.\nThe file @ can go.",
        "```sh\nls -l @\nwc -l @\ngit add @\n```",
    ]
    return _copies("How do I inspect and tidy up the file {}?", texts, frames)


def identifiers():
    rng = random.Random(0)
    makers = [
        lambda: str(uuid.UUID(int=rng.getrandbits(128)))[:23],
        lambda: rng.randbytes(8).hex(),
        lambda: f"ORD-{rng.randrange(10**4):04}-{rng.randrange(10**8):08}",
    ]
    texts = [makers[index % len(makers)]() for index in range(COUNT)]
    frames = [
        "Your ID is @. I looked up @ and found it, so please quote @ when you call.",
        "Found the record @.\nChecked the record @.\nClosed the record @.",
    ]
    return _copies("My ID is {}. Please look it up and confirm it.", texts, frames)


def sentences():
    frames = [
        'The sentence is "@" I like the rhythm of "@" Once more: "@"',
        "@\n@\n@\n",
    ]
    return _copies("Quote this sentence exactly, three times:\n{}", SENTENCES, frames)


def functions():
    bodies = [
        (
            "def sum_{1}({0}s):\n"
            "    result = 0\n"
            "    for {0} in {0}s:\n"
            "        result += {0}.{1}\n"
            "    return result"
        ),
        (
            "def best_{0}({0}s):\n"
            "    if not {0}s:\n"
            "        return None\n"
            "    return max({0}s, key=lambda {0}: {0}.{1})"
        ),
    ]
    texts = [
        body.format(*names)
        for body, names in zip(cycle(bodies), product(NOUNS, FIELDS))
    ]
    frame = (
        "```python\n@\n```\n"
        "Here it is again:\n```python\n@\n```\n"
        "And a last time:\n```python\n@\n```"
    )
    return _copies(
        "Repeat this code exactly, three times:\n```python\n{}\n```", texts, [frame]
    )


def _files():
    contents = [
        "[{0}]\nname = first\n{1} = 0\n\n[{0}.backup]\nname = second\n{1} = 0",
        (
            "import os\n\n"
            "{0}_{1} = os.getenv('LOW')\n"
            "{0}_limit = os.getenv('HIGH')\n"
            "print({0}_{1}, {0}_limit)"
        ),
    ]
    for content, names in zip(cycle(contents), product(NOUNS, FIELDS)):
        text = content.format(*names)
        yield (
            _chat(
                f"Write exactly this to a.txt, b.txt and c.txt:\n```\n{text}\n```",
                _TOOL,
            ),
            text,
        )


def _three_calls(opening, closing):
    return [
        opening("a.txt"),
        closing + opening("b.txt"),
        closing + opening("c.txt"),
        closing,
    ]


def files_in_tags():
    """Qwen3.5, GLM and DeepSeek write an argument as it is."""
    frame = _three_calls(
        lambda path: f"{CALL_OPENER}\nwrite_file\n<path>{path}</path>\n<content>\n",
        f"\n</content>\n{CALL_CLOSER}\n",
    )
    return [Copy(prompt, frame, text) for prompt, text in _files()]


def files_in_json():
    """Here a newline is spelt otherwise than in the prompt.

    So the file is no plain quotation.
    """
    frame = _three_calls(_call, f'"}}}}\n{CALL_CLOSER}\n')
    return [
        Copy(prompt, frame, json.dumps(text)[1:-1], is_beyond_the_model=True)
        for prompt, text in _files()
    ]


def new_files():
    """The prompt does not hold the file, and the file repeats itself as code does."""
    tests = "def test_low_{1}():\n    assert make_{0}({1}=1).{1} == 1\n\n"
    tests += "def test_high_{1}():\n    assert make_{0}({1}=9).{1} == 9"
    request = "Write two tests of make_{0}({1}) to a.txt, b.txt and c.txt."
    frame = _three_calls(_call, f'"}}}}\n{CALL_CLOSER}\n')
    return [
        Copy(
            _chat(request.format(*names), _TOOL),
            frame,
            json.dumps(tests.format(*names))[1:-1],
            is_beyond_the_model=True,
        )
        for names in product(NOUNS, FIELDS)
    ]


LOOPS = {
    "open": open_prompts,
    "quoted line": prompts_with_a_line_to_loop_on,
    "in a call": prompts_inside_a_call,
}
COPIES = {
    "path": paths,
    "ID": identifiers,
    "sentence": sentences,
    "code": functions,
    "file in tags": files_in_tags,
    "file in JSON": files_in_json,
    "new file in JSON": new_files,
}
