use rule edit as database with:
    output:
        flow.output("database"),
