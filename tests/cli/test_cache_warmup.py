import subprocess

import pytest

import skedast as sk
from skedast.api import forecasting
from skedast.cli import cache_warmup
from skedast.numerics.threads import use_threads


@pytest.fixture
def started_processes(monkeypatch):
    processes, start = [], subprocess.Popen

    def record_call(*arguments, **options):
        processes.append(start(*arguments, **options))
        return processes[-1]

    monkeypatch.setattr(subprocess, "Popen", record_call)
    return processes


def test_warm_cache_runs_later_models_in_reverse(monkeypatch):
    models, forecast = [], forecasting.forecast

    def record_call(panel, horizon, *, model, **options):
        models.append(model)
        return forecast(panel, horizon, model=model, **options)

    monkeypatch.setattr(forecasting, "forecast", record_call)
    cache_warmup.warm_cache("arima,theta,ets --transform log", {})
    assert models == [sk.SeasonalNaive(), sk.Naive(), sk.ETS().with_transform(sk.Log()), sk.Theta()]


@pytest.mark.slow
def test_warmup_process_exits_0(started_processes):
    with use_threads(2), cache_warmup.spawn_cache_warmup("naive,drift", {"transform": "log"}):
        assert started_processes[0].wait() == 0


def test_warmup_process_is_killed_on_exit(started_processes):
    with pytest.raises(KeyboardInterrupt), use_threads(2), cache_warmup.spawn_cache_warmup(None, {}):
        raise KeyboardInterrupt
    assert started_processes[0].returncode not in (None, 0)


def test_one_thread_starts_no_warmup_process(started_processes):
    with use_threads(2), cache_warmup.spawn_cache_warmup(None, {"threads": 1}):
        assert not started_processes
