rule evaluate:
    input:
        flow.of_job(flow.inputs),
    output:
        directory(flow.output("evaluate")),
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
