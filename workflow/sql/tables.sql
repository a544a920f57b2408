-- Tables hold what was recorded, for every finished run. Each evaluation declares its own, in its module.
-- docs/database.md describes the columns.

CREATE TABLE format (version INTEGER);

CREATE TABLE experiments (
    experiment VARCHAR, model VARCHAR, dataset VARCHAR, editor VARCHAR, seed BIGINT, run_id VARCHAR, place INTEGER
);

CREATE TABLE runs (
    run_id VARCHAR, baseline_id VARCHAR, method VARCHAR, settings JSON, derived JSON, statistics JSON,
    protocol VARCHAR, edits INTEGER, batch_size BIGINT, seed BIGINT,
    dataset VARCHAR, success_measure VARCHAR, specificity_measure VARCHAR,
    model VARCHAR, model_revision VARCHAR, model_hash VARCHAR, prompt_format VARCHAR,
    precision VARCHAR, used_bfloat16 BOOLEAN, device VARCHAR, versions JSON, training JSON,
    system_prompt VARCHAR
);

CREATE TABLE points (run_id VARCHAR, edits INTEGER);

-- Hashes of what a run was measured on: its facts with their probes, and the held-out text.
CREATE TABLE items (run_id VARCHAR, edits INTEGER, facts VARCHAR, passages VARCHAR);

-- Where each fact stands in its file, for the runs that have the evaluation `conversation`.
CREATE TABLE origins (run_id VARCHAR, position INTEGER, origin VARCHAR);

CREATE TABLE rounds (
    run_id VARCHAR, edits INTEGER, facts INTEGER,
    seconds DOUBLE, peak_memory_mb DOUBLE, update_norm DOUBLE, details JSON
);

CREATE TABLE immediate (
    run_id VARCHAR, position INTEGER, logprob DOUBLE, tokens INTEGER, tokens_correct INTEGER, correct BOOLEAN
);

CREATE TABLE curves (run_id VARCHAR, edits INTEGER, name VARCHAR, rank INTEGER, value DOUBLE);

CREATE TABLE training (run_id VARCHAR, step INTEGER, name VARCHAR, value DOUBLE);

-- Not recorded, but worked out from the view `terms` by replicates.sql. Resample 0 is the records as they are.
CREATE TABLE replicates (run_id VARCHAR, edits INTEGER, measure VARCHAR, resample INTEGER, value DOUBLE);
