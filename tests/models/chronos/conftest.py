import pytest


@pytest.fixture(scope="session")
def weights_directory(tmp_path_factory):
    """A directory with a small Chronos-2 network of random weights, for tests that need many forward passes."""
    chronos = pytest.importorskip("chronos", reason="needs the extra `pretrained`")
    import torch
    from chronos.chronos2 import Chronos2CoreConfig

    settings = {"context_length": 64, "quantiles": [0.01, *(level / 10 for level in range(1, 10)), 0.99]}
    settings |= {"input_patch_size": 16, "input_patch_stride": 16, "output_patch_size": 16, "max_output_patches": 8}
    settings |= {"use_reg_token": True}
    config = Chronos2CoreConfig(
        d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2, initializer_factor=1.0, chronos_config=settings
    )
    directory = tmp_path_factory.mktemp("weights") / "SmallModel"
    with torch.random.fork_rng():
        torch.manual_seed(0)
        chronos.Chronos2Model(config).save_pretrained(directory)
    return directory
