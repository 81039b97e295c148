"""The extension that cffi builds from native/. The headers there describe `lib`."""

from typing import Any

from _cffi_backend import FFI

ffi: FFI
lib: Any
