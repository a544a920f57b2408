import atexit

from factflow.workflow import Workflow as Factflow

flow = Factflow(config)
for resource, amount in flow.limits().items():
    if resource not in workflow.global_resources:
        workflow.register_resource(resource, amount)


wildcard_constraints:
    job="[0-9a-f]{16}",


rule all:
    input:
        flow.targets(),
    message:
        "All runs are finished"


include: "rules/statistics.smk"
include: "rules/editing.smk"
include: "rules/evaluation.smk"
include: "rules/results.smk"


onstart:
    flow.start()


onerror:
    flow.salvage()


@atexit.register
def finish():
    # Not `onsuccess`, which is skipped when there is nothing to do.
    if workflow.is_main_process and workflow.scheduler and not workflow.dryrun:
        flow.finish()
