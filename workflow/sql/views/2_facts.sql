-- Each fact's named figures, from 0 to 100 but for fluency and KL. The first four are by the measures that the data
-- set's published tables use.
CREATE VIEW fact_figures AS
WITH chosen AS (
    SELECT run_id, edits, position, kind, avg(exact_match) AS exact_match, avg(kept) AS kept, avg(figure) AS figure
    FROM published_measures
    GROUP BY ALL
),
wide AS (
    SELECT
        run_id, edits, position,
        avg(figure) FILTER (kind = 'edit') AS efficacy,
        avg(figure) FILTER (kind = 'paraphrase') AS generalization,
        avg(figure) FILTER (should_stay(kind)) AS specificity,
        avg(figure) FILTER (kind = 'portability') AS portability,
        avg(exact_match) FILTER (kind = 'edit') AS exact_match,
        avg(exact_match) FILTER (kind = 'paraphrase') AS equivalence,
        avg(kept) FILTER (should_stay(kind)) AS retain,
        avg(exact_match) FILTER (kind = 'test') AS test_accuracy
    FROM chosen
    GROUP BY ALL

    UNION ALL BY NAME
    SELECT run_id, edits, position, correct::DOUBLE AS immediate_success
    FROM points JOIN immediate USING (run_id)
    WHERE position <= edits

    UNION ALL BY NAME
    SELECT
        run_id, edits, position,
        avg(begins_with::DOUBLE) FILTER (kind = 'edit') AS free_generation,
        avg(first_sentence::DOUBLE) FILTER (kind = 'edit') AS first_sentence,
        avg(begins_with::DOUBLE) FILTER (kind = 'paraphrase') AS free_paraphrase,
        avg(begins_with::DOUBLE) FILTER (kind = 'portability') AS free_portability
    FROM answers
    GROUP BY ALL

    UNION ALL BY NAME
    SELECT run_id, edits, position, avg(bigram_entropy / 3 + 2 * trigram_entropy / 3) AS fluency
    FROM texts
    GROUP BY ALL

    UNION ALL BY NAME
    SELECT run_id, edits, position, cosine AS consistency FROM similarities
)
SELECT run_id, edits, position, measure, 100 * value AS value
FROM wide UNPIVOT (value FOR measure IN (COLUMNS(* EXCLUDE (run_id, edits, position))))
UNION ALL
SELECT run_id, edits, position, measure, avg(value) FROM benchmark_figures WHERE value IS NOT NULL GROUP BY ALL;

CREATE VIEW answer_measures AS
SELECT entries.*, kind, count(*) AS facts, 100 * avg(begins_with) AS begins_with, 100 * avg(first_sentence) AS first_sentence
FROM entries
JOIN (
    SELECT run_id, edits, position, kind, avg(begins_with::DOUBLE) AS begins_with, avg(first_sentence::DOUBLE) AS first_sentence
    FROM answers
    GROUP BY ALL
) USING (run_id, edits)
GROUP BY ALL;
COMMENT ON VIEW answer_measures IS
'For each `kind` of prompt, the share of the model''s own replies that begin with the answer, or have it in their
first sentence.';

CREATE VIEW text_measures AS
SELECT entries.*, fluency, consistency, facts_without_references, reason
FROM entries
JOIN (
    SELECT run_id, edits, avg(value) AS fluency FROM fact_figures WHERE measure = 'fluency' GROUP BY ALL
) USING (run_id, edits)
JOIN (
    SELECT run_id, edits, 100 * avg(cosine) AS consistency, count(reason) AS facts_without_references, min(reason) AS reason
    FROM similarities
    GROUP BY ALL
) USING (run_id, edits);
COMMENT ON VIEW text_measures IS
'The fluency and consistency of sampled text. `reason` says why consistency is empty, if it is.';

-- A fact's age is the number of edits since its round ended. Ages are grouped in tenths of the edits so far.
CREATE VIEW retention AS
WITH ages AS (
    SELECT rounds.run_id, fact_figures.edits, measure, value, fact_figures.edits - rounds.edits AS age
    FROM fact_figures
    ASOF JOIN rounds ON fact_figures.run_id = rounds.run_id AND position <= rounds.edits
    SEMI JOIN (FROM runs WHERE protocol = 'sequential') AS sequences ON sequences.run_id = rounds.run_id
)
SELECT
    entries.*, min(age) AS youngest, max(age) AS oldest, count(*) FILTER (measure = 'immediate_success') AS facts,
    avg(value) FILTER (measure = 'efficacy') AS efficacy,
    avg(value) FILTER (measure = 'exact_match') AS exact_match,
    avg(value) FILTER (measure = 'immediate_success') AS immediate_success
FROM entries JOIN ages USING (run_id, edits)
GROUP BY experiment, model, dataset, editor, seed, edits, run_id, 10 * age // edits;
COMMENT ON VIEW retention IS
'How well facts hold by their age, which is the number of edits made since. A row has the ages from `youngest` to
`oldest`.';
