"""How values are spelled."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefork.config.settings import DECLARATIONS, flag
from prefork.config.sources import load
from prefork.errors import PreforkError


@pytest.mark.parametrize(
    "name, spellings, meaning",
    [
        ("timeout", [90, 90.0, "90", "90s", "1.5m", "90000ms", " 90 S "], 90),
        ("max_age", ["off", 0, "0"], 0),
        ("max_body", [512 << 20, "512M", "512mb", "512 MiB", "0.5G"], 512 << 20),
        ("max_body", ["0.5"], 1),  # not 0, which would lift the limit
        ("workers", ["auto", "AUTO"], None),
        ("workers", [4, "4"], 4),
        ("preload", [True, "1", "true", "Yes", "on"], True),
        ("log_level", ["DEBUG"], "debug"),
        ("bind", [80, "80", "127.0.0.1:80", ["127.0.0.1:80"]], ("127.0.0.1:80",)),
        ("bind", [":80, [::1]:81", [":80", "[::1]:81"]], ("0.0.0.0:80", "[::1]:81")),
        ("bind", ["fd:3", "fd://3"], ("fd:3",)),
        ("trusted_proxy", ["10.1.2.3/8,unix"], ("10.0.0.0/8", "unix")),
        ("root_path", ["/api", "/api/"], "/api"),
        ("static", ["/a/=x,y;/=z", ["/a=x,y", "/=z"]], ("/a=x,y", "=z")),
    ],
)
def test_spellings_with_one_meaning(tmp_path, name, spellings, meaning):
    assert {getattr(load({name: each}, {}, tmp_path), name) for each in spellings} == {meaning}


@pytest.mark.parametrize(
    "name, value, advice",
    [
        ("timeout", "-1", "such as 30"),
        ("timeout", "1,5", "such as 30"),
        ("timeout", True, "such as 30"),
        ("boot_timeout", "0", "above zero"),
        ("max_body", "1X", "512M"),
        ("max_memory", "512", "512M"),
        ("workers", "0", "from 1"),
        ("threads", 2.5, "whole number"),
        ("preload", "maybe", "true or false"),
        ("log_format", "jsno", "Did you mean 'json'?"),
        ("bind", "localhost", "HOST:PORT"),
        ("bind", "::1:80", "[::1]:PORT"),
        ("bind", "localhost:70000", "65535"),
        ("trusted_proxy", "proxy.internal", "10.0.0.0/8"),
        ("root_path", "api", "slash"),
        ("static", "public", "/static=DIR"),
    ],
)
def test_a_bad_value_is_named_with_its_place_and_the_way_out(tmp_path, name, value, advice):
    with pytest.raises(PreforkError) as caught:
        load({name: value}, {}, tmp_path)
    assert f"Bad value {value!r} for {flag(name)}" in str(caught.value) and advice in str(caught.value)


_ANYTHING = st.recursive(
    st.text() | st.integers() | st.floats() | st.booleans() | st.dates(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=3,
)


@given(_ANYTHING)
def test_any_value_is_read_or_refused_in_words(value):
    for name, declared in DECLARATIONS.items():
        try:
            declared.convert(value)
        except ValueError as error:
            # A route has many parts, and a sentence for each.
            assert (
                str(error).endswith((".", "?"))
                if name == "route"
                else str(error).startswith(("expected", "no worker"))
            )
