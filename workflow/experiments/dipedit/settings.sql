.read ../beside.sql
.read columns.sql
WITH ours AS (SELECT * EXCLUDE (dataset) FROM six_columns('dipedit/settings'))
FROM beside('settings.csv', ours)
