"""For the tests of features that earlier PostgreSQL majors lack."""

import os
import subprocess
from pathlib import Path

import pytest

MAJOR = int(os.environ["PG"])


def needs(major):
    """A mark for a test or a parameter."""
    return pytest.mark.skipif(major > MAJOR, reason=f"needs PostgreSQL {major}")


def since(major, *items):
    """The items, on the majors that have them."""
    return list(items) if major <= MAJOR else []


def before(major, *items):
    """The items, on the majors that come earlier."""
    return list(items) if major > MAJOR else []


# conda-forge builds its older majors without ICU.
_HEADERS = subprocess.check_output([os.environ["PG_CONFIG"], "--includedir-server"], text=True).strip()
HAS_ICU = "#define USE_ICU" in Path(_HEADERS, "pg_config.h").read_text()
needs_icu = pytest.mark.skipif(not HAS_ICU, reason="needs a PostgreSQL that is built with ICU")
