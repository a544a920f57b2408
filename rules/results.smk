rule database:
    """Gather every finished run of the results folder into results.duckdb."""
    input:
        records=flow.after("evaluate", "edit_independently"),
        unevaluated=flow.after("edit", "train", "fine_tune"),
    output:
        touch(flow.marker("database")),
    log:
        flow.log,
    resources:
        mem_mb=flow.memory,
    params:
        title=flow.title,
        command=flow.command,
    message:
        "{params.title}"
    shell:
        "{params.command} 2> {log:q}"


rule report:
    """Draw the leaderboard and the curves from the database, as one page."""
    input:
        database=flow.after("database"),
    output:
        report(flow.results / "report.html", category="Results"),
        touch(flow.marker("report", "report")),
    log:
        flow.log.format(job="report"),
    resources:
        mem_mb=flow.memory,
    params:
        title=flow.title,
        command=flow.command,
    message:
        "{params.title}"
    shell:
        "{params.command} 2> {log:q}"
