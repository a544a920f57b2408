.read ../beside.sql
WITH cells AS (
    SELECT
        dataset, measure, regexp_replace(model, '-chat|-Instruct', '') AS model, editor, value,
        if(regexp_matches(measured.model, '-chat|-Instruct'), 'tuned_', '') || kind AS heading
    FROM (UNPIVOT calibration ON accuracy, ece, ace, mcs INTO NAME measure VALUE value) AS measured
    WHERE config_of(experiment) = 'calibration/main'
),
ours AS (PIVOT cells ON heading IN ('edit', 'paraphrase', 'tuned_edit', 'tuned_paraphrase') USING round(avg(value), 3))
FROM beside('main.csv', ours)
