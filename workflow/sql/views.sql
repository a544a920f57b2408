-- Every figure is a view over the records.

-- Each measure of each prompt, from 0 to 1. The right answer is the new one where the edit should show, else the old.
CREATE VIEW prompt_measures AS
SELECT
    answer.run_id, answer.edits, answer.position, answer.fact_id, answer.probe, answer.kind, answer.prompt,
    CASE WHEN rival.logprob IS NOT NULL THEN
        -- DuckDB sorts NaN above every number.
        (answer.logprob / answer.tokens > rival.logprob / rival.tokens AND NOT isnan(answer.logprob))::DOUBLE
    END AS preference,
    answer.tokens_correct / answer.tokens AS token_accuracy,
    answer.correct::DOUBLE AS exact_match,
    CASE WHEN answer.role = 'old' THEN
        len(list_filter(list_zip(answer.predicted, unedited.predicted), lambda pair: pair[1] = pair[2])) / len(unedited.predicted)
    END AS agreement
FROM probes AS answer
JOIN runs USING (run_id)
LEFT JOIN probes AS rival
    ON (rival.run_id, rival.edits, rival.position, rival.probe) = (answer.run_id, answer.edits, answer.position, answer.probe)
    AND rival.role <> answer.role
LEFT JOIN probes AS unedited
    ON (unedited.run_id, unedited.edits, unedited.position, unedited.probe, unedited.role)
     = (runs.baseline_id, answer.edits, answer.position, answer.probe, answer.role)
WHERE answer.role = if(answer.kind IN ('edit', 'paraphrase'), 'new', 'old');

CREATE VIEW fact_measures AS
SELECT
    run_id, edits, position, fact_id, kind,
    avg(preference) AS preference, avg(token_accuracy) AS token_accuracy,
    avg(exact_match) AS exact_match, avg(agreement) AS agreement
FROM prompt_measures
GROUP BY ALL;

-- Averaged within a fact, then over facts, from 0 to 100.
CREATE VIEW measures AS
SELECT
    run_id, edits, kind, count(*) AS facts,
    100 * avg(preference) AS preference, 100 * avg(token_accuracy) AS token_accuracy,
    100 * avg(exact_match) AS exact_match, 100 * avg(agreement) AS agreement
FROM fact_measures
GROUP BY ALL;

CREATE VIEW perplexity AS
SELECT run_id, edits, exp(-sum(logprob) / sum(tokens)) AS perplexity
FROM passages
GROUP BY ALL;

-- Each experiment as it is defined now, by the measures that its data set's published tables use.
CREATE VIEW leaderboard AS
WITH chosen AS (
    SELECT
        run_id, measures.edits, kind, exact_match,
        CASE if(kind IN ('edit', 'paraphrase'), success_measure, specificity_measure)
            WHEN 'preference' THEN preference
            WHEN 'token_accuracy' THEN token_accuracy
            WHEN 'exact_match' THEN exact_match
            WHEN 'agreement' THEN agreement
        END AS figure
    FROM measures JOIN runs USING (run_id)
),
headline AS (
    SELECT
        run_id, edits,
        any_value(figure) FILTER (kind = 'edit') AS efficacy,
        any_value(figure) FILTER (kind = 'paraphrase') AS generalization,
        any_value(figure) FILTER (kind IN ('neighbor', 'unrelated')) AS specificity,
        any_value(exact_match) FILTER (kind = 'edit') AS exact_match
    FROM chosen
    GROUP BY ALL
)
SELECT
    experiment, model, dataset, editor, seed, edits, run_id, efficacy, generalization, specificity,
    3 / (1 / efficacy + 1 / generalization + 1 / specificity) AS score,  -- 1 / 0 is infinite, so a zero gives 0
    exact_match, perplexity
FROM experiments
JOIN points USING (run_id)
LEFT JOIN headline USING (run_id, edits)
LEFT JOIN perplexity USING (run_id, edits)
ORDER BY experiment, place, edits;
