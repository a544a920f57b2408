.read ../beside.sql
.read columns.sql
WITH ours AS (FROM nine_columns('dipedit/other_models'))
FROM beside('other_models.csv', ours)
