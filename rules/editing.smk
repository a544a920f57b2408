# The other rules with a wildcard are made from this one.
rule edit:
    input:
        flow.of_job(flow.inputs),
    output:
        flow.output("edit"),
    log:
        flow.log(),
    threads: flow.needs("threads")
    resources:
        mem_mb=flow.memory(),
        gpu=flow.needs("gpu"),
    params:
        title=flow.of_job(flow.title),
        command=flow.of_job(flow.command),
    message:
        "{params.title}"
    shell:
        "{params.command} 2> {log:q}"


use rule edit as edit_independently with:
    output:
        directory(flow.output("edit_independently")),
