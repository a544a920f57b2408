.read ../beside.sql
WITH totals AS (
    SELECT
        run_id, edits, (details->>'bases')::DOUBLE AS bases,
        sum(seconds) OVER (PARTITION BY run_id ORDER BY edits) AS seconds
    FROM rounds
),
ours AS (
    -- The paper's sizes come to 1,602 numbers of four bytes for each basis, so ours are counted that way.
    SELECT edits, printed(bases) AS bases, printed(bases * 1602 * 4 / 1024) AS kilobytes, printed(seconds) AS seconds
    FROM entries JOIN totals USING (run_id, edits)
    WHERE config_of(experiment) = 'dipedit/efficiency'
    GROUP BY edits
)
FROM beside('efficiency.csv', ours)
