-- Tables hold what was recorded, for every finished run. docs/database.md describes the columns.

CREATE TABLE format (version INTEGER);

CREATE TABLE experiments (
    experiment VARCHAR, model VARCHAR, dataset VARCHAR, editor VARCHAR, seed BIGINT, run_id VARCHAR, place INTEGER
);

CREATE TABLE runs (
    run_id VARCHAR, baseline_id VARCHAR, method VARCHAR, settings JSON, derived JSON, statistics JSON,
    protocol VARCHAR, edits INTEGER, batch_size BIGINT, seed BIGINT,
    dataset VARCHAR, success_measure VARCHAR, specificity_measure VARCHAR,
    model VARCHAR, model_revision VARCHAR, model_hash VARCHAR, prompt_format VARCHAR,
    precision VARCHAR, used_bfloat16 BOOLEAN, device VARCHAR, versions JSON
);

CREATE TABLE points (run_id VARCHAR, edits INTEGER);

CREATE TABLE rounds (
    run_id VARCHAR, edits INTEGER, facts INTEGER,
    seconds DOUBLE, peak_memory_mb DOUBLE, update_norm DOUBLE, details JSON
);

CREATE TABLE probes (
    run_id VARCHAR, edits INTEGER, position INTEGER, fact_id BIGINT, probe INTEGER,
    kind VARCHAR, prompt VARCHAR, target VARCHAR, role VARCHAR,
    logprob DOUBLE, tokens INTEGER, tokens_correct INTEGER, correct BOOLEAN, predicted INTEGER[]
);

CREATE TABLE passages (
    run_id VARCHAR, edits INTEGER, position INTEGER, passage INTEGER, tokens INTEGER, logprob DOUBLE
);
