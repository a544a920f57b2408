rule corpus:
    input:
        flow.of_job(flow.inputs),
    output:
        flow.output("corpus"),
    log:
        flow.log(),
    threads: flow.needs("threads")
    resources:
        mem_mb=flow.needs("mem_mb"),
        gpu=flow.needs("gpu"),
    params:
        title=flow.of_job(flow.title),
        command=flow.of_job(flow.command),
    message:
        "{params.title}"
    shell:
        "{params.command} 2> {log:q}"


# One pass writes a file for each layer that is missing, and a rule cannot vary its number of outputs.
for covariance in flow.jobs("covariance"):

    rule:
        name:
            f"covariance_{covariance.name}"
        input:
            flow.inputs(covariance),
        output:
            flow.outputs(covariance),
        log:
            flow.log(covariance.name),
        threads: covariance.resources.threads
        resources:
            mem_mb=covariance.resources.mem_mb,
            gpu=covariance.resources.gpu,
        params:
            title=lambda _, job=covariance: flow.title(job),
            command=lambda _, job=covariance: flow.command(job),
        message:
            "{params.title}"
        shell:
            "{params.command} 2> {log:q}"


rule null_space:
    input:
        flow.of_job(flow.inputs),
    output:
        flow.output("null_space"),
    log:
        flow.log(),
    threads: flow.needs("threads")
    resources:
        mem_mb=flow.needs("mem_mb"),
        gpu=flow.needs("gpu"),
    params:
        title=flow.of_job(flow.title),
        command=flow.of_job(flow.command),
    message:
        "{params.title}"
    shell:
        "{params.command} 2> {log:q}"
