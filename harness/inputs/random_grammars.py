"""Small random grammars and schemas.

The grammars are full of the ambiguity and recursion that a greedy lexer gets wrong.
"""

STRING = {"type": "string"}
PATCH_GRAMMAR = """
start: "BEGIN" LF file+ "END"
file: "FILE " /(.+)/ LF line*
line: ("+" | "-") /(.*)/ LF -> change
%import common.LF
"""
PATCH = 'BEGIN\nFILE a "b".txt\n+\tpath = "C:\\\\é"\n-\nEND'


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


# Each is short, so that a random model comes to an end. Some only a validator can hold.
_SCALARS = [
    {"type": "boolean"},
    {"type": ["integer", "null"], "minimum": -3, "exclusiveMaximum": 12},
    {"type": "integer", "multipleOf": 3, "minimum": -9, "maximum": 9},
    {"type": "integer", "minimum": 0, "maximum": 3, "not": {"const": 1}},
    {"enum": ["a", "1", 2, None, [True], {"b": "é"}]},
    {"type": "string", "minLength": 1, "maxLength": 3},
    {"type": "string", "pattern": "^[1a]", "maxLength": 2},
    {"type": "string", "pattern": '^(?!a)[ab"\n]{1,3}$'},
    {"type": "string", "format": "date"},
    {"type": "string", "format": "colour", "maxLength": 1},
]


def random_schema(chance, depth=2):
    if depth == 0 or chance.random() < 0.2:
        return chance.choice(_SCALARS)
    first, second = (random_schema(chance, depth - 1) for _ in range(2))
    bounds = {"minItems": chance.randint(0, 2), "maxItems": 3}
    return chance.choice(
        [
            random_object(chance, depth),
            {"type": "array", "items": first, "uniqueItems": True} | bounds,
            {"type": "array", "prefixItems": [first], "items": second} | bounds,
            {chance.choice(["anyOf", "oneOf"]): [first, second]},
        ]
    )


def random_object(chance, depth=2):
    keys = chance.sample(["a", "b", "ab", "é"], 3)
    first, second, third = (random_schema(chance, depth - 1) for _ in keys)
    own = members(**{keys[0]: first, keys[1]: second})
    own["required"] = chance.sample(keys[:2], chance.randint(0, 2))
    other = members(**{keys[2]: third}) | {"required": keys[2:]}
    return own | chance.choice(
        [
            {},
            {"allOf": [other]},
            {"if": {"required": keys[:1]}, "then": other},
            {"dependentRequired": {keys[1]: keys[:1]}, "minProperties": 1},
            {"patternProperties": {"^x[12]$": third}, "maxProperties": 3},
        ]
    )
