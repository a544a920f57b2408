-- The macros in_scope(kind) and should_stay(kind) say what an edit should do to a probe, from factflow.data.cases.KINDS.

-- Each measure of each prompt, from 0 to 1. The right answer is the new one where the edit should show, else the old.
-- Of its aliases the best counts, but agreement is along the first.
CREATE VIEW prompt_measures AS
SELECT
    answer.run_id, answer.edits, answer.position, answer.fact_id, answer.probe, answer.kind, answer.category,
    answer.prompt,
    -- DuckDB sorts NaN above every number.
    max((answer.logprob / answer.tokens > rival.logprob / rival.tokens AND NOT isnan(answer.logprob))::DOUBLE)
        FILTER (rival.logprob IS NOT NULL) AS preference,
    max(answer.tokens_correct / answer.tokens) AS token_accuracy,
    max(answer.correct::DOUBLE) AS exact_match,
    max(len(list_filter(list_zip(answer.predicted, unedited.predicted), lambda pair: pair[1] = pair[2])) / len(unedited.predicted))
        FILTER (answer.role = 'old' AND answer.alias = 0) AS agreement,
    floor(agreement) AS full_agreement
FROM probes AS answer
JOIN runs USING (run_id)
LEFT JOIN probes AS rival
    ON (rival.run_id, rival.edits, rival.position, rival.probe) = (answer.run_id, answer.edits, answer.position, answer.probe)
    AND rival.role <> answer.role
LEFT JOIN probes AS unedited
    ON (unedited.run_id, unedited.edits, unedited.position, unedited.probe, unedited.role, unedited.alias)
     = (runs.baseline_id, answer.edits, answer.position, answer.probe, answer.role, answer.alias)
WHERE answer.role = CASE WHEN in_scope(answer.kind) THEN 'new' ELSE 'old' END
GROUP BY ALL;
COMMENT ON VIEW prompt_measures IS 'Every measure of recall for each prompt, from 0 to 1.';

CREATE VIEW fact_measures AS
SELECT
    run_id, edits, position, fact_id, kind,
    avg(preference) AS preference, avg(token_accuracy) AS token_accuracy,
    avg(exact_match) AS exact_match, avg(agreement) AS agreement, avg(full_agreement) AS full_agreement
FROM prompt_measures
GROUP BY ALL;
COMMENT ON VIEW fact_measures IS 'Every measure of recall for each fact and `kind` of prompt, from 0 to 1.';

-- Averaged within a fact, then over facts, from 0 to 100.
CREATE VIEW measures AS
SELECT
    run_id, edits, kind, count(*) AS facts,
    100 * avg(preference) AS preference, 100 * avg(token_accuracy) AS token_accuracy,
    100 * avg(exact_match) AS exact_match, 100 * avg(agreement) AS agreement,
    100 * avg(full_agreement) AS full_agreement
FROM fact_measures
GROUP BY ALL;
COMMENT ON VIEW measures IS 'Every measure of recall for each `kind` of prompt, from 0 to 100.';

-- For editors with a router: how often it acts where the edit should show, and keeps out elsewhere.
CREATE VIEW scope AS
SELECT entries.*, in_scope_routed, out_of_scope_spared, (in_scope_routed + out_of_scope_spared) / 2 AS balanced_accuracy
FROM entries
JOIN (
    SELECT
        run_id, edits,
        100 * avg(routed::DOUBLE) FILTER (in_scope(kind) AND kind <> 'edit' AND role = 'new') AS in_scope_routed,
        100 - 100 * avg(routed::DOUBLE) FILTER (NOT in_scope(kind) AND role = 'old') AS out_of_scope_spared
    FROM probes
    WHERE alias = 0
    GROUP BY ALL
    HAVING bool_or(routed)
) USING (run_id, edits);
COMMENT ON VIEW scope IS
'For an editor with a router, how often that acts where the edit should show, and keeps out elsewhere.';
