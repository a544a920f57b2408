rule prepare_facts:
    """Read and check each data set, into facts/."""
    output:
        touch(flow.marker("prepare_facts")),
    log:
        flow.log,
    localrule: True
    resources:
        mem_mb=flow.memory,
    params:
        title=flow.title,
        command=flow.command,
    message:
        "{params.title}"
    shell:
        "{params.command} 2> {log:q}"


# A checkpoint, since all later jobs are named by the content of the facts and the models.
checkpoint fetch_model:
    """Download each model and hash its files. It waits for the facts, so that a faulty table costs no download."""
    input:
        facts=flow.after("prepare_facts"),
    output:
        touch(flow.marker("fetch_model")),
    log:
        flow.log,
    localrule: True
    resources:
        mem_mb=flow.memory,
    params:
        title=flow.title,
        command=flow.command,
    message:
        "{params.title}"
    shell:
        "{params.command} 2> {log:q}"
