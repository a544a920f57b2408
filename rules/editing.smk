rule edit:
    input:
        flow.of_job(flow.inputs),
    output:
        flow.output("edit"),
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


rule edit_independently:
    input:
        flow.of_job(flow.inputs),
    output:
        directory(flow.output("edit_independently")),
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
