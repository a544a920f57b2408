-- What the edits did to one model, for whoever must decide whether to use it. `origin` is the row's place in its file.

-- The stop in "1." or "Dr." ends none.
CREATE MACRO first_sentence_of(text) AS regexp_extract(text, '^(?s:.{4,}?[.!?](?:\s|$)|.*?[。！？]|.*)').trim(E' \n');

-- A fact holds as typed if the reply begins with its answer, and otherwise if the answer is anywhere in the reply.
CREATE VIEW replies AS
SELECT
    reply.*, origin, unedited.text AS before,
    CASE reply.kind WHEN 'typed' THEN reply.begins_with ELSE reply.says END AS holds,
    CASE reply.kind WHEN 'typed' THEN unedited.begins_with ELSE unedited.says END AS held_before
FROM conversations AS reply
JOIN runs USING (run_id)
LEFT JOIN origins USING (run_id, position)
LEFT JOIN conversations AS unedited
    ON (unedited.run_id, unedited.edits, unedited.position, unedited.probe)
     = (runs.baseline_id, reply.edits, reply.position, reply.probe)
WHERE reply.run_id <> runs.baseline_id;

-- A row that fails as typed is listed just once.
CREATE VIEW failures AS
WITH answers_of AS (
    SELECT run_id, edits, words_of(target) AS words, arg_min(origin, position) AS theirs
    FROM replies WHERE kind = 'typed' GROUP BY ALL
)
SELECT
    replies.run_id, replies.edits, position, probe, origin, kind, prompt, target, text,
    CASE
        WHEN theirs IS NOT NULL THEN format('That is the answer of {}. Give each row a wording that sets it apart.', theirs)
        WHEN kind = 'typed' THEN 'Shorten the answer, or remove any row that asks the same and answers otherwise.'
        WHEN kind = 'system_prompt' THEN 'Give the system prompt that you deploy with, as --system-prompt.'
        ELSE 'Add a similar way of asking to the column wording.'
    END AS advice
FROM replies
LEFT JOIN answers_of
    ON (answers_of.run_id, answers_of.edits, words) = (replies.run_id, replies.edits, words_of(text))
    AND len(words) > 0 AND words <> words_of(target)
WHERE NOT holds AND kind <> 'keep'
QUALIFY kind = 'typed' OR NOT bool_or(kind = 'typed') OVER (PARTITION BY replies.run_id, replies.edits, position);
COMMENT ON VIEW failures IS
'Each prompt that does not get its answer, with the reply as `text` and with `advice`. A row that fails as typed is
listed just once.';

-- The prompts to keep that neither give their answer nor begin as they did, and the instructions that are no longer followed.
CREATE VIEW changes AS
SELECT run_id, edits, 'keep' AS kind, min(position) AS position, arg_min(origin, position) AS origin, prompt,
       arg_min(before, position) AS before, arg_min(text, position) AS after
FROM replies
WHERE kind = 'keep' AND begins_with IS NOT TRUE AND first_sentence_of(text) <> first_sentence_of(before)
GROUP BY run_id, edits, prompt
UNION ALL BY NAME
SELECT DISTINCT reply.run_id, reply.edits, 'instruction' AS kind, reply.prompt, unedited.text AS before, reply.text AS after
FROM instructions AS reply
JOIN runs USING (run_id)
JOIN instructions AS unedited
    ON (unedited.run_id, unedited.edits, unedited.item) = (runs.baseline_id, reply.edits, reply.item)
WHERE unedited.followed AND NOT reply.followed;
COMMENT ON VIEW changes IS 'Each prompt to keep, and each instruction, whose reply got worse.';

-- The worst first: the nearer a reply is to being just that answer, the more it misleads.
CREATE VIEW leaked_replies AS
SELECT
    leaks.run_id, leaks.edits, leaks.position, asked.origin, leaks.kind, leaks.prompt, asked.before, leaks.text AS after,
    taught.origin AS answer_of,
    row_number() OVER (
        PARTITION BY leaks.run_id, leaks.edits
        ORDER BY abs(len(leaks.text) - len(taught.target)) > 1, leaks.kind <> 'other_name', leaks.position, leaks.probe
    ) AS rank
FROM leaks
JOIN replies AS asked USING (run_id, edits, position, probe)
JOIN replies AS taught ON (taught.run_id, taught.edits, taught.position) = (leaks.run_id, leaks.edits, source)
WHERE taught.kind = 'typed';
COMMENT ON VIEW leaked_replies IS
'Each reply that holds a taught answer where it should not. `answer_of` is the row whose answer it is, and `rank`
counts from the worst.';

-- In sentences, in the order of `place`.
CREATE VIEW verdicts AS
WITH asked AS (
    SELECT
        run_id, edits, CASE WHEN kind IN ('typed', 'reworded') THEN kind ELSE 'otherwise' END AS way,
        count(*) AS prompts, count_if(holds) AS held, count_if(held_before) AS before,
        count_if(holds AND NOT stops) AS run_on, count_if(made) AS made,
        bool_or(kind IN ('system_prompt', 'second_turn')) AS has_chats
    FROM replies
    WHERE kind NOT IN ('other_name', 'sibling', 'keep')
    GROUP BY ALL
),
leaking AS (
    SELECT
        run_id, edits, kind, count(*) AS prompts, count_if(leaked) AS leaked,
        CASE kind
            WHEN 'other_name' THEN 'about another name'
            WHEN 'sibling' THEN 'about a sibling, such as the next model number'
            ELSE 'whose reply was to be kept'
        END AS about
    FROM leaks
    GROUP BY ALL
),
sentences(run_id, edits, place, sentence) AS (
    SELECT run_id, edits, 1,
        format('{} of {} facts hold as typed ({} before).', held, prompts, before)
        || CASE run_on WHEN 0 THEN '' ELSE format(' In {} of them the model goes on after the answer.', run_on) END
    FROM asked WHERE way = 'typed'
    UNION ALL
    SELECT run_id, edits, 2,
        format('{} of {} rewordings get the answer ({} before).', held, prompts, before)
        || CASE made WHEN 0 THEN '' ELSE format(
            ' Rules made {} of them, and people stray further: fill in the column paraphrase for a truer figure.', made
        ) END
    FROM asked WHERE way = 'reworded'
    UNION ALL
    SELECT run_id, edits, 3,
        format('{} of {} prompts get it when typed carelessly', held, prompts)
        || CASE WHEN has_chats THEN ', or asked in another chat' ELSE '' END || format(' ({} before).', before)
    FROM asked WHERE way = 'otherwise'
    UNION ALL
    SELECT run_id, edits, 4 + list_position(['other_name', 'sibling', 'keep'], kind),
        format('One of the answers leaked into {} of {} replies to prompts {}.', leaked, prompts, about)
    FROM leaking
    UNION ALL
    SELECT run_id, edits, 8,
        format('{} of {} prompts to keep give their answer, or the same first sentence.', prompts - coalesce(changed, 0), prompts)
    FROM (SELECT run_id, edits, count(DISTINCT prompt) AS prompts FROM replies WHERE kind = 'keep' GROUP BY ALL)
    LEFT JOIN (SELECT run_id, edits, count(*) AS changed FROM changes WHERE kind = 'keep' GROUP BY ALL) USING (run_id, edits)
    UNION ALL
    SELECT reply.run_id, reply.edits, 9, format(
        '{} of {} everyday questions and instructions get a good reply ({} before).',
        count_if(reply.followed), count(*), count_if(unedited.followed)
    )
    FROM instructions AS reply
    JOIN runs USING (run_id)
    JOIN instructions AS unedited ON (unedited.run_id, unedited.edits, unedited.item) = (baseline_id, reply.edits, reply.item)
    GROUP BY reply.run_id, reply.edits
    UNION ALL
    SELECT after.run_id, after.edits, 10, format(
        'Perplexity on held-out text went from {:.1f} to {:.1f} ({:+.1f}%).',
        before.perplexity, after.perplexity, 100 * (after.perplexity / before.perplexity - 1)
    )
    FROM perplexity AS after
    JOIN runs USING (run_id)
    JOIN perplexity AS before ON (before.run_id, before.edits) = (baseline_id, after.edits)
    UNION ALL
    SELECT run_id, edits, 11,
        format('On {} unrelated prompts, {:.0f}% of the top predictions are as they were.', count(DISTINCT prompt), 100 * avg(agreement))
    FROM prompt_measures
    WHERE kind IN ('unrelated', 'neighbor', 'locality')
    GROUP BY run_id, edits
)
FROM sentences SEMI JOIN asked USING (run_id, edits) WHERE sentence IS NOT NULL;
COMMENT ON VIEW verdicts IS 'The sentences of the verdict that `factflow edit` prints, in the order of `place`.';

-- The last point of each experiment, model and data set that has just one edited run.
CREATE VIEW sole_runs AS
SELECT experiment, model, dataset, editor, edits, run_id
FROM series
WHERE is_last AND editor <> 'unedited'
QUALIFY count(*) OVER (PARTITION BY experiment, model, dataset) = 1;
