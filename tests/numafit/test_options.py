"""Flags that follow from the fields of a dataclass."""

from dataclasses import dataclass

import pytest

from numafit.options import ServiceOptions, address, duration, one_of, option, parse_options, switch


@dataclass(frozen=True)
class Sample(ServiceOptions):
    node_name: str | None = option("The node.", str, "NAME", env="SAMPLE_NODE")
    pause: float = option("How long.", duration, "DURATION", default="1m", env="SAMPLE_PAUSE")
    scope: str = option("Which.", one_of("container", "pod"), "SCOPE", default="container")
    names: tuple[str, ...] = option("Whose.", str, "NAME", repeatable=True)
    quiet: bool = switch("Say less.")
    digest: bool = switch("Add a digest.", default=True)


def parse(*argv):
    return parse_options(Sample, "sample", "A sample.", argv)


def test_no_flags_give_the_declared_defaults():
    assert parse() == Sample(node_name=None, pause=60, scope="container", names=(), quiet=False, digest=True)


@pytest.mark.parametrize("dashes", ["--", "-"])
def test_flags_take_one_dash_or_two_and_a_value_either_way(dashes):
    flags = [f"{dashes}node-name=n1", f"{dashes}scope", "Pod", f"{dashes}quiet", f"{dashes}digest=false"]
    assert parse(*flags) == Sample(node_name="n1", scope="pod", quiet=True, digest=False)


def test_a_later_flag_wins_unless_it_is_repeatable():
    assert parse("--pause=1s", "--pause=2s", "--names=a", "--names=b") == Sample(pause=2, names=("a", "b"))


def test_the_environment_fills_in_only_what_no_flag_gives(monkeypatch):
    monkeypatch.setenv("SAMPLE_NODE", "from-env")
    monkeypatch.setenv("SAMPLE_PAUSE", "5s")
    assert parse() == Sample(node_name="from-env", pause=5)
    assert parse("--node-name=n1", "-pause=1s") == Sample(node_name="n1", pause=1)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--scope=node", "--scope: 'node': expected one of container, pod"),
        ("--pause=-1s", "expected a duration"),
        ("--quiet=maybe", "expected one of true, false"),
        ("--listen=8080", "expected HOST:PORT"),
        ("--listen=:65536", "expected HOST:PORT"),
        ("--node=n1", "unrecognized arguments"),
    ],
)
def test_a_bad_flag_is_explained(capsys, flag, message):
    with pytest.raises(SystemExit, match="2"):
        parse(flag)
    assert message in capsys.readouterr().err


def test_help_names_each_default(capsys):
    with pytest.raises(SystemExit, match="0"):
        parse("--help")
    assert "How long. Default: $SAMPLE_PAUSE, else 1m." in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(("text", "seconds"), [("0", 0), ("2.5", 2.5), ("500ms", 0.5), ("1h1m30s", 3690), ("1.5m", 90)])
def test_durations_are_written_as_in_go(text, seconds):
    assert duration(text) == seconds


@pytest.mark.parametrize(("text", "parts"), [(":80", ("", 80)), ("[::1]:0", ("::1", 0)), ("host:1", ("host", 1))])
def test_addresses(text, parts):
    assert address(text) == parts
