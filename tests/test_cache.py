"""Cache keys change with a result's dependencies, and with nothing else."""

from dataclasses import make_dataclass
from fractions import Fraction
from pathlib import Path

import pytest

from zoomsr.cache import compute_cache_key, get_cache_directory


def test_every_name_value_kind_and_version_changes_the_key():
    values = 1, "1", 1.5, True, b"1", "31", (1,), (1, 2), Fraction(1, 2), range(1, 2), {"a": 1}
    keys = [compute_cache_key("fit", 1, size=value) for value in values]
    keys.append(compute_cache_key("fit", 2, size=1))
    keys.append(compute_cache_key("graph", 1, size=1))
    keys.append(compute_cache_key("fit", 1, scale=1))
    assert len(set(keys)) == len(keys)


def test_order_numeric_type_and_none_values_do_not_change_the_key():
    expected = compute_cache_key("pairs", 1, a={"seed": 1}, b=[2])
    assert (
        compute_cache_key("pairs", 1, b=(2,), a={"teacher": None, "seed": 1.0}, c=None) == expected
    )


def test_stored_form_replaces_the_class_and_field_names():
    stored_form = property(lambda self: {"Recipe": {"seed": self.random_seed}})
    config = make_dataclass("Config", ["random_seed"], namespace={"stored_form": stored_form})(7)
    expected = compute_cache_key("run", 1, recipe={"Recipe": {"seed": 7}})
    assert compute_cache_key("run", 1, recipe=config) == expected


def test_dataclass_key_depends_on_values_and_not_on_names():
    first, second = make_dataclass("First", ["a", "b"]), make_dataclass("Second", ["x", "y"])
    expected = compute_cache_key("job", 1, config=first(1, 2))
    assert compute_cache_key("job", 1, config=second(1, 2)) == expected
    assert compute_cache_key("job", 1, config=first(2, 1)) != expected


def test_new_cache_directory_is_private(tmp_path):
    assert get_cache_directory("fits", tmp_path).stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("value", [Path("a.mp4"), object()])
def test_value_with_no_stable_form_is_rejected(value):
    with pytest.raises(TypeError, match="cannot be part of a cache key"):
        compute_cache_key("fit", 1, source=value)
