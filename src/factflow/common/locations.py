"""Where the workflow's own files are."""

from pathlib import Path


def workflow_root() -> Path:
    """The folder of the Snakefile: inside the package when that was installed from a wheel, or else the checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "_workflow" if (package / "_workflow").is_dir() else package.parents[1]


def snakefile() -> str:
    """Return the path of factflow's Snakefile, for another workflow's `module`."""
    return str(workflow_root() / "Snakefile")
