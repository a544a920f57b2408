-- Each figure as sums over the items that the bootstrap draws: facts, passages or questions, numbered from 1 to `items`.
-- replicates.sql turns the sums of `value` and `weight` in each `part` into the figure, in the way that `form` names.
CREATE VIEW terms AS
SELECT run_id, edits, measure, 'mean' AS form, 0 AS part, edits AS items, position AS item, value, 1 AS weight
FROM fact_figures
UNION ALL
SELECT
    run_id, edits, 'perplexity', 'perplexity', 0, max(passage) OVER (PARTITION BY run_id, edits) + 1, passage + 1,
    -logprob, tokens
FROM passages
UNION ALL
SELECT
    run_id, edits, task, 'task', 0, max(item) OVER (PARTITION BY run_id, edits, task) + 1, item + 1,
    if(chosen = answer, 100, 0), if(chosen IS NULL, 0, 1)
FROM questions
UNION ALL
SELECT run_id, edits, kind || '_' || name, form, part, edits, position, value, 1
FROM predictions, LATERAL (
    VALUES
        ('accuracy', 'mean', 0, outcome),
        ('mcs', 'mean', 0, confidence - outcome),
        ('ece', 'ece', width_bin, confidence - outcome),
        ('ace', 'ace', count_bin, confidence - outcome)
) AS each (name, form, part, value)
WHERE sample = 'all' AND kind IN ('edit', 'paraphrase');

-- 95% percentile intervals.
CREATE VIEW run_intervals AS
SELECT
    run_id, edits, measure, any_value(value) FILTER (resample = 0) AS value,
    quantile_disc(replicates.value, 0.025) FILTER (resample > 0) AS low,
    quantile_disc(replicates.value, 0.975) FILTER (resample > 0) AS high
FROM replicates
GROUP BY run_id, edits, measure;

CREATE VIEW intervals AS
SELECT entries.*, measure, value, low, high FROM entries JOIN run_intervals USING (run_id, edits);

-- One run less another on the same data set and number of edits. Both get the same resamples, so what the facts have in
-- common cancels.
CREATE VIEW differences AS
SELECT
    one.*, other.experiment AS other_experiment, other.model AS other_model, other.editor AS other_editor,
    other.seed AS other_seed, other.run_id AS other_run_id, ours.measure,
    any_value(ours.value - theirs.value) FILTER (ours.resample = 0) AS difference,
    quantile_disc(ours.value - theirs.value, 0.025) FILTER (ours.resample > 0) AS low,
    quantile_disc(ours.value - theirs.value, 0.975) FILTER (ours.resample > 0) AS high
FROM entries AS one
JOIN entries AS other ON (other.dataset, other.edits) = (one.dataset, one.edits) AND other.run_id <> one.run_id
JOIN replicates AS ours ON (ours.run_id, ours.edits) = (one.run_id, one.edits)
JOIN replicates AS theirs
    ON (theirs.run_id, theirs.edits, theirs.measure, theirs.resample) = (other.run_id, other.edits, ours.measure, ours.resample)
GROUP BY ALL;

-- `sd`, `least` and `most` are over the seeds. `low` and `high` are the interval of their mean, over the items.
CREATE VIEW seed_summary AS
WITH by_resample AS (
    SELECT
        experiment, model, dataset, editor, edits, measure, resample, count(*) AS seeds, avg(value) AS mean,
        -- The square of a collapsed perplexity can overflow, which DuckDB treats as an error.
        if(max(abs(value)) < 1e150, stddev_samp(value) FILTER (abs(value) < 1e150), NULL) AS sd,
        min(value) AS least, max(value) AS most
    FROM entries JOIN replicates USING (run_id, edits)
    GROUP BY ALL
)
SELECT
    * EXCLUDE (resample),
    quantile_disc(mean, 0.025) FILTER (resample > 0) OVER figure AS low,
    quantile_disc(mean, 0.975) FILTER (resample > 0) OVER figure AS high
FROM by_resample
WINDOW figure AS (PARTITION BY experiment, model, dataset, editor, edits, measure)
QUALIFY resample = 0;
