"""The `skedast` command. Slow imports are deferred until a command runs, so that --help is fast."""

import sys
from typing import Annotated

import typer

from skedast import __version__
from skedast.cli import backtest, diagnose, effects, evaluate, forecast, tidy, update
from skedast.cli.standard_output import check_standard_output
from skedast.errors import InputError

EXIT_INVALID_INPUT, EXIT_OUT_OF_MEMORY = 2, 1

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.command("forecast", epilog=forecast.EXAMPLES, no_args_is_help=True)(forecast.run_command)
app.command("update", epilog=update.EXAMPLES, no_args_is_help=True)(update.run_command)
app.command("diagnose", epilog=diagnose.EXAMPLES, no_args_is_help=True)(diagnose.run_command)
app.command("backtest", epilog=backtest.EXAMPLES, no_args_is_help=True)(backtest.run_command)
app.command("evaluate", epilog=evaluate.EXAMPLES, no_args_is_help=True)(evaluate.run_command)
app.command("tidy", epilog=tidy.EXAMPLES, no_args_is_help=True)(tidy.run_command)
app.command("effects", epilog=effects.EXAMPLES, no_args_is_help=True)(effects.run_command)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print(f"skedast {__version__}")
        raise typer.Exit


@app.callback(epilog="\b\nExample:\n  skedast forecast sales.csv --horizon 28")
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Forecasts, as whole distributions, for time series whose variance changes."""


def main() -> None:
    try:
        with check_standard_output():
            app(prog_name="skedast")
    except InputError as error:
        _exit_with_error(str(error), EXIT_INVALID_INPUT)
    except MemoryError:
        _exit_with_error("There is not enough memory. Work on fewer series at a time.", EXIT_OUT_OF_MEMORY)


def _exit_with_error(message: str, status: int) -> None:
    from skedast.cli.display import print_message

    print_message(f"Error: {message}")
    sys.exit(status)
