"""The `factflow` command."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from factflow.errors import FactflowError, choices
from factflow.locations import workflow_root
from factflow.plan.config import DEFAULT_FILE, DEFAULT_RESULTS, read_yaml
from factflow.results.formats import FORMATS
from factflow.results.query import query
from factflow.workflow import RESULTS_VARIABLE

app = typer.Typer(
    help="Edit facts in language models, and measure what that did to them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Results = Annotated[
    Path | None,
    typer.Option(metavar="FOLDER", envvar=RESULTS_VARIABLE, help="The results folder. Default: the config's."),
]


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def run(
    context: typer.Context,
    configfile: Annotated[Path | None, typer.Option(metavar="FILE", help="The config. Default: config.yaml.")] = None,
    results: Results = None,
) -> None:
    """Run what is missing of the config's experiments. Other options, such as --cores or --dry-run, go to Snakemake."""
    command = [
        sys.executable,
        "-P",
        "-m",
        "snakemake",
        "--snakefile",
        str(workflow_root() / "Snakefile"),
        *context.args,
    ]
    if configfile:
        try:
            read_yaml(configfile)  # Snakemake's own complaints name no line, or end in a traceback
        except FactflowError as error:
            sys.exit(f"Error: {error}")
        command += ["--configfile", str(configfile)]
    os.execve(sys.executable, command, os.environ | ({RESULTS_VARIABLE: str(results)} if results else {}))


@app.command()
def sql(
    text: Annotated[str, typer.Argument(metavar="QUERY")],
    results: Results = None,
    layout: Annotated[
        str, typer.Option("--format", metavar="|".join(FORMATS), help="How to print the answer.")
    ] = "table",
) -> None:
    """Query the results, for example with 'SELECT * FROM leaderboard'."""
    try:
        if layout.lower() not in FORMATS:
            raise FactflowError(f"unknown format '{layout}'. {choices(layout, FORMATS)}")
        if results is None:
            config = read_yaml(DEFAULT_FILE) if DEFAULT_FILE.exists() else {}
            results = Path(str(config.get("results", DEFAULT_RESULTS))).expanduser()
        print(FORMATS[layout.lower()](*query(results, text)))
    except FactflowError as error:
        sys.exit(f"Error: {error}")
