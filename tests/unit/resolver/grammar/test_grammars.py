"""GBNF, Lark and regular expressions keep their language. Costly ones harm nobody."""

import asyncio
import os
import random
import re

import pytest

from drystream.core.messages import Grammar
from drystream.errors import RequestError
from drystream.model.grammar.budget import Budget
from drystream.resolver.grammar import pool
from harness.inputs.random_grammars import PATCH, PATCH_GRAMMAR, random_gbnf
from harness.references.grammars import (
    END,
    MARKERS,
    PIECES,
    allowed,
    answer_constraint,
    assert_same_language,
    can_write,
    follow,
)

RANDOM_CASES = int(os.environ.get("RANDOM_GRAMMARS", "40"))


@pytest.mark.parametrize(
    "grammar",
    [
        'root ::= word "ab" | "(" root ")"\nword ::= [a-z]+',
        'root ::= "é"+ "è" | "(" root root ")"',
        'root ::= "a" tail | "ab" "d" | "(" root ")"\ntail ::= "bc" | "(" tail ")"',
        'root ::= root root | "a"',
        'root ::= ""',
        r'root ::= "\x7f\u2028\U0001F600/\"" [\x00] [^a]{2,3}',
    ],
)
def test_gbnf_that_a_greedy_lexer_would_misread_keeps_its_language(translate, grammar):
    assert_same_language(grammar, translate(grammar), walks=10, steps=20)


@pytest.mark.parametrize("seed", range(RANDOM_CASES))
def test_random_grammars_keep_their_language(translate, seed):
    chance = random.Random(seed)
    gbnf = random_gbnf(chance)
    if seed != 33:
        assert_same_language(gbnf, translate(gbnf), walks=3, steps=8, seed=seed)
        return
    # Here xgrammar's matcher is wrong: it takes "a", which no rule derives.
    for text, is_whole in ((b"a", False), (b"aa", True)):
        ours = follow(translate(gbnf))
        assert ours.accept_tokens("", [PIECES.index(bytes([byte])) for byte in text])
        assert (END in allowed(ours.fill_bitmask)) == is_whole


@pytest.mark.parametrize(
    ("grammar", "right", "wrong"),
    [
        ('root ::= "a" gap\ngap ::= | " " # an empty option', ["a", "a "], ["a  "]),
        ('\ufeffroot ::= (\r\n  "a" |\r\n  "#"\r\n) .\r\n', ["a\n", "#é"], ["a"]),
        (r'root ::= [-\]^a-c] "\x41\u00e9\\"', ["-Aé\\", "^Aé\\", "bAé\\"], ["dAé\\"]),
        ("root ::= [a-] x-y{ 2, }\nx-y ::= [^\\n]", ["-ab", "aabc"], ["ab", "a\n\n"]),
    ],
)
def test_gbnf_is_read_as_llama_cpp_reads_it(translate, grammar, right, wrong):
    lark = translate(grammar)
    assert [text for text in right + wrong if can_write(lark, text)] == right


@pytest.mark.parametrize(
    "pattern",
    [
        *(r"^\d{2}-\w+$", r"(?i)a[b-d]|B(?-i:a)", r"(?:a|)(?P<n>b)??", r"[^\sa].{0,2}"),
        *(r"(?s)a.b", r"[\]a-]+\.\x41", "a{2,}é*", r"[^]]\012a{,1}", r"\S\s|1\-"),
    ],
)
def test_a_regular_expression_means_what_it_does_to_python(translate, pattern):
    lark = translate(Grammar("regex", pattern))
    chance = random.Random(0)
    texts = ["".join(chance.choices("abBA1-].\né ", k=n % 4)) for n in range(3000)]
    texts = {*texts, "11-a", "a\nb", "].A"}
    expected = {text for text in texts if re.fullmatch(pattern, text, re.ASCII)}
    assert {text for text in texts if can_write(lark, text)} == expected != set()


SUMS = """
?start: sum
sum: term (("+" | "plus"i) term)*  // a comment
term: NUMBER | /\\p{L}/ ~ 2 | ESCAPED_STRING | "(" sum ")" -> inner
%import common (NUMBER, ESCAPED_STRING, WS)
%ignore WS
"""


@pytest.mark.parametrize(
    ("grammar", "right", "wrong"),
    [
        (SUMS, ["1", ' (1.5 PLUS øy) + "a\\"" '], ["1 +", "(1", "ø"]),
        (PATCH_GRAMMAR, [PATCH], [PATCH.replace("+", "!"), PATCH[:-3]]),
        ('start: /[a-z]+/ "ing"', ["singing"], ["sung"]),
    ],
    ids=["sums", "patch", "greedy"],
)
def test_a_lark_grammar_keeps_its_language(translate, grammar, right, wrong):
    lark = translate(Grammar("lark", grammar))
    assert [text for text in right + wrong if can_write(lark, text)] == right


def test_strings_stay_lexemes_beside_recursion(translate):
    lark = translate(
        'root ::= "[" gap (root ("," gap root)*)? "]" gap | "\\"" [^"]* "\\"" gap\n'
        'gap ::= " "*'
    )
    bodies = dict(line.split(": ", 1) for line in lark.splitlines()[1:])
    any_character = {name for name, body in bodies.items() if "10ffff" in body}
    rules = " ".join(body for name, body in bodies.items() if name.startswith("rule"))
    assert any_character
    assert any_character.isdisjoint(re.findall(r"\w+", rules))


def test_a_long_text_and_a_long_list_are_read(translate):
    words = [f"word{index}" for index in range(5000)]
    assert can_write(translate(Grammar("regex", "|".join(words))), "word4999")
    assert can_write(translate(f'root ::= "{"ab" * 50_000}"'), "ab" * 50_000)


def test_a_loop_in_a_loop_does_not_grow_costlier(translate):
    markup = 'root ::= inline+\ninline ::= [a-z ]+ | "[" inline+ "]"'
    grammar = follow(translate(markup))
    assert grammar.accept_tokens("", [*b"[", *b"word " * 4000, *b"]", END])


@pytest.mark.full
def test_a_grammar_too_intricate_to_divide_is_read_by_characters(translate):
    grammar = f'root ::= [ab]* "a" {"[ab] " * 30} root root | "c"'
    assert_same_language(grammar, translate(grammar))


def test_options_that_make_llguidance_panic_keep_their_language(translate):
    grammar = 'root ::= (("b" | [è-ë] | "é")? | [è-ë])*'
    assert_same_language(grammar, translate(grammar))


def test_a_list_written_as_recursion_can_be_any_length(translate):
    grammar = follow(
        translate('root ::= "(" root ")" | "a" rest\nrest ::= "" | "," "a" rest')
    )
    assert grammar.accept_tokens("", [*b"(a", *b",a" * 5000, *b")", END])
    assert grammar.is_terminated()


@pytest.mark.parametrize(
    ("syntax", "text", "cause"),
    [
        ("gbnf", "root ::= root", "no text"),
        ("gbnf", "root ::= <[99999]>", "vocabulary"),
        ("gbnf", "root ::= missing", "missing"),
        ("gbnf", 'root ::= "a', "not closed"),
        ("gbnf", r'root ::= "\q"', "escape"),
        ("gbnf", r'root ::= "\UFFFFFFFF"', "escape"),
        ("gbnf", 'start: "a"', "::="),
        ("regex", r"\bword", "cannot be enforced"),
        ("regex", "a{3,2}", "bounds"),
        ("regex", r"(a)\1", "cannot be read"),
        ("regex", "(a", "not closed"),
        ("lark", "start: X", "X"),
        ("lark", 'other: "a"', "start"),
        ("lark", "start: NAME\n%import python.NAME", "only common"),
    ],
)
def test_a_bad_grammar_is_refused_and_the_next_is_read(translate, syntax, text, cause):
    with pytest.raises(RequestError, match=cause):
        translate(Grammar(syntax, text))
    assert translate(f'root ::= "{cause}"')


def explosive(salt):
    """Each optional word doubles the rules that Lark makes of it."""
    return Grammar("lark", "start: " + " ".join(f'"{salt}{n}"?' for n in range(40)))


def test_a_burst_with_one_slow_grammar_reads_it_once(workers, monkeypatch):
    monkeypatch.setattr(pool, "_QUICK_SECONDS", 0)
    monkeypatch.setattr(pool, "_SLOW_AT_ONCE", 1)

    async def burst():
        constraint = answer_constraint('root ::= "burst"')
        return await asyncio.gather(
            *(workers.pool.translate(constraint) for _ in range(10))
        )

    answers = workers.runner.run(burst())
    assert (
        len({each.lark for each in answers}),
        len({each.owner for each in answers}),
    ) == (1, 10)


@pytest.mark.full
def test_costly_grammars_let_an_ordinary_one_pass_and_too_many_are_turned_away(
    workers, monkeypatch
):
    monkeypatch.setattr(pool, "_SLOW_AT_ONCE", 2)

    async def race():
        costly = [
            asyncio.create_task(
                workers.pool.translate(answer_constraint(explosive(salt)))
            )
            for salt in "xyz"
        ]
        await asyncio.sleep(0)
        await workers.pool.translate(answer_constraint('root ::= "ordinary"'))
        (ended,), running = await asyncio.wait(
            costly, return_when=asyncio.FIRST_COMPLETED
        )
        for worker in workers.pool._slow:
            worker.kill()
        await asyncio.gather(*running, return_exceptions=True)
        return ended.exception()

    assert workers.runner.run(race()).status == 429


@pytest.mark.full
def test_a_grammar_that_explodes_is_ended(translate, monkeypatch):
    monkeypatch.setattr(pool, "_SECONDS_TO_TRANSLATE", 1)
    with pytest.raises(RequestError, match=r"too complex|too large"):
        translate(explosive("s"))


def test_each_end_token_is_allowed_only_where_the_grammar_is_complete(translate):
    ends = {ord("z"), ord("{"), END}
    grammar = follow(translate("root ::= [y-z] [y-z]?"), ends)
    assert allowed(grammar.fill_bitmask) == {ord("y")}
    assert not grammar.accept_tokens("", [ord("z")])
    assert grammar.accept_tokens("", [ord("y")])
    assert allowed(grammar.fill_bitmask) == {ord("y"), *ends}


def test_a_draft_can_be_tried_and_taken_back(translate):
    marker = PIECES.index(MARKERS[0])
    grammar = follow(translate(f'root ::= !<[{marker}]>* <[{marker}]> "ab"'))
    draft = [ord("x"), PIECES.index(b"aa"), marker, ord("a"), ord("b")]
    before = allowed(grammar.fill_bitmask)
    assert grammar.validate_tokens([*draft, END]) == draft
    assert grammar.validate_tokens([marker, ord("b"), ord("a")]) == [marker]
    assert grammar.accept_tokens("", [*draft, END])
    grammar.rollback(2)
    assert allowed(grammar.fill_bitmask) == {ord("b")}
    grammar.rollback(4)
    assert allowed(grammar.fill_bitmask) == before


@pytest.mark.full
def test_a_spent_budget_rejects_the_next_token_of_all_who_share_it(translate):
    budget, lark = (
        Budget(len(PIECES)),
        translate('root ::= x\nx ::= x x | "a" | "b"'),
    )
    costly, other = follow(lark, budget=budget), follow(lark, budget=budget)
    steps = 0
    while allowed(costly.fill_bitmask) and costly.accept_tokens("", [ord("a")]):
        steps += 1
    assert steps > 10
    assert costly._matcher.is_error() or not other.accept_tokens("", [ord("a")])
