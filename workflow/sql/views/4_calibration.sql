-- The unedited model is scored on the old answer, and an edited one on the new where the edit should show. If no prompt
-- of a kind has an old answer, as when zsRE's true answers are written, the new one stands in.
CREATE VIEW scored_roles AS
SELECT
    run_id, points.edits, kind,
    CASE WHEN method <> 'unedited' AND in_scope(kind) THEN min(role) ELSE max(role) END AS role  -- new < old
FROM (SELECT run_id, edits, kind, role FROM probes UNION SELECT run_id, edits, kind, role FROM tempered) AS points
JOIN runs USING (run_id)
GROUP BY run_id, points.edits, kind, method;

CREATE VIEW tempered_answers AS
SELECT run_id, edits, position, probe, kind, role, correct, unnest(temperatures) AS temperature, unnest(logprobs) AS logprob
FROM tempered SEMI JOIN scored_roles USING (run_id, edits, kind, role);

-- The temperature under which the answers of every other fact, on its edit prompt and paraphrases, are most likely.
CREATE VIEW fitted_temperatures AS
SELECT run_id, edits, first(temperature ORDER BY likelihood DESC, abs(ln(temperature))) AS temperature
FROM (
    SELECT run_id, edits, temperature, sum(logprob) AS likelihood
    FROM tempered_answers
    WHERE position % 2 = 1 AND kind IN ('edit', 'paraphrase')
    GROUP BY ALL
)
GROUP BY ALL;

-- Each prompt's confidence and outcome, in its bin of equal width and its bin of equal count. The samples are all
-- facts, and those that the temperature was not fitted on, unscaled and scaled.
CREATE VIEW predictions AS
WITH samples AS (
    (
        SELECT 'all' AS sample, run_id, edits, position, probe, kind, role, correct, logprob
        FROM probes SEMI JOIN scored_roles USING (run_id, edits, kind, role)
        QUALIFY row_number() OVER (PARTITION BY run_id, edits, position, probe ORDER BY correct DESC, logprob DESC) = 1
    )
    UNION ALL
    SELECT 'unscaled', run_id, edits, position, probe, kind, role, correct, logprob
    FROM tempered_answers
    WHERE position % 2 = 0 AND temperature = 1
    UNION ALL
    SELECT 'scaled', run_id, edits, position, probe, kind, role, correct, logprob
    FROM tempered_answers SEMI JOIN fitted_temperatures USING (run_id, edits, temperature)
    WHERE position % 2 = 0
)
SELECT
    sample, run_id, edits, position, probe, kind, role, correct::DOUBLE AS outcome, logprob, exp(logprob) AS confidence,
    least(floor(10 * confidence), 9)::INTEGER + 1 AS width_bin,
    ntile(10) OVER (PARTITION BY sample, run_id, edits, kind ORDER BY logprob, position, probe) AS count_bin
FROM samples;

CREATE VIEW calibration_errors AS
WITH gaps AS (
    SELECT
        *,
        abs(avg(confidence - outcome) OVER (PARTITION BY sample, run_id, edits, kind, width_bin)) AS width_gap,
        abs(avg(confidence - outcome) OVER equal_count) AS count_gap,
        count(*) OVER equal_count AS count_size
    FROM predictions
    WINDOW equal_count AS (PARTITION BY sample, run_id, edits, kind, count_bin)
)
SELECT
    sample, run_id, edits, kind, role, count(*) AS n, avg(outcome) AS accuracy, avg(confidence) AS confidence,
    avg(width_gap) AS ece,  -- a mean over prompts weighs each bin by its size
    sum(count_gap / count_size) / max(count_bin) AS ace,
    avg(confidence - outcome) AS mcs,
    -avg(logprob) AS nll
FROM gaps
GROUP BY sample, run_id, edits, kind, role;

CREATE VIEW calibration AS
SELECT entries.*, kind, n, accuracy, ece, ace, mcs, confidence, role
FROM entries JOIN calibration_errors USING (run_id, edits)
WHERE sample = 'all';
COMMENT ON VIEW calibration IS
'How well the model''s confidence matches its accuracy, for each `kind` of prompt. The figures are from 0 to 1.';

CREATE VIEW reliability AS
SELECT entries.*, kind, width_bin AS bin, count(*) AS n, avg(confidence) AS confidence, avg(outcome) AS accuracy
FROM entries JOIN predictions USING (run_id, edits)
WHERE sample = 'all'
GROUP BY ALL;
COMMENT ON VIEW reliability IS
'Mean confidence and accuracy in each `bin` of confidence, from 1 to 10, for each `kind` of prompt.';

CREATE VIEW temperature_scaling AS
SELECT
    entries.*, temperature, kind, n, unscaled.accuracy,
    unscaled.ece, scaled.ece AS scaled_ece, unscaled.ace, scaled.ace AS scaled_ace,
    unscaled.mcs, scaled.mcs AS scaled_mcs, unscaled.nll, scaled.nll AS scaled_nll
FROM entries
JOIN fitted_temperatures USING (run_id, edits)
JOIN (FROM calibration_errors WHERE sample = 'unscaled') AS unscaled USING (run_id, edits)
JOIN (FROM calibration_errors WHERE sample = 'scaled') AS scaled USING (run_id, edits, kind, n);
COMMENT ON VIEW temperature_scaling IS
'Calibration for each `kind` of prompt, as it is and, in the columns `scaled_...`, under the fitted `temperature`.';
