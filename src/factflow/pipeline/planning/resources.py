"""What a job asks of the scheduler, estimated from its model."""

import math

from factflow.models.shape import BATCH_TOKENS, WEIGHT_SHARE, Shape
from factflow.pipeline.gpus import Gpus
from factflow.pipeline.job import Job, Resources
from factflow.pipeline.planning.sources import ModelFiles

MB = 2**20
PROCESS_MB = 1500  # Python, torch and transformers


def device_bytes(step: str, shape: Shape, weights: int, held: int) -> int:
    """The most that a step has on its device, if it holds `held` bytes of its own."""
    if step == "null_space":
        return 5 * shape.square_bytes  # the matrix, its eigenvectors and the solver's workspace
    head = 6 * shape.vocabulary * shape.width  # in float32 and in bfloat16
    per_token = shape.search_bytes + shape.loss_bytes * (step == "covariance")  # that of gradients reads every loss
    passing = max(3 * shape.square_bytes, BATCH_TOKENS * per_token)  # building a matrix, or a batch
    return weights + head + held + passing


def resources(job: Job, model: ModelFiles, device: str, gpus: Gpus) -> Resources:
    if job.step == "corpus" and job.arguments["corpus"] != "self":
        return Resources()
    weights = model.weight_bytes
    held = job.held_bytes * (len(job.outputs) if job.step == "covariance" else 1)  # which sums all its layers at once
    needed = device_bytes(job.step, model.shape, weights, held)
    host_mb = PROCESS_MB + (needed + weights // 2) // MB  # a float32 checkpoint gets a copy in bfloat16
    if device == "cpu" or (device == "auto" and not gpus.names):
        return Resources(threads=min(max(weights // (64 * MB), 1), 32), mem_mb=host_mb)
    fits = job.step == "null_space" or not gpus.memory_mb or weights <= WEIGHT_SHARE * gpus.memory_mb * MB
    count = 1 if fits else max(2, math.ceil(needed / (WEIGHT_SHARE * gpus.memory_mb * MB)))
    return Resources(threads=4, mem_mb=host_mb, gpu=min(count, len(gpus.names) or 1))
