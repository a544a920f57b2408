.read ../beside.sql
.read columns.sql
WITH scores AS (
    SELECT split_part(editor, ' decay=', 1) AS editor, split_part(editor, ' decay=', 2) AS decay, edits, score
    FROM six_columns('dipedit/decay')
    WHERE editor <> 'unedited'
),
ours AS (
    PIVOT (FROM scores UNION ALL SELECT * REPLACE ('mean' AS editor) FROM scores)
    ON decay IN ('linear', 'exponential', 'sigmoid') USING round(avg(score), 2)
)
FROM beside('decay.csv', ours)
