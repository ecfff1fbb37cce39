"""From a structural tag to a Lark grammar with the same language.

xgrammar reads schemas and GBNF in milliseconds, but takes up to minutes to compile
them. llguidance needs no compiling, but reads them differently. So xgrammar reads the
grammar, and llguidance matches it:

    structural tag ──reading/──▶ expressions ──writing/──▶ Lark

Those steps run in a process of their own (`worker.py`), which `pool.py` keeps and can
kill.
"""
