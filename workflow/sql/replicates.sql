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
)
SELECT run_id, edits, measure, resample, value FROM plain
UNION ALL
SELECT run_id, edits, 'score', resample, 3 / sum(1 / value)
FROM plain
WHERE measure IN ('efficacy', 'generalization', 'specificity')
GROUP BY ALL
HAVING count(*) = 3
UNION ALL
SELECT run_id, edits, 'abilities', resample, avg(value) FROM plain WHERE form = 'task' GROUP BY ALL;
