import pytest

import skedast as sk
from skedast.data.shared_state import record_shared_state, reuse_shared_state

from support import make_long_frame, make_seasonal_series


def test_reused_values_follow_names_in_any_order():
    with record_shared_state(state := {}):
        sk.compute_shared_state("a", lambda: 1)
        sk.compute_shared_state("b", lambda: 2)
    with reuse_shared_state(state):
        assert [sk.compute_shared_state(name, pytest.fail) for name in "baa"] == [2, 1, 1]


def test_repeated_name_raises():
    with record_shared_state({}):
        sk.compute_shared_state("a", lambda: 1)
        with pytest.raises(RuntimeError, match="'a' was computed twice"):
            sk.compute_shared_state("a", lambda: 2)


def test_nested_computation_stores_only_outer_value():
    with record_shared_state(state := {}):
        sk.compute_shared_state("outer", lambda: sk.compute_shared_state("inner", lambda: 1) + 1)
    assert state == {"outer": 2}


def test_ensemble_members_have_distinct_keys():
    model = sk.Ensemble([sk.Trees(rounds=2, log=False), sk.Trees(rounds=3, log=False)])
    state = model.fit(make_long_frame([make_seasonal_series()])).shared_state
    assert set(state) == {"member_0/correction", "member_1/correction"}
