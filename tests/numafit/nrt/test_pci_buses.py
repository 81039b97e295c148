"""The attribute that gives each PCI bus's zone."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from numafit.nrt import MalformedReport, Nrt, decode
from numafit.nrt.pci_buses import MAX_BUSES
from testbed.paper import PaperNode

NAME = "numafit/pci-buses"


def nrt_with(buses):
    node = PaperNode("n1")
    node.pci_buses = buses
    return node.nrt()


def buses_of(nrt):
    return decode(msgspec.convert(nrt, Nrt)).pci_buses


def texts_of(nrt):
    return [attribute["value"] for attribute in nrt["attributes"] if attribute["name"] == NAME]


def test_neighbours_in_one_domain_and_zone_form_a_range():
    buses = {"0000:0b": 1, "0000:0a": 0, "0000:09": 0, "0000:08": 0, "0000:3a": 0, "0001:3b": 0, "10000:ff": 1}
    assert texts_of(nrt_with(buses)) == ["0=0000:08-0a,0000:3a,0001:3b;1=0000:0b,10000:ff"]


@given(st.dictionaries(st.from_regex(r"1?000[01]:[0f][0-9a-f]", fullmatch=True), st.integers(0, 1)))
def test_any_buses_come_back(buses):
    assert buses_of(nrt_with(buses)) == buses


def test_without_buses_there_is_no_attribute():
    assert (texts_of(nrt_with({})), buses_of(nrt_with({}))) == ([], {})


def test_an_unchanged_value_is_not_parsed_again():
    assert buses_of(nrt_with({"0000:3b": 1})) is buses_of(nrt_with({"0000:3b": 1}))


def test_a_machine_with_too_many_buses_still_has_a_readable_nrt():
    buses = {f"{domain:04x}:{bus:02x}": 0 for domain in range(40) for bus in range(256)}
    assert len(buses_of(nrt_with(buses))) == MAX_BUSES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2=0000:00", "there is no zone 2"),
        ("0=", "not a range"),
        ("0=0000:3B", "not a range"),
        ("0=0000:02-01", "not a range"),
        ("0=0000:00-05;1=0000:05", "0000:05 is listed twice"),
        pytest.param("0=" + ",".join(f"{n:04x}:00-ff" for n in range(9000)), "more than 8192", id="too many"),
    ],
)
def test_a_malformed_value_is_refused(text, message):
    nrt = nrt_with({})
    nrt["attributes"].append({"name": NAME, "value": text})
    with pytest.raises(MalformedReport, match=message):
        buses_of(nrt)
