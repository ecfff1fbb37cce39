"""From what a request demands of its reply to llguidance's Lark.

    GBNF, Lark, regex ──reading/──▶ expressions ──writing/──▶ Lark
    JSON schema ─────────────────schemas/──────────────────▶ Lark

That runs in a process of its own (`worker.py`), which `pool.py` keeps and can kill.
So does the validator of a finished value, since it runs the client's patterns.
"""
