"""Outside the checkout: from a wheel, from a git URL, and as another workflow's module."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import tiny
import yaml
from project import CHECKOUT, EXPERIMENT, Project, copy_checkout

PIP = [sys.executable, "-m", "pip"]
ALONE = ["--no-deps", "--no-build-isolation", "--no-index"]

[IMPORTER] = re.findall(r"```python\n(.*?)```", (CHECKOUT / "docs/cluster.md").read_text(), re.S)


def wheel(checkout):
    subprocess.run([*PIP, "wheel", *ALONE, "--wheel-dir", checkout / "dist", checkout], check=True, capture_output=True)
    [built] = (checkout / "dist").iterdir()
    return built


def git_url(checkout):
    git = ["git", "-C", checkout, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], ["commit", "-m", "Test"]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    return f"git+{checkout.as_uri()}"


@pytest.mark.parametrize("source", [wheel, pytest.param(git_url, marks=pytest.mark.slow)])
def test_init_and_run_work_in_an_empty_folder(tmp_path, source):
    site, package = tmp_path / "site packages", source(copy_checkout(tmp_path / "checkout"))
    subprocess.run([*PIP, "install", *ALONE, "--target", site, package], check=True, capture_output=True)
    project = Project(tmp_path / "my edits (new)")
    project.folder.mkdir()
    project.environment["PYTHONPATH"], project.program = str(site), [str(site / "bin" / "factflow")]
    assert project.command("init").returncode == 0

    # A tiny model stands in for GPT-2, and the run is cut to a few jobs.
    config = yaml.safe_load((project.folder / "config.yaml").read_text())
    changes = {"models": [str(tiny.save_model(tmp_path / "base"))], "editors": ["ft"], "evaluations": ["recall"]}
    config["experiments"][0] |= changes
    (project.folder / "config.yaml").write_text(yaml.safe_dump(config))
    (project.folder / "statistics.py").write_text("raise ImportError('a file of the user')")
    assert str(site) in project.run("--results", "my results").output  # where the profile was found
    answer = project.command("sql", "SELECT editor FROM leaderboard", "--results", "my results")
    assert answer.stdout.split()[2:] == ["unedited", "ft"]


def test_another_workflow_imports_this_one_as_a_module(tmp_path):
    project = Project.new(tmp_path, facts=2)
    (tmp_path / "Snakefile").write_text(IMPORTER)
    (tmp_path / "config.yaml").write_text(
        yaml.safe_dump({"editing": {"experiments": [EXPERIMENT | {"editors": ["ft"]}]}})
    )
    project.program = [str(Path(sys.executable).with_name("snakemake"))]
    done = project.command("--cores", "2", "--configfile", "config.yaml")
    assert done.returncode == 0, done.stdout
    assert (tmp_path / "copy.duckdb").read_bytes() == (project.results / "results.duckdb").read_bytes()
    assert project.sql("SELECT editor FROM leaderboard") == [("unedited",), ("ft",)]
