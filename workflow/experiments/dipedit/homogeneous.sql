.read ../beside.sql
.read columns.sql
WITH ours AS (FROM six_columns('dipedit/homogeneous'))
FROM beside('homogeneous.csv', ours)
