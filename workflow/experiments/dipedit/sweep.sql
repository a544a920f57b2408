.read ../beside.sql
.read columns.sql
WITH scores AS (SELECT editor, edits, score FROM six_columns('dipedit/sweep')),
ours AS (
    FROM scores
    UNION ALL
    SELECT 'worst of the sweep', edits, min(score) FROM scores WHERE editor LIKE 'dipedit %' GROUP BY edits
)
FROM beside('sweep.csv', ours)
