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
    CASE WHEN chosen = answer THEN 100 ELSE 0 END, (chosen IS NOT NULL)::INTEGER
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

-- One run less another that has the same facts and probes, and for perplexity or a task also the same passages or
-- questions. Both get the same resamples, so what the items have in common cancels.
CREATE VIEW differences AS
WITH tasks AS (
    SELECT run_id, edits, task AS measure, bit_xor(DISTINCT hash(item, prompt, choices, answer))::VARCHAR AS questions
    FROM questions
    GROUP BY ALL
),
asked AS (
    FROM tasks
    UNION ALL
    SELECT run_id, edits, overall, string_agg(questions ORDER BY measure)
    FROM tasks, (VALUES ('abilities'), ('deterioration')) AS each (overall)
    GROUP BY run_id, edits, overall
),
sampled AS (
    SELECT
        replicates.*, concat(facts, CASE measure WHEN 'perplexity' THEN passages ELSE questions END) AS sample
    FROM replicates JOIN items USING (run_id, edits) LEFT JOIN asked USING (run_id, edits, measure)
)
SELECT
    one.*, other.experiment AS other_experiment, other.model AS other_model, other.editor AS other_editor,
    other.seed AS other_seed, other.run_id AS other_run_id, ours.measure,
    any_value(ours.value - theirs.value) FILTER (ours.resample = 0) AS difference,
    quantile_disc(ours.value - theirs.value, 0.025) FILTER (ours.resample > 0) AS low,
    quantile_disc(ours.value - theirs.value, 0.975) FILTER (ours.resample > 0) AS high,
    other.dataset AS other_dataset
FROM entries AS one
JOIN sampled AS ours ON (ours.run_id, ours.edits) = (one.run_id, one.edits)
JOIN sampled AS theirs
    ON (theirs.sample, theirs.edits, theirs.measure, theirs.resample) = (ours.sample, ours.edits, ours.measure, ours.resample)
    AND theirs.run_id <> ours.run_id
JOIN entries AS other ON (other.run_id, other.edits) = (theirs.run_id, theirs.edits)
GROUP BY ALL;

-- `sd`, `least` and `most` are over the seeds. `low` and `high` are the interval of their mean, over the items.
CREATE VIEW seed_summary AS
WITH by_resample AS (
    SELECT
        experiment, model, dataset, editor, edits, measure, resample, count(*) AS seeds, avg(value) AS mean,
        -- The square of a collapsed perplexity can overflow, which DuckDB treats as an error.
        CASE WHEN max(abs(value)) < 1e150 THEN stddev_samp(value) FILTER (abs(value) < 1e150) END AS sd,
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
