-- The label-free verdicts against the target's labels. Gains are in points over source-only.
WITH baselines AS (
    SELECT run, task, seed, max(target_accuracy) AS accuracy
    FROM summary WHERE method = 'source_only' GROUP BY ALL
), gains AS (
    SELECT run, task, seed, verdict, 100 * (target_accuracy - accuracy) AS delivered,
        100 * (adapted_accuracy - accuracy) AS gain
    FROM summary JOIN baselines USING (run, task, seed)
    WHERE entry IN ('delivered', 'label_free')
    -- A run that used target labels keeps its label-free result as a separate entry.
    QUALIFY entry = max(entry) OVER (PARTITION BY run, task, seed)
)
SELECT coalesce(verdict, 'all') AS verdict, count(delivered) AS graded_tasks,
    count_if(gain > 1) AS adapting_gains_a_point, count_if(gain > 0) AS adapting_gains,
    round(avg(delivered), 2) AS delivered_gain, count_if(delivered < -1) AS delivered_loses_a_point
FROM gains
GROUP BY ROLLUP (verdict)
ORDER BY graded_tasks, verdict;
