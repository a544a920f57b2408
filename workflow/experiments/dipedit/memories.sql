.read ../beside.sql
.read columns.sql
WITH ours AS (FROM nine_columns('dipedit/memories'))
FROM beside('memories.csv', ours)
