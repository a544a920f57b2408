rule database:
    input:
        flow.of_job(flow.inputs),
    output:
        flow.output("database"),
    log:
        flow.log(),
    resources:
        mem_mb=flow.needs("mem_mb"),
    params:
        title=flow.of_job(flow.title),
        command=flow.of_job(flow.command),
    message:
        "{params.title}"
    shell:
        "{params.command} 2> {log:q}"
