-- The table of docs/tutor.md. Rewordings and near misses are the lists' own, and not those that rules made.
WITH figures AS (
    SELECT experiment, dataset, editor, run_id, kind AS figure, coalesce(leaked, says) AS value
    FROM conversation_measures
    WHERE NOT made OR kind IN ('lower_case', 'typo', 'system_prompt', 'second_turn')
    UNION ALL
    SELECT experiment, dataset, editor, run_id, 'typed, and stops', stops FROM conversation_measures WHERE kind = 'typed'
    UNION ALL
    SELECT experiment, dataset, editor, run_id, 'instructions', followed FROM instruction_measures
    UNION ALL
    SELECT experiment, dataset, editor, run_id, served || ', ' || kind, says FROM deployment_measures
    UNION ALL
    SELECT experiment, dataset, editor, run_id, 'perplexity', perplexity FROM leaderboard
    UNION ALL
    SELECT experiment, dataset, editor, run_id, 'seconds', sum(seconds) FROM experiments JOIN rounds USING (run_id) GROUP BY ALL
)
PIVOT figures ON editor USING round(avg(value), 1) GROUP BY experiment, dataset, figure ORDER BY ALL
