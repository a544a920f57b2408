import atexit

from factflow.pipeline.workflow import Workflow as Factflow

flow = Factflow(config, workflow.is_main_process, workflow.output_settings.dryrun)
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


include: "rules/editing.smk"
include: "rules/statistics.smk"
include: "rules/learning.smk"
include: "rules/evaluation.smk"
include: "rules/results.smk"


@atexit.register
def finish():
    # Not `onsuccess` and `onerror`, which are skipped in a module and when there is nothing to do.
    if workflow.is_main_process and workflow.scheduler and not workflow.dryrun:
        flow.finish()
