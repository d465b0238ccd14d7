import pytest

from skedast.errors import InputError
from skedast.models.auto.network.features import INPUT_COUNT
from skedast.models.auto.network.prior import read_prior, write_prior


def test_read_prior_with_wrong_input_count_raises(tmp_path):
    prior = read_prior(None)
    write_prior(prior._replace(steps=prior.steps.pad_inputs(INPUT_COUNT + 1)), tmp_path / "old.npz")
    with pytest.raises(InputError, match=rf"old\.npz.*{INPUT_COUNT + 1} inputs, expected {INPUT_COUNT}"):
        read_prior(tmp_path / "old.npz")


@pytest.mark.parametrize("name", ["text.npz", "absent.npz"])
def test_read_prior_with_unreadable_file_raises(tmp_path, name):
    (tmp_path / "text.npz").write_text("no arrays")
    with pytest.raises(InputError, match=name):
        read_prior(tmp_path / name)
