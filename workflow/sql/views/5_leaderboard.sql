CREATE VIEW figures AS
SELECT run_id, edits, measure, count(*) AS facts, avg(value) AS value FROM fact_figures GROUP BY ALL;

CREATE VIEW leaderboard AS
SELECT
    experiment, model, dataset, editor, seed, edits, run_id, efficacy, generalization, specificity,
    3 / (1 / efficacy + 1 / generalization + 1 / specificity) AS score,  -- 1 / 0 is infinite, so a zero gives 0
    exact_match, free_generation, portability, perplexity, collapsed
FROM experiments
JOIN points USING (run_id)
LEFT JOIN (
    SELECT
        run_id, edits,
        any_value(value) FILTER (measure = 'efficacy') AS efficacy,
        any_value(value) FILTER (measure = 'generalization') AS generalization,
        any_value(value) FILTER (measure = 'specificity') AS specificity,
        any_value(value) FILTER (measure = 'exact_match') AS exact_match,
        any_value(value) FILTER (measure = 'free_generation') AS free_generation,
        any_value(value) FILTER (measure = 'portability') AS portability
    FROM figures
    GROUP BY ALL
) USING (run_id, edits)
LEFT JOIN perplexity USING (run_id, edits)
ORDER BY experiment, place, edits;
COMMENT ON VIEW leaderboard IS
'The main figures, with a row for each run and evaluation point. Shares are from 0 to 100.';

-- The four measures of De Cao et al. (2021), from 0 to 100.
CREATE VIEW de_cao AS
SELECT
    entries.*,
    any_value(value) FILTER (measure = 'exact_match') AS success_rate,
    any_value(value) FILTER (measure = 'equivalence') AS equivalence_accuracy,
    any_value(value) FILTER (measure = 'retain') AS retain_accuracy,
    any_value(value) FILTER (measure = 'deterioration') AS performance_deterioration,
    CASE WHEN success_rate IS NOT NULL AND equivalence_accuracy IS NULL THEN 'no fact has a paraphrase' END AS reason
FROM entries
LEFT JOIN (FROM replicates WHERE resample = 0) USING (run_id, edits)
GROUP BY ALL;
COMMENT ON VIEW de_cao IS
'The four measures of De Cao et al. (2021), from 0 to 100. `reason` says why equivalence is empty, if it is.';
