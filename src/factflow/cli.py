"""The `factflow` command."""

import gc
import os
import shutil
import signal
import sys
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated, Literal, cast

import typer

import factflow
from factflow.api.patching import patch
from factflow.common.errors import FactflowError, choices, say, visible
from factflow.common.locations import snakefile, workflow_root
from factflow.data.dataset import listed
from factflow.export.destination import Destination
from factflow.pipeline.config import RESULTS_VARIABLE, read_yaml, results_folder
from factflow.pipeline.display import QUIET, without_preamble
from factflow.pipeline.edit_config import EDITOR, Choices
from factflow.pipeline.schema import SCHEMA_FILE, schema_text
from factflow.results import cleaning
from factflow.results.lookup import find_run
from factflow.results.query import query
from factflow.results.rendering import FORMATS, printable
from factflow.results.scripts import read_script
from factflow.results.summary import UNTRAINED
from factflow.storage.locks import take_over
from factflow.storage.ownership import is_results_folder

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
Run = Annotated[str, typer.Argument(metavar="RUN", help="A label, an id or a prefix of one. See `factflow runs`.")]
At = Annotated[int | None, typer.Option(metavar="EDITS", help="An evaluation point. Default: the run's end.")]
Base = Annotated[Path | None, typer.Option(metavar="FOLDER", help="Where the base model is, if it has moved.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier export in that folder.")]
Verbose = Annotated[bool, typer.Option("--verbose", help="Show Snakemake's own log.")]
WithFacts = Annotated[bool, typer.Option("--with-facts", help="List the facts in the model card and factflow.json.")]


def main() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("PYTHONIOENCODING", ":backslashreplace")  # for the jobs, where a locale lacks some letters
    cast(TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that drafts are removed on the way
    try:
        app()
    except (FactflowError, OSError) as error:
        sys.exit(visible(f"Error: {error}", kept="\n"))


def _own_or_shipped(file: Path) -> Path:
    """A path such as dipedit/main.yaml names one of the papers' experiments, unless the user has such a file."""
    shipped = workflow_root() / "workflow" / "experiments" / file
    return shipped if shipped.is_file() and not file.exists() and len(file.parts) > 1 else file


@app.command()
def edit(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A Hugging Face id or a folder.")],
    facts: Annotated[str, typer.Argument(metavar="FACTS", help="A table with the columns prompt and target.")],
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Where the corrected model goes.")],
    editor: Annotated[str, typer.Option(metavar="NAME", help="One that changes weights.")] = EDITOR,
    system_prompt: Annotated[str | None, typer.Option(metavar="TEXT", help="The one that you deploy with.")] = None,
    prompt_format: Annotated[
        Literal["plain", "chat"] | None, typer.Option(help="Default: chat, if the model has a chat template.")
    ] = None,
    corpus: Annotated[
        str, typer.Option(metavar="FILE", help="Ordinary text to protect and to measure on. `self` is the model's own.")
    ] = "self",
    require: Annotated[
        float, typer.Option(min=0, max=100, metavar="PERCENT", help="Export only if so many of the facts hold.")
    ] = 90,
    with_facts: WithFacts = False,
    overwrite: Overwrite = False,
    results: Results = None,
    cores: Annotated[int | None, typer.Option(min=1, metavar="N", help="How many to use. Default: all.")] = None,
    verbose: Verbose = False,
) -> None:
    """Correct a model from a table of facts, with no config, and say how well that went."""
    chosen = Choices(editor, prompt_format, system_prompt, corpus)
    patch(model, facts, out, chosen, require, with_facts, overwrite, results, cores, verbose)


@app.command()
def init() -> None:
    """Write a commented config.yaml, its schema and a few facts into this folder."""
    starters = sorted((workflow_root() / "workflow" / "starter").iterdir())
    if Path("config.yaml").exists():
        raise FactflowError("this folder has a config.yaml already. Rename it, or go to another folder.")
    for starter in starters:
        if Path(starter.name).exists():
            print(f"Kept your {starter.name}")
        else:
            print(f"Wrote {shutil.copyfile(starter, starter.name)}")
    if SCHEMA_FILE.exists():
        print(f"Kept your {SCHEMA_FILE}")
    else:
        SCHEMA_FILE.write_text(schema_text())
        print(f"Wrote {SCHEMA_FILE}")
    print("Next: factflow run")


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def run(
    context: typer.Context,
    configfile: Annotated[Path | None, typer.Option(metavar="FILE", help="The config. Default: config.yaml.")] = None,
    results: Results = None,
    verbose: Verbose = False,
) -> None:
    """Run what is missing of the config's experiments. Other options, such as --cores or --dry-run, go to Snakemake."""
    from snakemake import cli, logging  # slow to import

    options = ["--snakefile", snakefile(), *context.args]
    if configfile:
        configfile = _own_or_shipped(configfile)
        read_yaml(configfile)  # Snakemake's own complaints name no line, or end in a traceback
        options += ["--configfile", str(configfile)]
    if results:
        os.environ[RESULTS_VARIABLE] = str(results)
    if not verbose:
        os.environ[QUIET] = "1"
        logging.logger.addFilter(without_preamble)
    gc.set_threshold(100_000)  # a large plan is many objects and little garbage
    cli.main(options)


@app.command()
def sql(
    text: Annotated[str, typer.Argument(metavar="QUERY", help="In DuckDB's SQL.")],
    results: Results = None,
    layout: Annotated[
        str, typer.Option("--format", metavar="|".join(FORMATS), help="How to print the answer.")
    ] = "table",
    is_file: Annotated[bool, typer.Option("--file", help="QUERY names a file, such as dipedit/main.sql.")] = False,
) -> None:
    """Query the results, for example with 'SELECT * FROM leaderboard'."""
    if layout.lower() not in FORMATS:
        raise FactflowError(f"unknown format '{layout}'. {choices(layout, FORMATS)}")
    if is_file:
        text = read_script(_own_or_shipped(Path(text)))
    answer = FORMATS[layout.lower()](*query(results_folder({}, results), text))
    print(
        visible(answer.replace("\r\n", "\n").rstrip("\r"), kept="\n") if sys.stdout.isatty() else answer
    )  # a file gets it whole


@app.command()
def ask(
    name: Annotated[str, typer.Argument(metavar="RUN", help="A label, an id, a prefix of one or an export's folder.")],
    prompt: Annotated[str, typer.Argument(metavar="PROMPT", help="A question, or a text to continue.")],
    at: At = None,
    tokens: Annotated[int, typer.Option(min=1, help="The most that a reply may take.")] = 32,
    base: Base = None,
    results: Results = None,
) -> None:
    """Show what the model says to a prompt, before and after a run's edits."""
    before, after = factflow.ask(name, prompt, at, results=results, base=base, tokens=tokens)
    print(f"Before: {printable(before)}\nAfter:  {printable(after)}")


@app.command("export")
def export_run(
    name: Run,
    out: Annotated[Path, typer.Argument(metavar="FOLDER", help="Where the model goes.")],
    lora: Annotated[bool, typer.Option("--lora", help="Write an adapter for peft, and not the whole model.")] = False,
    at: At = None,
    base: Base = None,
    with_facts: WithFacts = False,
    overwrite: Overwrite = False,
    results: Results = None,
) -> None:
    """Write a run's model as a Hugging Face folder, with its tokenizer and a model card."""
    folder = results_folder({}, results)
    found = find_run(folder, name)

    from factflow.export.model_folder import export  # imports torch

    export(found, Destination(out.expanduser().resolve(), folder, overwrite), at, base, lora, with_facts)
    say(f"Wrote {out}: run {found.run_id} after {at or found.edits} edits", *[UNTRAINED] * found.untrained)


@app.command()
def runs(results: Results = None) -> None:
    """List the finished runs, with what they take on disk."""
    folder = results_folder({}, results)
    print(cleaning.run_table(folder))
    if superseded := cleaning.superseded(folder):
        print(f"\nLater runs have replaced {len(superseded)} of these. `factflow clean` removes them.")
    if size := round(cleaning.megabytes(folder, cleaning.unneeded(folder)), 1):
        print(f"\n{size} MB more belong to no finished run. `factflow clean` removes them.")


@app.command()
def clean(
    context: typer.Context,
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN]...", help="Labels, ids or their prefixes.")
    ] = None,
    keep_superseded: Annotated[
        bool, typer.Option("--keep-superseded", help="With no RUN, keep the runs that later ones have replaced.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    results: Results = None,
) -> None:
    """Remove these runs, or else the superseded ones, and the files that no run needs. Shows them first."""
    folder = results_folder({}, results)
    if not is_results_folder(folder):
        raise FactflowError(f"{folder} is no results folder. Name one with --results.")
    context.with_resource(take_over(folder))
    named = list({run.run_id: run for run in (find_run(folder, name) for name in names or [])}.values())
    going = named or ([] if keep_superseded else cleaning.superseded(folder))
    files = cleaning.unneeded(folder, going)
    if not going and not files:
        print("Nothing to remove.")
        return
    if going:
        say(f"{'Runs' if named else 'Superseded runs'} to remove:", cleaning.run_table(folder, going), "")
    size = cleaning.megabytes(folder, files)
    say(f"Files to remove from {folder}, among them any of unfinished runs ({size:.1f} MB):{listed(files, len(files))}")
    if not yes:
        typer.confirm("Remove them?", abort=True)
    cleaning.remove(folder, going, files)
    print(f"Removed. Runs: {len(going)}, files: {len(files)}.")


@app.command()
def schema() -> None:
    """Print a JSON schema of the config, with which a text editor completes and checks it."""
    print(schema_text(), end="")
