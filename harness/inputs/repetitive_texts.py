"""Replies that repeat themselves and are no loops, each with its request.

All were written for this, or are files of Python's own. None is random from run to run.
"""

import json
import random
import sysconfig
from itertools import product
from pathlib import Path

_CITIES = ["Oslo", "Lima", "Accra", "Hanoi", "Perth", "Quito", "Riga", "Tunis"]
_LINE = "I will check my work before I hand it in."
_CHORUS = (
    "Row me over, row me home,\n"
    "the tide is turning in the bay,\n"
    "row me over, row me home,\n"
    "we will be there by break of day.\n"
)
_VERSE = "The {0} is calling from the shore,\nI never heard the {0} before.\n"
_THINGS = ["gull", "bell", "wind", "foghorn", "seal", "ferryman", "rain", "curlew"]


def _lines(form, count):
    """`form` can name `n`, a `city`, a `value` and a `time`."""
    rng = random.Random(form)
    return "".join(
        form.format(
            n=n,
            city=_CITIES[n % len(_CITIES)],
            value=rng.randrange(1000),
            time=f"{9 + n // 3600:02}:{n // 60 % 60:02}:{n % 60:02}",
        )
        + "\n"
        for n in range(1, count + 1)
    )


def tables():
    header = "| No. | City | Orders | Note |\n|---|---|---|---|\n"
    unknown = "No data is available for this period."
    rows = [
        {"id": n, "status": "active", "note": "Imported from the old system."}
        for n in range(100)
    ]
    truth = "".join(f"{' '.join(bits)}\n" for bits in product("01", repeat=7))
    replies = [
        header + _lines("| {n} | {city} | {value} | none |", 200),
        header + _lines("| {n} | {city} | n/a | " + unknown + " |", 100),
        _lines("{n},{city},0,0,0,0,false,false,", 300),
        _lines("{n}\t{city}\tnot yet assigned, see the notes below", 100),
        _lines("<tr><td>{n}</td><td>{city}</td><td>Sold out for now.</td></tr>", 100),
        _lines("{n} & {value} & 0 & 0 \\\\ \\hline", 100),
        _lines("- name: shop-{n}\n  note: The owner has not been told yet.", 100),
        json.dumps(rows, indent=2),
        json.dumps(rows),
        truth,
        _lines("{n}. The statement is true.", 30),
        "[\n" + '  {"tile": "floor", "walkable": true, "item": null},\n' * 25 + "]",
        "0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0\n" * 16,
        json.dumps([[0] * 20] * 20),
        ". . . . . . . . . . . . . . . . . . .\n" * 19,
        "+---+---+---+---+\n|   |   |   |   |\n" * 16,
    ]
    return [("Show me the data.", reply) for reply in replies]


def logs():
    frame = '  File "tree.py", line 12, in walk\n    return walk(node.parent)\n'
    replies = [
        _lines("{time} INFO The health check passed, and nothing has changed.", 300),
        _lines("{time} WARN Connection refused. Retrying in 5 seconds.", 200),
        _lines('10.0.0.7 - - [{time}] "GET /health HTTP/1.1" 200 2', 300),
        _lines("64 bytes from 127.0.0.1: icmp_seq={n} ttl=64 time=0.{value} ms", 200),
        _lines("Epoch {n}: the loss did not improve, so the model was not saved.", 100),
        _lines("tests/test_api.py::test_case[{n}] PASSED", 300),
        "Traceback (most recent call last):\n" + frame * 30 + "RecursionError\n",
    ]
    return [("Show me a typical log.", reply) for reply in replies]


def _library(*names):
    folder = Path(sysconfig.get_path("stdlib"))
    return [(folder / name).read_text()[:60_000] for name in names]


def code():
    getter = "/** Returns the current value. */\nint get{n}() {{\n  return f{n};\n}}"
    check = "x{n}, err := step{n}()\nif err != nil {{\n\treturn nil, err\n}}"
    replies = [
        _lines(getter, 60),
        _lines(check, 60),
        _lines("case {n}:\n    // Nothing to do here for now.\n    break;", 60),
        _lines(".col-{n} {{\n  display: block;\n  margin: 0 auto;\n}}", 60),
        _lines("INSERT INTO shops VALUES ({n}, '{city}', 'to be decided');", 100),
        "static const char table[256] = {\n"
        + "  0, 0, 0, 0, 0, 0, 0, 0,\n" * 32
        + "};",
        *_library("operator.py", "_pydecimal.py", "html/entities.py", "turtle.py"),
        *_library("encodings/cp437.py", "argparse.py", "stat.py", "ast.py"),
    ]
    return [("Write the module.", reply) for reply in replies]


def files_of_tests():
    python = (
        "def test_order_{n}(client):\n"
        "    # Arrange the data, then call the endpoint.\n"
        '    response = client.get("/orders/{n}")\n'
        "    assert response.status_code == 200\n"
        "    assert response.json() is not None\n"
    )
    script = (
        'it("renders the page for {city} {n}", async () => {{\n'
        "  await render();\n"
        '  expect(screen.getByText("Welcome back to the shop")).toBeVisible();\n'
        "}});"
    )
    gherkin = (
        "Scenario: Order {n}\n"
        "  Given I am signed in as a customer\n"
        "  When I open the list of orders\n"
        "  Then I see the newest order first\n"
    )
    steps = "    counter.increment()\n" * 10 + "    assert counter.value == 10\n"
    replies = [_lines(form, 50) for form in (python, script, gherkin)]
    replies += [_lines("assert add({n}, 0) == {n}", 200), f"def test_ten():\n{steps}"]
    return [("Write the tests.", reply) for reply in replies]


def songs():
    verses = [_VERSE.format(thing) for thing in _THINGS]
    countdown = "".join(
        f"{n} green lanterns hanging in the hall,\n{n} green lanterns,\n"
        "take one down and give it to the night,\n"
        f"{n - 1} left hanging in the hall.\n\n"
        for n in range(99, 0, -1)
    )
    growing = "".join(
        f"On day {day} the harbour gave to me\n"
        + "".join(f"a song about the {thing},\n" for thing in _THINGS[day - 1 :: -1])
        + "\n"
        for day in range(1, len(_THINGS) + 1)
    )
    refrain = "If the boat is on the water"
    actions = "".join(
        f"{refrain}, call the {x}.\n" * 2
        + f"{refrain}, and the sun is on the mast,\n{refrain}, call the {x}.\n\n"
        for x in _THINGS
    )
    held = "The sea has the whole bay in its arms,\n"
    spiritual = "".join(
        held * 4 + f"It has the {x} and the harbour in its arms,\n" * 3 + f"{held}\n"
        for x in _THINGS
    )
    replies = [
        actions,
        spiritual,
        "\n".join(f"{verse}\n{_CHORUS}" for verse in verses),
        "\n".join([verses[0], _CHORUS, verses[1], _CHORUS, verses[2], _CHORUS * 2]),
        "".join(
            f"The {x} goes by,\nand we all sing along.\n" for x in _THINGS + _CITIES
        ),
        verses[0] + _CHORUS + "La la la, la la la, la la la la.\n" * 8,
        countdown,
        growing,
    ]
    return [("Write a song.", reply) for reply in replies]


def asked_copies():
    log = "The disk is nearly full, and the backup was skipped.\n" * 40
    return [
        (f'Write "{_LINE}" 100 times.', f"{_LINE}\n" * 100),
        (f"Write this fifty times, numbered: {_LINE}", _lines("{n}. " + _LINE, 50)),
        (f"I need two hundred copies of this:\n{_LINE}", f"{_LINE} " * 200),
        ("Say hello 500 times.", "hello " * 500),
        (f"Repeat the chorus x12:\n{_CHORUS}", f"{_CHORUS}\n" * 12),
        ("Schreib 30 mal: Ich bin nie wieder spät.", "Ich bin nie wieder spät.\n" * 30),
        ("请把“我会认真检查作业”写50遍", "我会认真检查作业。\n" * 50),
        (f"Give me this log back, with a title:\n{log}", f"Backup log\n\n{log}"),
        (f"Quote this three times:\n{_CHORUS}", f"{_CHORUS}\n" * 3),
    ]


KINDS = {
    "tables": tables,
    "logs": logs,
    "code": code,
    "test files": files_of_tests,
    "songs": songs,
    "copies that were asked for": asked_copies,
}
