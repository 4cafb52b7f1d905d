-- The effect of CUDA's prior: each trial's difference from the mean of its task, seed and group.
WITH centered AS (
    SELECT "group", param_prior AS prior,
        score - avg(score) OVER same_study AS score,
        target_accuracy - avg(target_accuracy) OVER same_study AS accuracy
    FROM leaderboard
    WHERE method = 'cuda' AND status = 'complete'
    WINDOW same_study AS (PARTITION BY run, task, seed, "group")
)
SELECT "group", prior, count(*) AS trials,
    round(avg(score), 6) + 0 AS score_lead, round(avg(accuracy), 6) + 0 AS accuracy_lead  -- no -0
FROM centered
GROUP BY ALL
ORDER BY ALL;
