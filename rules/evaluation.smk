use rule edit as evaluate with:
    output:
        directory(flow.output("evaluate")),
