"""Cuts two costs that Python and Serve add to every call of a replica."""

import gc
import logging

# Python collects after 700 new objects, so a burst's requests would each be scanned
# several times while they wait.
_NEW_OBJECTS_PER_COLLECTION = 20_000


def tune_replica() -> None:
    gc.set_threshold(_NEW_OBJECTS_PER_COLLECTION)
    logging.getLogger("ray.serve").addFilter(_keep_access_log_off_stderr)


def _keep_access_log_off_stderr(record: logging.LogRecord) -> bool:
    """Serve's log file still gets the line. Ray would relay a copy through its head."""
    if getattr(record, "serve_access_log", False):
        record.log_to_stderr = False
    return True
