"""Outside the checkout: from a wheel, from a git URL, and as another workflow's module."""

import os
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
BLOCK = re.compile(r'(?ms)^```(\w+)(?: title="([^"]+)")?\n(.*?)^```')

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


def installed(tmp_path, source):
    """An empty folder, with a `factflow` that comes from that source."""
    site, package = tmp_path / "site packages", source(copy_checkout(tmp_path / "checkout"))
    subprocess.run([*PIP, "install", *ALONE, "--target", site, package], check=True, capture_output=True)
    project = Project(tmp_path / "my edits (new)")
    project.folder.mkdir()
    project.environment["PYTHONPATH"], project.program = str(site), [str(site / "bin" / "factflow")]
    return project


def follow(tutorial, project):
    """Save each file that the page shows and run each of its commands, in order. Gives what each printed."""
    path = f"{Path(project.program[0]).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PYTHONPATH": project.environment["PYTHONPATH"], "PATH": path}
    runners, printed = {"sh": ["bash", "-ec"], "python": [sys.executable, "-c"]}, []
    for language, title, text in BLOCK.findall((CHECKOUT / "docs" / tutorial).read_text()):
        if title:
            (project.folder / title).write_text(text)
        elif language in runners:
            command = [*runners[language], text]
            done = subprocess.run(command, cwd=project.folder, env=environment, capture_output=True, text=True)
            print(text, done.stderr, done.stdout, sep="\n")
            assert done.returncode == 0
            printed.append(done.stdout)
    return printed


@pytest.mark.slow
def test_the_tutorial_on_correcting_a_chat_model(tmp_path):
    verdict, asked, conversation = follow("tutorial_patch.md", installed(tmp_path, wheel))
    assert "5 of 5 facts hold as typed" in verdict
    assert "£14" in asked and "Paris" in asked
    assert "7:30" in conversation and "Mara Oduya" in conversation


@pytest.mark.slow
def test_the_tutorial_on_comparing_editors(tmp_path):
    project = installed(tmp_path, git_url)
    _, reworded, kept, differences, _ = follow("tutorial_compare.md", project)
    assert all("memit" in table for table in (reworded, kept, differences))
    said = dict(project.sql("SELECT editor, free_generation FROM leaderboard"))
    assert min(said["memit"], said["holdfast"], said["ft"]) > 80 > 10 > said["unedited"]
    assert "gentle ft" in said


def test_init_and_run_work_in_an_empty_folder(tmp_path):
    project = installed(tmp_path, wheel)
    assert project.command("init").returncode == 0

    # A tiny model stands in for GPT-2, and the run is cut to a few jobs.
    config = yaml.safe_load((project.folder / "config.yaml").read_text())
    changes = {"models": [str(tiny.save_model(tmp_path / "base"))], "editors": ["ft"], "evaluations": ["recall"]}
    config["experiments"][0] |= changes
    (project.folder / "config.yaml").write_text(yaml.safe_dump(config))
    (project.folder / "statistics.py").write_text("raise ImportError('a file of the user')")
    assert "site packages" in project.run("--results", "my results").output  # where the profile was found
    answer = project.command("sql", "SELECT editor FROM leaderboard", "--results", "my results")
    assert answer.stdout.split()[2:] == ["unedited", "ft"]


@pytest.mark.slow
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
