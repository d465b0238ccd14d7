"""Load Chronos-2 weights from a directory or the Hugging Face Hub. Only JSON and safetensors files are read."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from threading import Lock
from typing import Any

from skedast.errors import InputError
from skedast.models.global_models.regressor_backends import import_backend

INSTALL_COMMAND = 'pip install "skedast[pretrained]"'
CONFIG_FILE, WEIGHTS_FILE = "config.json", "model.safetensors"

_LOAD_LOCK = Lock()  # transformers changes global state while it loads a model


def load_pipeline(path: str) -> Any:
    """Return the `Chronos2Pipeline` for `path`, which is loaded once per process."""
    with _LOAD_LOCK:
        return _load_cached_pipeline(path)


@cache
def _load_cached_pipeline(path: str) -> Any:
    if find_spec("chronos") is None:  # raise before the download; the import itself takes seconds
        import_backend("chronos", INSTALL_COMMAND)
    try:
        with _disable_progress_bars():
            config = json.loads(_locate_file(path, CONFIG_FILE).read_bytes())
            if not isinstance(config, dict) or config.get("architectures") != ["Chronos2Model"]:
                raise ValueError(f"{CONFIG_FILE} does not describe a Chronos-2 model.")
            return _build_pipeline(_locate_file(path, WEIGHTS_FILE).parent)
    except Exception as error:  # the hub client, transformers and safetensors share no narrower base class
        raise InputError(
            f"Cannot load Chronos-2 from path={path!r}. It must be a directory with {CONFIG_FILE} and {WEIGHTS_FILE}, "
            "or a model on the Hugging Face Hub such as 'amazon/chronos-2', whose first use needs a network "
            f"connection. Cause: {' '.join(str(error).split())}"
        ) from error


def _locate_file(path: str, file_name: str) -> Path:
    from huggingface_hub import snapshot_download

    directory = path if Path(path).is_absolute() else snapshot_download(path, allow_patterns=file_name)
    return Path(directory) / file_name


def _build_pipeline(directory: Path) -> Any:
    from chronos import Chronos2Model, Chronos2Pipeline

    from skedast.models.chronos.batch_invariance import make_batch_invariant

    # `Chronos2Pipeline.from_pretrained` would also load adapters, and a config can name a remote attention kernel.
    model, report = Chronos2Model.from_pretrained(
        directory, use_safetensors=True, attn_implementation="sdpa", output_loading_info=True
    )
    if report["missing_keys"]:  # transformers initializes them randomly
        raise ValueError(f"{WEIGHTS_FILE} lacks the tensor {min(report['missing_keys'])}.")
    make_batch_invariant(model)
    return Chronos2Pipeline(model)


@contextmanager
def _disable_progress_bars() -> Iterator[None]:
    """Disable the progress bars of transformers and the hub client, which print even if every file is cached."""
    from transformers.utils import logging

    was_enabled = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if was_enabled:
            logging.enable_progress_bar()
