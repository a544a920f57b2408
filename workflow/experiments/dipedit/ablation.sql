.read ../beside.sql
.read columns.sql
WITH ours AS (SELECT * EXCLUDE (fluency, consistency) FROM nine_columns('dipedit/ablation'))
FROM beside('ablation.csv', ours)
