"""Small random grammars.

They are full of the ambiguity and recursion that a greedy lexer gets wrong.
"""

STRING = {"type": "string"}


def members(**properties):
    return {"type": "object", "properties": properties}


def random_gbnf(chance):
    def part(depth):
        if depth == 0 or chance.random() < 0.3:
            return chance.choice(
                [
                    '"a"',
                    '"b"',
                    '"ab"',
                    '"ba"',
                    '"é"',
                    "[ab]",
                    "[è-ë]",
                    "[^b]",
                    "root",
                    "x",
                    "y",
                ]
            )
        items = [part(depth - 1) for _ in range(chance.randint(1, 3))]
        return (
            f"({chance.choice([' ', ' ', ' | ']).join(items)})"
            f"{chance.choice(['', '', '*', '+', '?', '{2,3}'])}"
        )

    return "\n".join(
        f'{name} ::= {part(2)} | "{name[0]}"' for name in ("root", "x", "y")
    )


def random_schema(chance, depth=2):
    plain = [
        {},
        STRING,
        {"type": "object"},
        {"type": "number"},
        {"type": "integer", "maximum": 12},
        {"enum": ["a", 1]},
    ]
    plain += [
        {"type": "string", "maxLength": 3},
        {"type": "string", "pattern": "[ab]{1,3}"},
        {"type": "boolean"},
    ]
    if depth == 0 or chance.random() < 0.2:
        return chance.choice(plain)
    inner = {
        key: random_schema(chance, depth - 1)
        for key in chance.sample(["a", "b", "ab", "é"], 3)
    }
    first, second, _ = inner.values()
    return chance.choice(
        [
            members(**inner)
            | {"required": chance.sample(list(inner), chance.randint(0, 2))},
            members(**inner) | {"additionalProperties": first},
            {
                "type": "array",
                "items": first,
                "minItems": chance.randint(0, 2),
                "maxItems": 3,
            },
            {"anyOf": [first, second]},
            members(**inner, c={"$ref": "#"}),
        ]
    )
