"""The NodeResourceTopology object, and its translation to and from a Report. docs/nrt.md describes the format."""

from numafit.nrt.decode import MalformedReport, decode
from numafit.nrt.encode import encode
from numafit.nrt.report import Report
from numafit.nrt.wire import NRT_PATH, Nrt

__all__ = ["NRT_PATH", "MalformedReport", "Nrt", "Report", "decode", "encode"]
