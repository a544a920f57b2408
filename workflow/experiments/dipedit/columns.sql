-- The paper's six columns.
CREATE TEMP MACRO six_columns(config) AS TABLE
SELECT
    dataset, model, editor, edits,
    printed(score) AS score, printed(efficacy) AS efficacy, printed(generalization) AS generalization,
    printed(specificity) AS specificity, printed(fluency) AS fluency, printed(consistency) AS consistency
FROM leaderboard NATURAL LEFT JOIN text_measures
WHERE config_of(experiment) = config
GROUP BY ALL;

-- Those for CounterFact, and three more for zsRE.
CREATE TEMP MACRO nine_columns(config) AS TABLE
WITH every AS MATERIALIZED (FROM six_columns(config))
FROM (SELECT * EXCLUDE (dataset) FROM every WHERE dataset = 'counterfact')
NATURAL FULL JOIN (
    SELECT
        model, editor, edits,
        efficacy AS zsre_efficacy, generalization AS zsre_generalization, specificity AS zsre_specificity
    FROM every
    WHERE dataset = 'zsre'
);
