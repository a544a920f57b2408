.read ../beside.sql
WITH ours AS (
    PIVOT (FROM de_cao WHERE config_of(experiment) = 'knowledge_editor/main' AND editor <> 'unedited')
    ON dataset IN ('fever', 'zsre')
    USING
        round(avg(success_rate), 2) AS success, round(avg(retain_accuracy), 2) AS retain,
        round(avg(equivalence_accuracy), 2) AS equivalence, round(avg(performance_deterioration), 2) AS deterioration
    GROUP BY editor
)
FROM beside('main.csv', ours)
