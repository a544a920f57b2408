-- Every figure is a view over the records. The files of this folder run in order.
-- A view with a COMMENT is for users, and docs/views.md is written from those.
-- Older clients read these views too, and cannot read one that calls if(): write CASE.

-- The keys of every view that names editors: each experiment as it is defined now, at each evaluation point.
CREATE VIEW entries AS
SELECT experiment, model, dataset, editor, seed, edits, run_id
FROM experiments JOIN points USING (run_id)
ORDER BY experiment, place, edits;
COMMENT ON VIEW entries IS
'Only the keys of each run at each evaluation point. Join it with a table on `run_id` and `edits` to name the editors.';

-- The entries as the report shows them: each run once, with its seed in its label where there are several.
CREATE VIEW series AS
SELECT
    experiment, model, dataset,
    CASE count(DISTINCT run_id) OVER (PARTITION BY experiment, model, dataset, editor)
        WHEN 1 THEN editor ELSE editor || ', seed ' || seed
    END AS editor,
    edits, run_id, place,
    edits = max(edits) OVER (PARTITION BY experiment, model, dataset) AS is_last
FROM experiments JOIN points USING (run_id)
QUALIFY seed = min(seed) OVER (PARTITION BY experiment, model, dataset, experiments.editor, run_id);
