use rule edit as fine_tune with:
    output:
        directory(flow.output("fine_tune")),


use rule edit as back_translation with:
    output:
        flow.output("back_translation"),


use rule edit as alternatives with:
    output:
        flow.output("alternatives"),


use rule edit as train with:
    output:
        flow.output("train"),
