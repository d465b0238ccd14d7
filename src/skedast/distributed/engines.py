"""Select the engine of a forecast, and validate the options that it supports."""

from skedast.data.frames import is_spark_frame
from skedast.errors import InputError
from skedast.io.read_options import DataLike
from skedast.validation import validate_choice

ENGINES = ("local", "blocks", "ray", "spark")
LOCAL_ONLY_OPTIONS = {
    "save": "a saved fit holds every series, to be updated on one machine",
    "anomalies": "in blocks, the table comes from the result's anomalies()",
    "report": "the report needs the complete fit",
    "reconcile": "it adjusts every series with the forecasts of all others",
    "split": "the covariates' baseline values depend on the complete panel",
    "split_by": "the covariates' baseline values depend on the complete panel",
}
SPARK_WRITE_ALTERNATIVES = {"output": "result.write", "summary": "result.to_summary().write"}


def resolve_engine(engine: str | None, data: DataLike, files: dict[str, object]) -> str:
    """Return the engine's name. By default, a large forecast with an `output` file runs in blocks."""
    requested = [name for name, path in files.items() if path is not None]
    local_only = [name for name in requested if name in LOCAL_ONLY_OPTIONS]
    default = "spark" if is_spark_frame(data) else "blocks" if "output" in requested and not local_only else "local"
    engine = default if engine is None else validate_choice("engine", engine, ENGINES)
    if is_spark_frame(data) and engine != "spark":
        raise InputError(f"A Spark DataFrame requires engine='spark', got {engine!r}. Omit `engine`.")
    if engine == "spark" and not is_spark_frame(data):
        raise InputError(
            "The engine 'spark' takes a Spark DataFrame, in Python: "
            'sk.forecast(spark.read.parquet(path), 28). For a file or another frame, use `engine="ray"`.'
        )
    if local_only and engine != "local":
        raise InputError(
            f"`{local_only[0]}` is not supported by the engine {engine!r}: {LOCAL_ONLY_OPTIONS[local_only[0]]}. "
            "Omit it, or omit `engine` to forecast on this machine."
        )
    if requested and engine == "spark":
        raise InputError(
            f"On Spark, `{requested[0]}` would collect every row on the driver. "
            f"Use {SPARK_WRITE_ALTERNATIVES[requested[0]]}."
        )
    return engine
