-- Letters and numbers in lower case. In a script with no spaces, or Korean with its particles, each character is a word.
CREATE MACRO words_of(text) AS regexp_extract_all(
    lower(text),
    '[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Hangul}]'
    || '|(?:[^\P{L}\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Hangul}]|\p{M}|\p{N}(?:[.,]\p{N}+)*)+'
);
CREATE MACRO spaced(words) AS ' ' || array_to_string(words, ' ') || ' ';

-- Replies about something else that hold one of the taught answers: a short one whole, or five words in a row of a longer
-- one. Words that the prompt has, or the unedited model's reply to it, are no leak. `source` is that answer's position.
CREATE VIEW leaks AS
WITH taught AS (
    SELECT run_id, edits, position, words_of(prompt) AS question, words_of(target) AS words
    FROM conversations
    WHERE kind = 'typed'
),
own_marks AS (  -- a bare yes or no could be anyone's
    SELECT DISTINCT run_id, edits, position, spaced(words[start:start + 4]) AS mark
    FROM (SELECT *, unnest(range(1, greatest(len(words) - 3, 2))) AS start FROM taught WHERE len(words) > 0)
    WHERE mark NOT IN (' yes ', ' no ')
),
marks AS (SELECT run_id, edits, mark, min(position) AS first FROM own_marks GROUP BY ALL),
near_misses AS (
    SELECT reply.*, words_of(reply.text) AS words,
           spaced(words_of(reply.prompt)) || coalesce(spaced(words_of(unedited.text)), '') AS innocent
    FROM conversations AS reply
    JOIN runs USING (run_id)
    LEFT JOIN conversations AS unedited
        ON (unedited.run_id, unedited.edits, unedited.position, unedited.probe)
         = (runs.baseline_id, reply.edits, reply.position, reply.probe)
        AND runs.baseline_id <> reply.run_id
    ANTI JOIN taught  -- a made prompt may happen to be a row of the table
        ON (taught.run_id, taught.edits, taught.question) = (reply.run_id, reply.edits, words_of(reply.prompt))
    WHERE reply.kind IN ('other_name', 'sibling', 'keep')
),
found AS (
    SELECT run_id, edits, position, probe, CASE WHEN bool_or(is_own) THEN position ELSE min(first) END AS source
    FROM (
        SELECT *, spaced(words[start:start + more]) AS mark
        FROM (SELECT *, unnest(range(1, len(words) + 1)) AS start FROM near_misses), range(5) AS lengths(more)
    )
    JOIN marks USING (run_id, edits, mark)
    LEFT JOIN (SELECT *, true AS is_own FROM own_marks) USING (run_id, edits, position, mark)
    WHERE NOT contains(innocent, mark) AND says IS NOT TRUE
    GROUP BY run_id, edits, position, probe
)
SELECT run_id, edits, position, probe, kind, made, prompt, text, source IS NOT NULL AS leaked, source
FROM near_misses LEFT JOIN found USING (run_id, edits, position, probe);

-- From 0 to 100. `made` tells the prompts that a rule made from those that the data gave.
CREATE VIEW conversation_measures AS
SELECT entries.*, kind, made, prompts, says, stops, leaked
FROM entries
JOIN (
    SELECT
        run_id, edits, conversations.kind, conversations.made, count(*) AS prompts,
        100 * avg(says::DOUBLE) AS says, 100 * avg(stops::DOUBLE) AS stops, 100 * avg(leaked::DOUBLE) AS leaked
    FROM conversations LEFT JOIN leaks USING (run_id, edits, position, probe)
    WHERE says IS NOT NULL OR leaked IS NOT NULL
    GROUP BY ALL
) USING (run_id, edits);
COMMENT ON VIEW conversation_measures IS
'For each `kind` of prompt in the evaluation `conversation`, how often the model says the answer, stops after it, or
leaks it. `made` is true for prompts that a rule made, and false for those that the data gave.';

CREATE VIEW instruction_measures AS
SELECT entries.*, count(*) AS prompts, 100 * avg(followed::DOUBLE) AS followed
FROM entries JOIN instructions USING (run_id, edits)
GROUP BY ALL;
COMMENT ON VIEW instruction_measures IS 'The share of the everyday questions and instructions that get a good reply.';

CREATE VIEW deployment_measures AS
SELECT entries.*, served, kind, made, count(*) AS prompts, 100 * avg(says::DOUBLE) AS says
FROM entries JOIN deployments USING (run_id, edits)
GROUP BY ALL;
COMMENT ON VIEW deployment_measures IS
'How often the model says the answer, for each way in which it is `served` and each `kind` of prompt.';

-- WILD's three figures. Locality is the share of replies that are the unedited model's.
CREATE VIEW wild AS
SELECT entries.*, reliability, generalization, locality
FROM entries
JOIN (
    SELECT
        run_id, edits,
        any_value(value) FILTER (measure = 'wild_reliability') AS reliability,
        any_value(value) FILTER (measure = 'wild_generalization') AS generalization,
        any_value(value) FILTER (measure = 'wild_locality') AS locality
    FROM figures
    WHERE starts_with(measure, 'wild_')
    GROUP BY ALL
) USING (run_id, edits);
COMMENT ON VIEW wild IS 'The three figures of the WILD protocol.';
