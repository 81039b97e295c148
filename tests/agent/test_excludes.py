"""RTE's and NFD's exclude lists."""

import pytest

from numafit.errors import SetupError
from numafit_agent.excludes import read_excludes


@pytest.fixture
def read(tmp_path):
    def read(text, node="n1"):
        (tmp_path / "config.yaml").write_text(text)
        return read_excludes(tmp_path / "config.yaml", node)

    return read


@pytest.mark.parametrize("key", ["resourceExclude", "excludeList", "resourceexclude", "ExcludeList"])
def test_a_node_gets_its_own_list_and_everyones(read, key):
    assert read(f"{key}:\n  '*': [memory]\n  n1: [cpu]\n  n2: [hugepages-2Mi]\n  n3:\n") == {"memory", "cpu"}


@pytest.mark.parametrize("node", ["42", "007", "1.10", "no", "2024-01-01"])
def test_a_node_name_that_yaml_would_take_for_something_else_still_matches(read, node):
    assert read(f"excludeList:\n  {node}: [memory]\n", node) == {"memory"}


@pytest.mark.parametrize("text", ["", "## all commented out\n# excludeList:\n", "excludeList:\n"])
def test_an_unused_sample_file_excludes_nothing(read, text):
    assert read(text) == set()


def test_rtes_pod_list_is_ignored_with_the_reason(read, caplog):
    assert read("podExclude:\n- {namespacePattern: '*', namePattern: '*'}\nresourceExclude: {n1: [cpu]}") == {"cpu"}
    assert "would show what they hold as free" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("excludes: {}", "unknown key 'excludes'"),
        ("excludeList: [memory]", "must map"),
        ("excludeList: {n1: cpu}", "must map"),
    ],
)
def test_a_mistake_is_refused(read, text, message):
    with pytest.raises(SetupError, match=message):
        read(text)
