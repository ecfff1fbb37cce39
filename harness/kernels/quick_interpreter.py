"""Rids Triton's interpreter of work that has no effect: over half of its time."""

import dataclasses


def speed_up(interpreter):
    _skip_unread_overflow_checks(interpreter)
    _patch_the_language_once_a_launch(interpreter)


def _skip_unread_overflow_checks(interpreter):
    """They repeat each integer operation in 64 bits.

    That is for an assertion that only the debug mode makes.
    """
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(
        builder.options, sanitize_overflow=builder.options.debug
    )


def _patch_the_language_once_a_launch(interpreter):
    """Triton patches it at each call of a device function.

    But a patch serves a whole module until the launch ends.
    """
    patch_language, launch = interpreter._patch_lang, interpreter.GridExecutor.__call__
    patches = {}

    def patch_once(function):
        if function.__module__ not in patches:
            patches[function.__module__] = patch_language(function)
        return patches[function.__module__]

    def launch_afresh(*arguments, **keywords):
        patches.clear()
        return launch(*arguments, **keywords)

    interpreter._patch_lang, interpreter.GridExecutor.__call__ = (
        patch_once,
        launch_afresh,
    )
