-- Regret of label-free selection: the best trial's accuracy minus that of each score's best trial.
WITH scores AS (
    UNPIVOT (
        SELECT run, task, seed, target_accuracy, source_accuracy,
            COLUMNS(lambda name: name LIKE 'score%' AND name != 'score_search')
        FROM leaderboard
    )
    ON COLUMNS('^(score.*|source_accuracy)$') INTO NAME picked_by VALUE value
), selections AS (
    SELECT run, task, seed, picked_by, arg_max(target_accuracy, value) AS accuracy
    FROM scores GROUP BY ALL
    UNION ALL
    SELECT run, task, seed, 'chance', avg(target_accuracy) FROM leaderboard GROUP BY run, task, seed
), oracles AS (
    SELECT run, task, seed, max(target_accuracy) AS best_accuracy FROM leaderboard GROUP BY ALL
)
SELECT picked_by, avg(best_accuracy - accuracy) AS mean_regret,
    max(best_accuracy - accuracy) AS worst_regret, count(*) AS picks
FROM selections JOIN oracles USING (run, task, seed)
WHERE accuracy IS NOT NULL
GROUP BY ALL
ORDER BY mean_regret, picked_by;
