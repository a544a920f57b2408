-- The rows of a file of published figures, each above our row with the same keys. Ours is empty until it has been run.
-- Those of our rows that the paper lacks come last.
CREATE TEMP MACRO beside(file, ours) AS TABLE
WITH published AS (
    SELECT row_number() OVER () AS line, * FROM read_csv(getvariable('folder') || '/' || file, comment = '#')
)
SELECT * EXCLUDE (line)
FROM (
    SELECT 'published' AS figures, * FROM published
    UNION ALL BY NAME
    SELECT 'ours' AS figures, *
    FROM (SELECT COLUMNS('^(line|dataset|measure|model|editor|edits)$') FROM published) NATURAL FULL JOIN query_table(ours)
)
ORDER BY line, figures DESC, COLUMNS('^(dataset|measure|model|editor|edits)$');

-- An experiment's name starts with that of its config, as in 'dipedit/main: zsRE'.
CREATE TEMP MACRO config_of(experiment) AS split_part(experiment, ':', 1);

-- The mean over seeds, to a paper's two decimals.
CREATE TEMP MACRO printed(value) AS round(avg(value), 2);
