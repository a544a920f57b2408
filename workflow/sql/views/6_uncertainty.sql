-- Each figure as sums over the items that the bootstrap draws: facts, passages or questions, numbered from 1 to `items`.
-- replicates.sql turns the sums of `value` and `weight` in each `part` into the figure, in the way that `form` names.
CREATE VIEW terms AS
SELECT run_id, edits, measure, 'mean' AS form, 0 AS part, edits AS items, position AS item, value, 1 AS weight
FROM fact_figures
UNION ALL
SELECT run_id, edits, measure || ': ' || category, 'mean', 0, edits, position, value, 1 FROM category_figures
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
COMMENT ON VIEW intervals IS 'Each `measure` of a run with its 95% interval, from `low` to `high`.';

CREATE VIEW categories AS
SELECT entries.*, counted.measure, category, facts, value, low, high
FROM entries
JOIN (SELECT run_id, edits, measure, category, count(*) AS facts FROM category_figures GROUP BY ALL) AS counted
    USING (run_id, edits)
JOIN run_intervals AS found
    ON (found.run_id, found.edits, found.measure) = (counted.run_id, counted.edits, counted.measure || ': ' || category);
COMMENT ON VIEW categories IS
'Each `measure` on the facts of each `category` that the data file names, with its 95% interval.';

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
-- One list for each figure, so that a pair of runs is one row, and not a row for each resample.
listed AS (
    SELECT
        run_id, edits, measure, any_value(value) FILTER (resample = 0) AS point, max(resample) AS last,
        list(resample ORDER BY resample) FILTER (resample > 0) AS resamples,
        list(value ORDER BY resample) FILTER (resample > 0) AS found
    FROM replicates
    GROUP BY ALL
),
sampled AS (
    SELECT
        run_id, edits, measure, point,
        -- A resample that drew none of a figure's items has no value. A NULL in its place keeps two lists in step.
        CASE len(found)
            WHEN last THEN found ELSE [found[list_position(resamples, n)] FOR n IN range(1, last + 1)]
        END AS drawn,
        concat(facts, CASE measure WHEN 'perplexity' THEN passages ELSE questions END) AS sample
    FROM listed JOIN items USING (run_id, edits) LEFT JOIN asked USING (run_id, edits, measure)
),
pairs AS (  -- DISTINCT also spreads them over the threads
    SELECT DISTINCT
        one.*, other.experiment AS other_experiment, other.model AS other_model, other.editor AS other_editor,
        other.seed AS other_seed, other.run_id AS other_run_id, ours.measure, ours.point - theirs.point AS difference,
        other.dataset AS other_dataset
    FROM entries AS one
    JOIN sampled AS ours USING (run_id, edits)
    JOIN sampled AS theirs
        ON theirs.sample = ours.sample AND theirs.edits = ours.edits AND theirs.measure = ours.measure
        AND theirs.run_id <> ours.run_id
    JOIN entries AS other ON other.run_id = theirs.run_id AND other.edits = theirs.edits
),
bounded AS (
    SELECT pairs.*, list_aggregate(
        [ours.drawn[n] - theirs.drawn[n] FOR n IN range(1, len(ours.drawn) + 1)], 'quantile_disc', [0.025, 0.975]
    ) AS ends
    FROM pairs  -- LEFT fixes the order of the joins. Another order would store a list for each pair
    LEFT JOIN sampled AS ours USING (run_id, edits, measure)
    LEFT JOIN sampled AS theirs
        ON theirs.run_id = other_run_id AND theirs.edits = pairs.edits AND theirs.measure = pairs.measure
)
SELECT * EXCLUDE (ends, other_dataset), ends[1] AS low, ends[2] AS high, other_dataset FROM bounded;
COMMENT ON VIEW differences IS
'A run''s `measure` less that of each other run on the same facts and probes, with the 95% interval of that
`difference`. It grows with the square of the number of runs. In a large sweep, choose rows with `WHERE editor = ...`
or `WHERE measure = ...`, and only those are worked out.';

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
COMMENT ON VIEW seed_summary IS
'Each `measure` over an editor''s seeds: the `mean`, its 95% interval from `low` to `high`, and the seeds'' spread.';
