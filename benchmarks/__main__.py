"""Print the figures of docs/performance.md."""

from argparse import ArgumentParser
from importlib import import_module
from pathlib import Path

import torch
import transformers

from benchmarks.shapes import SHAPES
from factflow.models.device import choose_device, device_name

PARTS = {  # imported only when asked for, since those for a GPU must run without the workflow's libraries
    "speed": ("gpt2", "run"),
    "generation": ("gpt2", "generation"),
    "evaluations": ("evaluations", "run"),
    "overhead": ("workflow", "overhead"),
    "starts": ("overhead", "starts"),
    "runs": ("overhead", "many_runs"),
    "facts": ("overhead", "many_facts"),
    "differences": ("views", "differences"),
    "flatness": ("workflow", "flatness"),
    "shapes": ("shapes", "run"),
    "editors": ("every_editor", "run"),
}
FOR_A_GPU = {"shapes", "editors"}

parser = ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("--parts", nargs="+", choices=PARTS, default=[part for part in PARTS if part not in FOR_A_GPU])
parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
parser.add_argument("--counterfact", type=Path, help="multi_counterfact.json, gzipped or not")
parser.add_argument("--corpus", type=Path, help="a text file of 41,000 tokens or more")
parser.add_argument("--data", type=Path, default=Path("data"), help="evaluations: the files of docs/benchmarks.md")
parser.add_argument("--facts", type=int, default=100, help="speed, editors: the size of the round")
parser.add_argument("--shape", choices=SHAPES, default="gpt2-xl", help="shapes, editors: the model")
parser.add_argument("--editors", nargs="+", help="editors: only these")
parser.add_argument("--edits", type=int, default=2000, help="shapes: how many")
parser.add_argument("--tokens", type=int, default=32768, help="shapes, editors: for the statistics")
options = parser.parse_args()
if {"speed", "generation", "overhead"} & set(options.parts) and not (options.counterfact and options.corpus):
    parser.error("the parts speed, generation and overhead need --counterfact and --corpus")

transformers.logging.disable_progress_bar()
print(
    f"{device_name(choose_device(options.device))}; torch {torch.__version__}, transformers {transformers.__version__}"
)
for part in options.parts:
    module, function = PARTS[part]
    getattr(import_module(f"benchmarks.{module}"), function)(options)
