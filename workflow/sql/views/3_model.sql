-- Measures of the whole model. Under `independent` they pool a sample of the edits.

-- A model has collapsed when its perplexity is over five times the unedited one's; under `independent`, after any edit.
CREATE VIEW perplexity AS
WITH by_model AS (
    SELECT run_id, edits, position, sum(logprob) AS logprob, sum(tokens) AS tokens FROM passages GROUP BY ALL
),
pooled AS (
    SELECT run_id, edits, exp(-sum(logprob) / sum(tokens)) AS perplexity, max(exp(-logprob / tokens)) AS worst
    FROM by_model
    GROUP BY ALL
)
SELECT edited.run_id, edited.edits, edited.perplexity, edited.worst > 5 * unedited.perplexity AS collapsed
FROM pooled AS edited
JOIN runs USING (run_id)
LEFT JOIN pooled AS unedited ON (unedited.run_id, unedited.edits) = (baseline_id, edited.edits);
COMMENT ON VIEW perplexity IS 'Perplexity on the held-out text, and whether the model has `collapsed`.';

-- F1 is that of each right choice, weighted by how often it is the right one.
CREATE VIEW task_measures AS
WITH classes AS (
    SELECT
        run_id, edits, task, answer,
        count(chosen) AS support, count(*) FILTER (chosen = answer) AS hits, count(*) - count(chosen) AS too_long
    FROM questions
    GROUP BY ALL
),
guesses AS (
    SELECT run_id, edits, task, chosen AS answer, count(*) AS guesses FROM questions GROUP BY ALL
)
SELECT
    run_id, edits, task, sum(support)::INTEGER AS n, sum(too_long)::INTEGER AS too_long,
    100 * sum(hits) / nullif(n, 0) AS accuracy,
    100 * sum(CASE WHEN hits > 0 THEN support * 2 * hits / (support + guesses) ELSE 0 END) / nullif(n, 0) AS f1
FROM classes LEFT JOIN guesses USING (run_id, edits, task, answer)
GROUP BY run_id, edits, task;

CREATE VIEW abilities AS
SELECT * FROM entries JOIN task_measures USING (run_id, edits);
COMMENT ON VIEW abilities IS
'Accuracy and F1 on each `task`, over `n` questions. `too_long` counts those that did not fit the model.';
