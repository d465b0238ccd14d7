import shutil
import subprocess
import sys

import pytest

import skedast as sk
from skedast.core.registry import build_model

from support import NEEDS_CHRONOS, make_seasonal_series

VALUES = make_seasonal_series(30)


@pytest.fixture
def copied_directory(weights_directory, tmp_path):
    return shutil.copytree(weights_directory, tmp_path / "Copy")


@pytest.mark.parametrize("path", ["Models/Chronos-2", "2024", "None"])
def test_model_spec_path_is_verbatim(path):
    assert build_model(f"chronos(path={path}, residual_window=5)") == sk.Chronos(path, 5)


@pytest.mark.parametrize("path", ["", None, 3])
def test_chronos_invalid_path_raises(path):
    with pytest.raises(sk.InputError, match="path must be a directory"):
        sk.Chronos(path)


def test_fit_without_extra_names_install_command(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "chronos", None)
    with pytest.raises(sk.InputError, match=r'pip install "skedast\[pretrained\]"'):
        sk.Chronos(tmp_path).fit(VALUES)


def test_chronos_settings_import_no_backend():
    code = "import sys, skedast; skedast.Chronos(); print({'chronos', 'huggingface_hub', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@NEEDS_CHRONOS
def test_fit_nonexistent_directory_raises(tmp_path):
    with pytest.raises(sk.InputError, match=r"path='.*absent'.*No such file"):
        sk.Chronos(tmp_path / "absent").fit(VALUES)


@NEEDS_CHRONOS
def test_fit_offline_without_cached_model_raises(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(sk.InputError, match=r"path='owner/model'.*network connection"):
        sk.Chronos("owner/model").fit(VALUES)


def test_fit_other_architecture_raises(copied_directory):
    (copied_directory / "config.json").write_text('{"architectures": ["T5ForConditionalGeneration"]}')
    with pytest.raises(sk.InputError, match="does not describe a Chronos-2 model"):
        sk.Chronos(copied_directory).fit(VALUES)


def test_fit_pickled_weights_raises(copied_directory):
    import torch
    from safetensors.torch import load_file

    torch.save(load_file(copied_directory / "model.safetensors"), copied_directory / "pytorch_model.bin")
    (copied_directory / "model.safetensors").unlink()
    with pytest.raises(sk.InputError, match=r"Cause: .*model\.safetensors"):
        sk.Chronos(copied_directory).fit(VALUES)


def test_fit_incomplete_weights_raises(copied_directory):
    from safetensors.numpy import load_file, save_file

    path = copied_directory / "model.safetensors"
    save_file(dict(list(load_file(path).items())[1:]), path)
    with pytest.raises(sk.InputError, match="lacks the tensor"):
        sk.Chronos(copied_directory).fit(VALUES)


def test_saved_fit_relative_path_loads_from_another_directory(weights_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(weights_directory.parent)
    fit = sk.Chronos(weights_directory.name).fit(VALUES)
    monkeypatch.chdir(tmp_path)
    fit.save("fit.skedast")
    assert sk.load("fit.skedast").forecast(3).to_frame().equals(fit.forecast(3).to_frame())
