.read ../beside.sql
.read columns.sql
WITH ours AS (FROM nine_columns('dipedit/main'))
FROM beside('main.csv', ours)
