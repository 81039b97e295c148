"""Describes the extension `numafit_agent._sysfs` to cffi. The build runs this from the project's root."""

import re
from pathlib import Path

from cffi import FFI

NATIVE = Path("native")
# The agent needs only scan.h. The parsers are exposed so that tests can compare each with the reference.
HEADERS = ("idset.h", "parse.h", "scan.h")

builder = FFI()
for header in HEADERS:
    builder.cdef(re.sub(r"(?m)^#.*", "", (NATIVE / header).read_text()))  # cffi has no preprocessor
builder.set_source(
    "numafit_agent._sysfs",
    "".join(f'#include "{header}"\n' for header in HEADERS),
    sources=sorted(map(str, NATIVE.glob("*.c"))),
    depends=sorted(map(str, NATIVE.glob("*.h"))),
    include_dirs=[str(NATIVE)],
    extra_compile_args=["-std=c11", "-fvisibility=hidden"],
)
