-- CUDA's trials by the loss terms that they use, as in the paper's tables. Tasks have equal weight.
WITH by_task AS (
    SELECT
        concat_ws('+', 'ss',
            if(param_target_weight > 0, 'tu', NULL), if(param_source_weight > 0, 'su', NULL),
            if(param_source_fakes_weight > 0, 'sa', NULL), if(param_target_fakes_weight > 0, 'ta', NULL)
        ) AS terms,
        task, count(*) AS trials, avg(score) AS score, avg(target_accuracy) AS target_accuracy
    FROM leaderboard
    WHERE method IN ('source_only', 'cuda') AND status = 'complete'
    GROUP BY ALL
)
SELECT terms, count(*) AS tasks, sum(trials) AS trials, avg(score) AS score,
    avg(target_accuracy) AS target_accuracy
FROM by_task
GROUP BY terms
ORDER BY length(terms), terms;
