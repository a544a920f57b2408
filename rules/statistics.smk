# A rule for each job, since one rule can vary neither where it runs nor its number of outputs: a pass over the
# corpus writes a file for each layer that is missing.
for job in flow.jobs("corpus", "covariance"):

    rule:
        name:
            f"{job.step}_{job.name}"
        input:
            flow.inputs(job),
        output:
            flow.outputs(job),
        log:
            flow.log(job.name),
        localrule: job.resources.downloads
        threads: job.resources.threads
        resources:
            mem_mb=flow.memory(job.name),
            gpu=job.resources.gpu,
        params:
            title=lambda _, job=job: flow.title(job),
            command=lambda _, job=job: flow.command(job),
        message:
            "{params.title}"
        shell:
            "{params.command} 2> {log:q}"


use rule edit as null_space with:
    output:
        flow.output("null_space"),
