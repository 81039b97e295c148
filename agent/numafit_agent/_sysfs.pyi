"""The extension that cffi builds from native/. The headers there describe `lib`."""

from typing import Any

ffi: Any
lib: Any
