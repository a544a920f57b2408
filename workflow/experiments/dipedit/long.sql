.read ../beside.sql
.read columns.sql
WITH ours AS (FROM nine_columns('dipedit/long'))
FROM beside('long.csv', ours)
