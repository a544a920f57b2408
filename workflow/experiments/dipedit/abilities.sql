.read ../beside.sql
WITH ours AS (
    PIVOT (SELECT editor, edits, task, f1 FROM abilities WHERE config_of(experiment) = 'dipedit/abilities')
    ON task IN ('sst2', 'mrpc', 'cola', 'rte', 'mmlu', 'nli') USING round(avg(f1), 2)
)
SELECT figures, editor, edits, sst2, mrpc, cola, rte, mmlu, nli
FROM beside('abilities.csv', ours)
ORDER BY editor, edits, figures DESC
