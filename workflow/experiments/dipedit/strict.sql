.read ../beside.sql
.read columns.sql
WITH ours AS (SELECT * EXCLUDE (dataset) FROM six_columns('dipedit/strict'))
FROM beside('strict.csv', ours)
