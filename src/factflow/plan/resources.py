"""What a job asks of the scheduler, estimated from its model."""

import math

from factflow.cards import Cards
from factflow.job import Job, Resources
from factflow.plan.sources import Model
from factflow.shape import WEIGHT_SHARE, Shape

MB = 2**20
PROCESS_MB = 1500  # Python, torch and transformers
BATCH_TOKENS = 512  # of a search: the usual on a CPU, and enough to keep a GPU at work


def device_bytes(step: str, shape: Shape, weights: int, layers: int) -> int:
    """The most that a step holds on its device, with `layers` edited or measured."""
    square = 8 * shape.mlp_width**2  # one d_in × d_in matrix in float64
    if step == "null_space":
        return 5 * square  # the matrix, its eigenvectors and the solver's workspace
    head = 6 * shape.vocabulary * shape.width  # in float32 and in bfloat16
    masters = 4 * layers * shape.width * shape.mlp_width
    matrices = 0 if step in ("corpus", "evaluate") else layers * square
    passing = max(3 * square, BATCH_TOKENS * shape.search_bytes)  # building a matrix, or a batch
    return weights + head + masters + matrices + passing


def resources(job: Job, model: Model, device: str, cards: Cards) -> Resources:
    if job.step == "corpus" and job.arguments["corpus"] != "self":
        return Resources()
    weights, recipe = model.weight_bytes, job.arguments.get("recipe")
    layers = len(recipe["statistics"] if recipe else job.outputs)
    needed = device_bytes(job.step, model.shape, weights, layers)
    host_mb = PROCESS_MB + (needed + weights // 2) // MB  # a float32 checkpoint gets a copy in bfloat16
    if device == "cpu" or (device == "auto" and not cards.names):
        return Resources(threads=min(max(weights // (64 * MB), 1), 32), mem_mb=host_mb)
    fits = job.step == "null_space" or not cards.memory_mb or weights <= WEIGHT_SHARE * cards.memory_mb * MB
    count = 1 if fits else max(2, math.ceil(needed / (WEIGHT_SHARE * cards.memory_mb * MB)))
    return Resources(threads=4, mem_mb=host_mb, gpu=min(count, len(cards.names) or 1))
