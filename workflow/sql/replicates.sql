-- Each figure under each resample, from `sums`: the view `terms`, summed over the items that the resample drew.
INSERT INTO replicates
WITH plain AS (
    SELECT
        run_id, edits, measure, form, resample,
        CASE form
            WHEN 'perplexity' THEN exp(sum(total) / sum(weight))
            WHEN 'ece' THEN sum(abs(total)) / sum(weight)
            WHEN 'ace' THEN avg(abs(total / weight))  -- over the bins of the records as they are
            ELSE sum(total) / sum(weight)
        END AS value
    FROM sums
    WHERE weight > 0
    GROUP BY run_id, edits, measure, form, resample
),
task_means AS (
    SELECT run_id, edits, resample, avg(value) AS value FROM plain WHERE form = 'task' GROUP BY ALL
),
accuracies AS (  -- on a task's own records, or else on the tasks of `abilities`
    SELECT run_id, edits, resample, coalesce(tests.value, task_means.value) AS value
    FROM (FROM plain WHERE measure = 'test_accuracy') AS tests FULL JOIN task_means USING (run_id, edits, resample)
)
SELECT run_id, edits, measure, resample, value FROM plain
UNION ALL
SELECT run_id, edits, 'score', resample, 3 / sum(1 / value)
FROM plain
WHERE measure IN ('efficacy', 'generalization', 'specificity')
GROUP BY ALL
HAVING count(*) = 3
UNION ALL
SELECT run_id, edits, 'abilities', resample, value FROM task_means
UNION ALL
SELECT edited.run_id, edited.edits, 'deterioration', edited.resample, 100 * (1 - edited.value / unedited.value)
FROM accuracies AS edited
JOIN runs USING (run_id)
JOIN accuracies AS unedited
    ON (unedited.run_id, unedited.edits, unedited.resample) = (baseline_id, edited.edits, edited.resample)
WHERE unedited.value > 0;
